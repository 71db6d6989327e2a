"""Run the source and the files just written side by side, each by its own wiring and config, and compare every layer.

The source's weights are rounded as the artifact's are and both sides compute in float32, so that one tight tolerance
serves every float dtype. Quantising twice would hide the quantiser's own faults, so there a chain is checked: the
source against the planned tensors, and those against the file, value by value.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import filterfalse

import torch

from convert.allocator import release_freed_memory
from convert.artifact.inputs import Inputs
from convert.artifact.plan import Plan
from convert.artifact.recipe import weights_identity
from convert.console.progress import Advance
from convert.errors import ConvertError
from convert.files.disk import Json, json_bytes
from convert.layouts.buffers import wrong_buffer
from convert.layouts.hyperparameters import hyperparameters
from convert.model.differences import adopting
from convert.model.kernels import full_precision
from convert.sources.wrappers import language_model, tower_names
from convert.stages.emit import Written
from convert.targets import TARGETS, read_tokenizer
from convert.tensors.workers import block_workers
from convert.text.dataset.examples import Passage
from convert.text.dataset.files import examples, unread_file
from convert.verification.comparison import (
    TOLERANCE,
    compare_rows,
    compare_shapes,
    compare_states,
    compare_with_plan,
    failure,
)
from convert.verification.divergence import TEXT, Window, divergence, longest_chat, windows
from convert.verification.head_count import check_head_count
from convert.verification.probes import Probe, first_disagreement, probe
from convert.verification.reference import Reference
from convert.verification.remembered import remembered_for
from convert.verification.towers import compare_towers


@dataclass(frozen=True)
class Verification:
    figures: Json  # As the manifest has them.
    confirms_head_count: bool


def verify(inputs: Inputs, plan: Plan, written: Written, device: torch.device, advance: Advance) -> Verification:
    """Return what was compared and how closely it agrees, or raise at the first difference."""
    checkpoint = plan.source
    layout = plan.layout
    stored = language_model(written.stored)
    tensors = layout.named(stored.tensors)
    spec = layout.read(layout.complete(stored.config, tensors, None), checkpoint.family.features)
    if name := wrong_buffer(tensors, spec):
        raise failure(f"{name} is not the causal mask")
    layers = "1 layer" if spec.n_layers == 1 else f"{spec.n_layers} layers"
    compared = [f"{layers} and the logits", _compared_values(plan)]
    tokenizer = plan.text.tokenizer
    if tokenizer:
        _compare_tokenizers(plan, written)
        compared.append("the tokenizer")
        release_freed_memory()

    with full_precision(device), block_workers() as pool:
        wiring = checkpoint.layout.wiring
        as_saved = Reference.of(checkpoint.spec, wiring, checkpoint.tensors, device, pool.map, checkpoint.updates)
        source = as_saved.described_as(adopting(checkpoint.spec, plan.approximations))
        artifact = Reference.of(spec, layout.wiring, tensors, device, pool.map)
        compare_shapes(source, artifact)

        unquantised = artifact
        if plan.is_quantised:
            compare_with_plan(plan.tensors, tensors, pool.map)
            release_freed_memory()
            planned = {name: tensor.values for name, tensor in plan.tensors.items()}
            unquantised = Reference.of(spec, layout.wiring, planned, device, pool.map)
        rounded = source.rounded_like(spec, plan.precision)
        tokens = probe(replace(checkpoint.spec, context_length=plan.model.spec.context_length))
        result = compare_states(rounded, unquantised, tokens, plan.model.is_logit_shifted)
        for switch in spec.rope_switches:  # A shorter text has other frequencies.
            compare_states(rounded, unquantised, probe(replace(spec, context_length=switch)), is_shifted=False)
        release_freed_memory()
        compare_rows(rounded, unquantised)
        if plan.wrapping:
            rounded_to = None if plan.settings.dtype == "source" else plan.precision.encoding.dtype
            compare_towers(plan.wrapping, stored.wrapping, rounded_to, pool.map)
            if towers := tower_names(plan.wrapping.towers):
                compared.append(f"{', '.join(towers)} value by value (no pass runs them)")

        can_count_heads = checkpoint.heads_were_typed and not spec.labels
        confirms_head_count = tokenizer is not None and can_count_heads and check_head_count(source, tokenizer)
        if confirms_head_count:
            compared.append("other head counts")
        if plan.is_rounded:
            result["rounding"] = _cost(inputs, plan, source, artifact, tokens, advance)
        if plan.approximations:
            cost = _cost(inputs, plan, as_saved, artifact, tokens, advance)
            result["approximation"] = cost | {"changed": _changed(plan)}
    result |= {"tolerance": TOLERANCE, "tokens": len(tokens.ids), "device": device.type, "compared": compared}
    return Verification(result, confirms_head_count)


def _changed(plan: Plan) -> Json:
    """Return the values that the approximation gives the model, by transformers' keys."""
    changed = {}
    for change in plan.approximations:
        if change.name == "rope":
            changed["the sliding layers' rope_type"] = (
                change.theirs.scaling.name if change.theirs.scaling else "default"
            )
        else:
            changed[plan.source.family.hf.key_of(change.name) or change.name] = change.theirs
    return changed


def _compared_values(plan: Plan) -> str:
    """Return the summary's words for what is compared value by value."""
    if plan.is_quantised:
        return "every quantised value"
    if hyperparameters(plan.model.spec).n_experts:
        return "every embedding row and every expert"
    return "every embedding row"


def _compare_tokenizers(plan: Plan, written: Written) -> None:
    meant = TARGETS[plan.settings.target].as_shipped(plan.text)
    assert meant
    shipped = read_tokenizer(plan.layout, written.repo, written.stored.config)
    if text := first_disagreement(meant, shipped, plan.source.spec.vocab_size):
        raise failure(f"the artifact's tokenizer gives other ids than the source's for {text[:40]!r}")


def _cost(inputs: Inputs, plan: Plan, source: Reference, artifact: Reference, seeded: Probe, advance: Advance) -> Json:
    """Return the KL on the first there is of: eval_text, what calibration held back, our own English, seeded ids."""
    spec = plan.model.spec
    remembered = remembered_for(json_bytes(weights_identity(inputs)))
    cost_on = partial(divergence, source, artifact, remembered=remembered)
    if plan.settings.eval_text:
        file = unread_file("eval_text", plan.settings.eval_text)
        unseen = filterfalse(plan.calibrated_on.has_seen, examples(file, advance))
        cost = cost_on(windows(unseen, plan.text, spec))
        if not cost:
            raise ConvertError(
                f"{file} has nothing to score: the model's tokenizer makes no tokens of it, "
                f"or no answer starts within the first {longest_chat(spec):,} tokens of its chat."
            )
        return cost | {"text": "eval_text"}
    held_back = plan.calibrated_on.held_back
    if held_back and (cost := cost_on(windows(held_back, plan.text, spec))):
        return cost | {"text": "held-back calibration data"}
    if plan.text.tokenizer and (cost := cost_on(windows([Passage(TEXT)], plan.text, spec))):
        return cost | {"text": "English"}
    return (cost_on([Window.of_probe(seeded)]) or {}) | {"text": "random ids"}
