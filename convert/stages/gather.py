"""The rest of the model: its tokenizer, generation settings and licence, and a list of what does not travel."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from convert.artifact.manifest import MANIFEST, Manifest, read_manifest
from convert.artifact.recipe import Recipe, preset_repo
from convert.errors import ConvertError
from convert.families.buffers import BUFFER
from convert.families.hf import HuggingFace
from convert.families.layout import find
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG
from convert.stages.plan import Plan
from convert.stages.recognise import Checkpoint
from convert.targets.target import Contents
from convert.text import generation
from convert.text.bundle import Bundle, bundle
from convert.text.privacy import shareable


def gather(recipe: Recipe, plan: Plan) -> Contents:
    source, model, own = plan.source, plan.fitted.model, _own_files(recipe, plan.source)
    text, is_hf = gather_text(recipe, source, own), isinstance(source.layout, HuggingFace)
    if plan.settings.sample.chat and plan.settings.sample.max_new_tokens and not text.chat_template:
        raise ConvertError("sample.chat=true needs a chat template, and this model has none. Pass chat_template=.")
    earlier = _manifest(own)
    if model.spec.labels and not earlier and not is_hf:
        # The book reads the very last position. With a pad token in its config, transformers would read another.
        text = replace(text, ids=text.ids | {"pad_token_id": []}, config_pad_id=None)
    if earlier and not model.spec.drop_rate and not model.spec.hf_dropout:
        model = replace(model, spec=replace(model.spec, hf_dropout=earlier.source.get("dropout") or {}))
    other = source.layout.other_keys(source.saved) if isinstance(source.layout, HuggingFace) else {}
    other = {key: value for key, value in shareable(other).items() if key not in generation.DEFAULTS}
    config = plan.fitted.layout.config(model)
    return Contents(plan.settings, source.family, model.spec, config, plan.fitted.encoding, own, text, other)


def left_out(plan: Plan, contents: Contents) -> list[str]:
    source = plan.source
    return [
        *([f"config.json and its neighbours (another model's: {source.objection})"] if source.objection else []),
        *(f"{key} (unknown in the config)" for key in source.layout.left_out(source.saved)),
        *(f"{name} (no part of the model)" for name in plan.way_in.routing.ignored if not BUFFER.search(name)),
        *source.left_out,
        *contents.text.left_out,
        *plan.fitted.target.left_out(contents),
    ]


def assumptions(recipe: Recipe, plan: Plan, contents: Contents) -> Iterator[str]:
    """What the files cannot show, and what was taken for it. Verification may yet confirm a head count."""
    source, settings, origin = plan.source, plan.settings, contents.text.origin
    is_hf = isinstance(source.layout, HuggingFace)
    if source.uses_preset:
        yield f"the config is that of {settings.model.name}, wherever the weights do not show it"
    elif is_hf and not source.saved:
        yield "the activation, the norms' epsilon and the attention's scale are stock GPT-2's, as no config was saved"
    if not (is_hf or find(r"\.(att\.mask|attn\.bias)$", source.tensors) or _manifest(contents.source)):
        yield "attention is causal and has no window, as no mask was saved"
    if source.updates and settings.lora_scale:
        yield f"the LoRA layers' scale is {settings.lora_scale:g}, as typed; a wrong one cannot be seen"
    if origin and origin.folder not in (recipe.source.repo.folder, recipe.adapter and recipe.adapter.repo.folder):
        yield f"the model was trained with the tokenizer of {origin.name}"


def gather_text(recipe: Recipe, source: Checkpoint, own: Repo | None = None) -> Bundle:
    own, is_hf = own or _own_files(recipe, source), isinstance(source.layout, HuggingFace)
    return bundle(
        own,
        recipe.named_tokenizer,
        _fallback_tokenizer(recipe, source, is_unknown=is_hf or _manifest(own) is not None),
        model_config=source.saved if is_hf else {},
        vocab_size=source.spec.vocab_size,
        context_length=source.spec.context_length,
        chat_template=recipe.chat_template,
        adapter=recipe.adapter_folder,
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
