"""Settle all that will be written: each tensor's encoding, the other files, and what to tell the user."""

from collections.abc import Iterator
from dataclasses import replace

from convert.artifact.inputs import Inputs
from convert.artifact.lineage import lineage
from convert.artifact.manifest import manifest_in
from convert.artifact.plan import Plan
from convert.families.family import Checkpoint
from convert.layouts.book import BookLayout
from convert.layouts.buffers import BUFFER
from convert.layouts.layout import find
from convert.layouts.torchtitan import TorchtitanLayout
from convert.model.model import Model
from convert.stages import sequel
from convert.stages.dtypes import Dtypes, encoded_tensors
from convert.stages.fit import Fit
from convert.stages.gather import own_files
from convert.stages.pad import ASK_FOR_PADDING
from convert.stages.remap import Remapping
from convert.stages.wrap import wrap
from convert.targets import TARGETS
from convert.text import generation
from convert.text.bundle import Bundle
from convert.text.chat.builtin import template_for
from convert.text.dataset.tokens import check_usable
from convert.text.privacy import masked


def make_plan(
    inputs: Inputs,
    name: str,
    source: Checkpoint,
    to_book: Remapping,
    model: Model,
    dtypes: Dtypes,
    fitted: Fit,
    to_target: Remapping,
    text: Bundle,
) -> Plan:
    """Collect the earlier stages' results, and have the target add its own files."""
    settings = inputs.settings
    target = TARGETS[settings.target]
    repo = own_files(inputs, source)
    earlier = manifest_in(repo)
    if earlier and not model.spec.drop_rate and not model.spec.hf_dropout:
        # The book's config has no place for transformers' dropout rates, so an artifact's manifest keeps them.
        dropout = earlier.source.get("dropout") or {}
        model = replace(model, spec=replace(model.spec, hf_dropout=dropout))
    notes = list(_notes(inputs, source, model, text))
    for file in (inputs.eval_file, inputs.calibration_file):
        if file:
            notes += check_usable(file, text)
    if inputs.eval_file and not (dtypes.is_rounded or fitted.approximations):
        notes.append("eval_text is not used, as nothing is rounded")
    rules = [*to_book.described(), *to_target.described()]
    if not rules:
        rules = list(to_target.described(renames_nothing=True))
    plan = Plan(
        settings=settings,
        source=source,
        repo=repo,
        model=model,
        layout=fitted.layout,
        approximations=fitted.approximations,
        precision=dtypes.precision,
        name=name,
        dtype=dtypes.name,
        source_dtype=dtypes.source_name,
        is_rounded=dtypes.is_rounded,
        lineage=lineage(inputs, source, repo),
        rules=rules,
        tensors=encoded_tensors(model, dtypes, to_book, to_target),
        text=text,
        assumed=list(_assumptions(inputs, source, text, is_artifact=earlier is not None)),
        left_out=[*_left_out(source, to_book, target.carries_config), *text.left_out],
        notes=notes,
    )
    return target.complete(wrap(inputs, plan, dtypes))


def _assumptions(inputs: Inputs, source: Checkpoint, text: Bundle, is_artifact: bool) -> Iterator[str]:
    """Yield the summary's "Assumed" lines. The one for n_heads= is added later, as verification may confirm it."""
    settings = inputs.settings
    if source.has_base_config:
        base_model = settings.base_model_name
        if settings.base_model and inputs.base_model:
            base_model = inputs.base_model.name
        yield f"the config is that of {base_model}, wherever the weights do not show it"
    elif source.is_hf and not source.saved:
        yield "the activation, the norms' epsilon and the attention's scale are stock GPT-2's, as no config was saved"
    if isinstance(source.layout, TorchtitanLayout):
        yield _torchtitan_assumption(source.layout, source)
    has_mask = find(r"\.(att\.mask|attn\.bias)$", source.tensors)
    if not (source.is_hf or is_artifact or has_mask):
        yield "attention is causal and has no window, as no mask was saved"
    if isinstance(source.layout, BookLayout) and not is_artifact and source.spec.unused_parameters():
        yield "the model was trained with shared keys and values, which the book's plain model(ids) does not share"
    if source.saved.get("auto_map"):
        owner = "transformers' own" if source.is_hf else f"{source.layout.program}'s"
        yield f"the code that auto_map names computes what {owner} {source.layout.name} does"
    if source.updates and settings.lora_scale:
        yield f"the LoRA layers' scale is {settings.lora_scale:g}, as typed; a wrong one cannot be seen"
    own_folders = [inputs.source.repo.folder]
    if inputs.adapter:
        own_folders.append(inputs.adapter.repo.folder)
    if text.origin and text.origin.folder not in own_folders:
        yield f"the model was trained with the tokenizer of {text.origin.name}"


def _torchtitan_assumption(layout: TorchtitanLayout, source: Checkpoint) -> str:
    if layout.has_stock_settings(source.config, source.family.features):
        return f"the run kept the RoPE of {layout}, version 0.2 or later, as a checkpoint does not record it"
    return f"the run used config.json's settings, which are not those of {layout}, and kept the order of RoPE"


def _left_out(source: Checkpoint, to_book: Remapping, carries_config: bool) -> Iterator[str]:
    """Yield the summary's "Left out" lines for the source's config and tensors."""
    if source.config_mismatch:
        yield f"config.json and its neighbours (another model's: {source.config_mismatch})"
    if not (source.is_hf and carries_config):
        for key in source.layout.unknown_keys(source.saved):
            if key not in generation.DEFAULTS:
                yield f"{masked(key)} (unknown in the config)"
    for name in to_book.unused():
        if not BUFFER.search(name):
            yield f"{name} (no part of the model)"
    if unused := to_book.unused_in_shared_layers:
        yield f"{len(unused)} unused key and value weights of the shared layers, such as {unused[0]}"
    yield from source.left_out


def _notes(inputs: Inputs, source: Checkpoint, model: Model, text: Bundle) -> Iterator[str]:
    """Yield the summary's "Note" lines."""
    if model.spec.labels and model.spec.pad_to is None:
        yield f"this classifier's answers depend on its padding. {ASK_FOR_PADDING}"
    if text.tokenizer and not text.chat_template and (name := template_for(text.tokenizer.special)):
        advice = f"If the model chats, pass chat_template={name}"
        if inputs.named_tokenizer and inputs.named_tokenizer.name == sequel.BASE.tokenizer:
            advice = f"If the sequel's scripts trained the model, pass chat_template={sequel.BASE.chat_template}"
        yield f"the tokenizer has chat tokens but no template. {advice}"
    if inputs.settings.system:
        yield "the chat template gives the message in system= to every chat that has none of its own"
    context = model.spec.context_length
    if context < source.spec.context_length:
        lacking = "LongRoPE like transformers'" if context in source.spec.rope_switches else "sliding window"
        yield f"the target has no {lacking}, so the context is cut to {context:,} tokens. Do not raise it"
    if model.is_logit_shifted:
        yield "all classes' logits differ from the source's by one constant, which changes no probability"
