"""Run the source and the files just written side by side, each by its own wiring and config, and compare every layer.

The source's weights are rounded as the artifact's are and both sides compute in float32,
so that one tight tolerance serves every dtype.
"""

from dataclasses import replace

import torch
from torch import Tensor

from convert.artifact.plan import Plan
from convert.files.disk import Json
from convert.layouts.buffers import wrong_buffer
from convert.model.kernels import full_precision
from convert.stages.emit import Written
from convert.targets import TARGETS, read_tokenizer
from convert.tensors.workers import block_map
from convert.verification.comparison import TOLERANCE, compare_rows, compare_states, difference, failure
from convert.verification.probes import Probe, check_head_count, first_disagreement, probe
from convert.verification.reference import Reference
from convert.verification.weights import Weights

HEAD_COUNTS = "other head counts"


def verify(plan: Plan, written: Written, device: torch.device) -> Json:
    checkpoint, spec, layout, tokenizer = plan.source, plan.source.spec, plan.layout, plan.text.tokenizer
    tensors = layout.named(written.stored.tensors)
    if name := wrong_buffer(tensors, plan.model.spec):
        raise failure(f"{name} is not the causal mask")
    compared = [
        f"{spec.n_layers} layers and the logits",
        "every embedding row" + " and every expert" * bool(spec.n_experts),
    ]

    is_quantised = plan.encoding.block > 1
    with full_precision(device), block_map(is_quantised) as map:
        weights = Weights(checkpoint.tensors, device, map, plan.precision, checkpoint.updates)
        as_saved = Reference.of(checkpoint.layout, checkpoint.config, weights)
        source = _approximated(as_saved, plan.approximations)
        config = layout.complete(written.stored.config, tensors, None)
        artifact = Reference.of(layout, config, Weights(tensors, device, map))
        tokens = probe(
            replace(spec, context_length=plan.model.spec.context_length), tokenizer if is_quantised else None
        )
        result, logits = compare_states(source, artifact, tokens, plan.model.is_logit_shifted)
        compare_rows(source, artifact)
        if tokenizer:
            _compare_tokenizers(plan, written)
            compared.append("the tokenizer")
            if (
                checkpoint.heads_were_typed
                and not spec.labels
                and check_head_count(source.unrounded(), spec, tokenizer)
            ):
                compared.append(HEAD_COUNTS)
        result |= _costs(plan, as_saved, source, tokens, logits)
    return result | {"tolerance": TOLERANCE, "tokens": len(tokens.ids), "device": device.type, "compared": compared}


def _approximated(source: Reference, approximations: Json) -> Reference:
    changes = {name: value for name, value in approximations.items() if name != "head_bias"}
    return source.configured(**changes, uses_head_bias="head_bias" not in approximations)


def _compare_tokenizers(plan: Plan, written: Written) -> None:
    meant = TARGETS[plan.settings.target].as_shipped(plan.text)
    assert meant
    shipped = read_tokenizer(plan.layout, written.repo, written.stored.config)
    if text := first_disagreement(meant, shipped, plan.source.spec.vocab_size):
        raise failure(f"the artifact's tokenizer gives other ids than the source's for {text[:40]!r}")


def _costs(plan: Plan, as_saved: Reference, source: Reference, tokens: Probe, logits: Tensor) -> Json:
    """How far rounding and approximating have each moved the artifact from its source."""
    costs = {}
    if not plan.encoding.holds(plan.exact_encoding):
        before = source.unrounded().logits(tokens.ids, tokens.positions)
        costs["rounding"] = difference(before, logits)
        if tokens.english > 1:
            losses = {"before": float(tokens.losses(before).mean()), "after": float(tokens.losses(logits).mean())}
            costs["loss"] = losses | {"tokens": tokens.english}
    if plan.approximations:
        hf = plan.source.family.layouts["hf"]
        changed = {hf.key_of(name) or name: value for name, value in plan.approximations.items()}
        costs["approximation"] = difference(as_saved.logits(tokens.ids, tokens.positions), logits) | {
            "changed": changed
        }
    return costs
