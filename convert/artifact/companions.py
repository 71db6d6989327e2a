"""The small files beside the weights."""

from contextlib import suppress

from convert.artifact.card import model_card
from convert.config.settings import Settings
from convert.files.jsonfile import Json, json_bytes
from convert.plan import Plan
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG, GENERATION_CONFIG, tokenizer_files
from convert.stages.transform import dtype_name
from convert.text.tokenizer import NoTokenizer, load_tokenizer

TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


def companions(plan: Plan, source: Repo, tokenizer: Repo, settings: Settings) -> dict[str, bytes]:
    generation = _generation_config(plan, source, tokenizer)
    token_ids = {key: generation.get(key) for key in TOKEN_IDS} if settings.target == "hf" else {}
    return {
        CONFIG: json_bytes(plan.config | token_ids),
        GENERATION_CONFIG: json_bytes(_without_paths(generation)),
        CARD: model_card(source, plan.blueprint.family, settings, dtype_name(plan.dtype)),
        **{name: _tokenizer_file(tokenizer, name) for name in tokenizer_files(tokenizer)},
    }


def _tokenizer_file(repo: Repo, name: str) -> bytes:
    if name == "tokenizer_config.json" and (shareable := _without_paths(repo.json(name))) != repo.json(name):
        return json_bytes(shareable)
    return repo.fetch(name).read_bytes()


def _without_paths(config: Json) -> Json:
    """transformers has saved the paths that it loaded from into these files, and artifacts get shared."""
    return {key: value for key, value in config.items() if not key.endswith(("name_or_path", "_file"))}


def _generation_config(plan: Plan, source: Repo, tokenizer: Repo) -> Json:
    """Native artifacts carry it too: the book's config has no place for the start and stop tokens."""
    hf = plan.blueprint.hf_config or {}
    config = {key: hf[key] for key in TOKEN_IDS if hf.get(key) is not None} | source.json(GENERATION_CONFIG)
    if "eos_token_id" not in config:
        with suppress(NoTokenizer):
            own = load_tokenizer(tokenizer)
            found = {"bos_token_id": own.start_ids, "eos_token_id": own.stop_ids}
            config = {key: ids[0] for key, ids in found.items() if ids} | config
    return config
