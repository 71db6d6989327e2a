"""All of a model that is not its weights or its config: tokenizer, chat templates and generation settings."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.sources.repo import Repo
from convert.text import generation
from convert.text.chat import all_templates, load_chat_template, trial_prompts
from convert.text.choice import Candidate, choose
from convert.text.export import export
from convert.text.files import GENERATION, SETTINGS, Files
from convert.text.generation import Ids
from convert.text.privacy import has_secret
from convert.text.settings import TOKEN_IDS, id_list
from convert.text.tokenizer import NoTokenizer, Tokenizer, load_tokenizer


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]  # The tokenizer's.
    origin: Repo | None  # Of those: the source itself, or another repo narrowed to the files that were read.
    tokenizer: Tokenizer | None  # None also for a kind that only travels.
    passed_over: list[str]  # Tokenizers that do not fit the model, each with the reason.
    templates: dict[str, str]  # The chat templates that ship, by name.
    sampling: Json  # generation_config.json, less the ids.
    ids: Ids
    config_pad_id: int | None  # A classifier reads the last token that is not this one.
    left_out: list[str]

    @property
    def chat_template(self) -> str | None:
        return self.templates.get("default")

    @property
    def stop_ids(self) -> list[int]:
        return self.ids["eos_token_id"]

    @property
    def generation_config(self) -> Json:
        return self.sampling | generation.as_saved(self.ids)

    @property
    def config_ids(self) -> Json:
        """For a Hugging Face config.json. None stands against its class's default."""
        return dict.fromkeys(TOKEN_IDS) | generation.as_saved(self.ids) | {"pad_token_id": self.config_pad_id}


def bundle(
    own: Repo,
    named: Repo | None,
    stock: Callable[[], Repo] | None,
    *,
    model_config: Json,
    vocab_size: int,
    context_length: int,
    chat_template: str | None,
    adapter: Repo | None = None,
) -> Bundle:
    """What the user names wins over what lies in an `adapter`'s folder, and that over the source's `own`."""
    from_adapter = adapter if adapter and not named and Files.of(adapter).vocabularies else None
    found, passed_over = choose(own, named or from_adapter, stock, model_config, vocab_size)
    is_own = found is not None and found.files.repo is own and not named
    if chat_template is not None and found is None:
        raise no_tokenizer("chat_template= needs a tokenizer", passed_over)
    if chat_template is None and adapter and not named:
        chat_template = load_chat_template(adapter)
    templates = _templates(found, chat_template) if found else {}

    saved = next((repo.json(GENERATION) for repo in (adapter, own) if repo and GENERATION in repo.sizes), None)
    stated = {key: id_list((saved or {}).get(key)) or id_list(model_config.get(key)) for key in TOKEN_IDS}
    ids = generation.within_vocabulary(stated, vocab_size)
    asked = sampling = generation.sampling_settings(model_config, saved)
    files, origin = {}, None
    if found:
        is_described = is_own and (saved is not None or bool(model_config))
        its_ids = generation.tokenizers_ids(found.tokenizer, found.settings, vocab_size, is_described)
        if is_own and not adapter:
            ids = its_ids
        else:
            ids = generation.joined(its_ids, ids, _keeps_meaning(ids["eos_token_id"], own, found, bool(from_adapter)))
        sampling = generation.within_context(asked, context_length)
        files = export(found, vocab_size, context_length, chat_template)
        origin = own if is_own else found.files.repo.only(found.files.names.values())

    cut = [key for key, value in asked.items() if value not in (sampling.get(key), None)]
    left_out = [*passed_over, *(f"{key}={asked[key]} (past the context)" for key in cut)]
    if "default" not in templates and any(repo and load_chat_template(repo) for repo in (own, adapter)):
        left_out.append("the source's chat template (it goes with its own tokenizer; chat_template= names one)")
    pads = id_list(model_config.get("pad_token_id")) if model_config else ids["pad_token_id"]
    return Bundle(
        files=files,
        origin=origin,
        tokenizer=found.tokenizer if found else None,
        passed_over=passed_over,
        templates=templates,
        sampling=sampling,
        ids=ids,
        config_pad_id=next((id_ for id_ in pads if 0 <= id_ < vocab_size), None),
        left_out=[*left_out, *_stale(stated, ids), *_withheld(own, found)],
    )


def no_tokenizer(need: str, passed_over: list[str]) -> ConvertError:
    cause = f"this one does not fit: {'; '.join(passed_over)}" if passed_over else "this model has none"
    return ConvertError(f"{need}, and {cause}.\nName the one that the model was trained with in tokenizer=.")


def _templates(found: Candidate, default: str | None) -> dict[str, str]:
    templates = all_templates(found.files) | ({} if default is None else {"default": default})
    if templates.get("default"):
        tokens = found.tokenizer.roles if found.tokenizer else {"bos_token": "", "eos_token": ""}
        trial_prompts(templates["default"], tokens)
    return templates


def _keeps_meaning(ids: list[int], own: Repo, found: Candidate, is_adapters: bool) -> bool:
    """Are these of the source's ids the same special tokens in the tokenizer that was found?"""
    if not found.tokenizer or not set(ids) <= set(found.tokenizer.special.values()):
        return False
    if is_adapters:  # It can only have added to its base's vocabulary.
        return True
    with suppress(NoTokenizer, ConvertError):  # A damaged tokenizer is one reason to name another.
        return bool(ids) and load_tokenizer(own).decode(ids) == found.tokenizer.decode(ids)
    return False


def _stale(stated: Ids, kept: Ids) -> Iterator[str]:
    for key in TOKEN_IDS:
        if lost := [str(id_) for id_ in stated[key] if id_ not in kept[key]]:
            yield f"{key} {', '.join(lost)} (not that token in this vocabulary)"


def _withheld(own: Repo, found: Candidate | None) -> Iterator[str]:
    read = [Files.of(own.only([GENERATION])), *([found.files] if found else [])]
    if any(has_secret(files.read(name)) for files in read for name in files.names if name.endswith(".json")):
        yield "an access token (artifacts get shared)"
    if found and "auto_map" in found.files.json(SETTINGS):
        yield "the tokenizer's own code (auto_map is never followed)"
