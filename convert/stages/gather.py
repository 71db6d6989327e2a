"""The rest of the model: its tokenizer, generation settings and licence, and a list of what does not travel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from convert.artifact.manifest import MANIFEST, Manifest, read_manifest
from convert.artifact.recipe import Recipe, preset_repo
from convert.errors import ConvertError
from convert.families.buffers import BUFFER
from convert.families.hf import HuggingFace
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG
from convert.stages.plan import Plan
from convert.stages.recognise import Checkpoint
from convert.targets.target import Contents
from convert.text.bundle import bundle


def gather(recipe: Recipe, plan: Plan) -> Contents:
    source, model, own = plan.source, plan.fitted.model, recipe.source.repo
    if source.objection:
        own = own.only([])
    elif CONFIG not in own.sizes and not own.is_published:  # Beside bare weights, a README is some project's.
        own = own.only(own.sizes.keys() - {CARD})
    earlier = _manifest(own)
    if earlier and not model.spec.drop_rate and not model.spec.hf_dropout:
        model = replace(model, spec=replace(model.spec, hf_dropout=earlier.source.get("dropout") or {}))

    is_hf = isinstance(source.layout, HuggingFace)
    text = bundle(
        own,
        recipe.tokenizer,
        _fallback_tokenizer(recipe, source, is_unknown=is_hf or earlier is not None),
        model_config=source.saved if is_hf else {},
        vocab_size=model.spec.vocab_size,
        context_length=model.spec.context_length,
        chat_template=recipe.chat_template,
    )
    if plan.settings.sample.chat and plan.settings.sample.max_new_tokens and not text.chat_template:
        raise ConvertError("sample.chat=true needs a chat template, and this model has none. Pass chat_template=.")
    left_out = [
        *([f"config.json and its neighbours (another model's: {source.objection})"] if source.objection else []),
        *(f"{key} (unknown in the config)" for key in source.layout.left_out(source.saved)),
        *(f"{name} (no part of the model)" for name in plan.way_in.routing.ignored if not BUFFER.search(name)),
        *source.left_out,
        *text.left_out,
    ]
    config = plan.fitted.layout.config(model)
    return Contents(plan.settings, source.family, model.spec, config, plan.fitted.encoding, own, text, left_out)


def _fallback_tokenizer(recipe: Recipe, source: Checkpoint, is_unknown: bool) -> Callable[[], Repo] | None:
    """Hugging Face's weights, or an artifact of ours, that have no tokenizer had a vocabulary that nobody knows."""
    if source.uses_preset:
        return lambda: recipe.preset
    stock = None if is_unknown else source.family.stock_tokenizer(source.spec.vocab_size)
    return partial(preset_repo, stock) if stock else None


def _manifest(repo: Repo) -> Manifest | None:
    return read_manifest(repo.fetch(MANIFEST).parent) if MANIFEST in repo.sizes else None
