"""The rest of the model: its tokenizer, generation settings and licence, and a list of what does not travel."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convert.artifact.manifest import MANIFEST, Manifest, read_manifest
from convert.artifact.recipe import Recipe, preset_repo
from convert.errors import ConvertError
from convert.families.buffers import BUFFER
from convert.families.hf import HuggingFace
from convert.files.jsonfile import json_bytes
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG
from convert.stages.plan import Plan
from convert.stages.recognise import Checkpoint
from convert.targets.target import Contents
from convert.text.bundle import Bundle, bundle
from convert.text.chat import load_chat_template
from convert.text.files import GENERATION


def gather(recipe: Recipe, plan: Plan) -> Contents:
    source, model, own = plan.source, plan.fitted.model, _own_files(recipe, plan.source)
    text = gather_text(recipe, source, own)
    if plan.settings.sample.chat and plan.settings.sample.max_new_tokens and not text.chat_template:
        raise ConvertError("sample.chat=true needs a chat template, and this model has none. Pass chat_template=.")
    earlier = _manifest(own)
    if model.spec.labels and not earlier and not isinstance(source.layout, HuggingFace):
        # The book reads the very last position. With a pad token in its config, transformers would read another.
        text = replace(text, token_ids=text.token_ids | {"pad_token_id": None})
        generation = {key: value for key, value in json.loads(text.files[GENERATION]).items() if key != "pad_token_id"}
        text = replace(text, files=text.files | {GENERATION: json_bytes(generation)})
    if earlier and not model.spec.drop_rate and not model.spec.hf_dropout:
        model = replace(model, spec=replace(model.spec, hf_dropout=earlier.source.get("dropout") or {}))
    left_out = [
        *([f"config.json and its neighbours (another model's: {source.objection})"] if source.objection else []),
        *(f"{key} (unknown in the config)" for key in source.layout.left_out(source.saved)),
        *(f"{name} (no part of the model)" for name in plan.way_in.routing.ignored if not BUFFER.search(name)),
        *source.left_out,
        *text.left_out,
    ]
    config = plan.fitted.layout.config(model)
    return Contents(plan.settings, source.family, model.spec, config, plan.fitted.encoding, own, text, left_out)


def gather_text(recipe: Recipe, source: Checkpoint, own: Repo | None = None) -> Bundle:
    own, is_hf = own or _own_files(recipe, source), isinstance(source.layout, HuggingFace)
    newer = recipe.adapter_folder
    return bundle(
        own,
        recipe.tokenizer,
        _fallback_tokenizer(recipe, source, is_unknown=is_hf or _manifest(own) is not None),
        model_config=source.saved if is_hf else {},
        vocab_size=source.spec.vocab_size,
        context_length=source.spec.context_length,
        chat_template=recipe.chat_template or (load_chat_template(newer) if newer else None),
        newer=newer,
    )


def _own_files(recipe: Recipe, source: Checkpoint) -> Repo:
    repo = recipe.source.repo
    if source.objection:
        return repo.only([])
    # Beside bare weights, a README is some project's.
    return repo if CONFIG in repo.sizes or repo.is_published else repo.only(repo.sizes.keys() - {CARD})


def _fallback_tokenizer(recipe: Recipe, source: Checkpoint, is_unknown: bool) -> Callable[[], Repo] | None:
    """Hugging Face's weights, or an artifact of ours, that have no tokenizer had a vocabulary that nobody knows."""
    if source.uses_preset:
        return lambda: recipe.preset
    stock = None if is_unknown else source.family.stock_tokenizer(source.spec.vocab_size)
    return partial(preset_repo, stock) if stock else None


def _manifest(repo: Repo) -> Manifest | None:
    return read_manifest(repo.fetch(MANIFEST).parent) if MANIFEST in repo.sizes else None
