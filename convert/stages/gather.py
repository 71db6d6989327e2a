"""The rest of the model: its tokenizer, generation settings and licence, and a list of what does not travel."""

from dataclasses import replace
from functools import partial

from convert.artifact.manifest import MANIFEST, Manifest, read_manifest
from convert.artifact.recipe import Recipe, preset_repo
from convert.families.buffers import BUFFER
from convert.sources.repo import Repo
from convert.sources.source import CARD
from convert.stages.plan import Plan
from convert.targets.target import Contents
from convert.text.bundle import bundle


def gather(recipe: Recipe, plan: Plan) -> Contents:
    source, model, own = plan.source, plan.fitted.model, recipe.source.repo
    if source.objection:
        own = own.only([])
    elif not source.saved and not own.is_published:  # Beside bare weights, a README is some project's.
        own = own.only(own.sizes.keys() - {CARD})
    earlier = _manifest(own)
    if earlier and not model.spec.drop_rate and not model.spec.hf_dropout:
        model = replace(model, spec=replace(model.spec, hf_dropout=earlier.source.get("dropout") or {}))

    hf_config = source.saved if "emb_dim" not in source.saved else {}
    # Hugging Face's weights, and an artifact of ours, that have no tokenizer had a vocabulary that nobody knows.
    is_book = source.layout is not source.family.layouts["hf"] and not earlier
    stock = source.family.stock_tokenizer(model.spec.vocab_size) if is_book else None
    text = bundle(
        own,
        recipe.named_tokenizer,
        partial(preset_repo, stock) if stock else None,
        model_config=hf_config,
        vocab_size=model.spec.vocab_size,
        context_length=model.spec.context_length,
        chat_template=None,
    )
    left_out = [
        *([f"config.json and its neighbours (another model's: {source.objection})"] if source.objection else []),
        *(f"{key} (unknown in the config)" for key in source.layout.left_out(source.saved)),
        *(f"{name} (no part of the model)" for name in plan.way_in.routing.ignored if not BUFFER.search(name)),
        *text.left_out,
    ]
    config = plan.fitted.layout.config(model)
    return Contents(plan.settings, source.family, model.spec, config, plan.fitted.encoding, own, text, left_out)


def _manifest(repo: Repo) -> Manifest | None:
    return read_manifest(repo.fetch(MANIFEST).parent) if MANIFEST in repo.sizes else None
