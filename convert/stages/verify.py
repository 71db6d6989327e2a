"""Run the source and the files just written side by side, each by its own layout's pass, and compare every layer.

The source's weights are rounded as the artifact's are and both sides compute in float32,
so that one tight tolerance serves every dtype.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

import torch
from torch import Tensor

from convert.errors import ConvertError, first_line, is_out_of_memory
from convert.families.buffers import wrong_buffer
from convert.files.jsonfile import Json
from convert.inference.kernels import full_precision
from convert.inference.weights import Matrix, Weights
from convert.stages.emit import Written
from convert.stages.plan import Plan
from convert.stages.probes import Probe, Side, check_head_count, difference, first_disagreement, largest_in_rows, probe
from convert.targets.target import Contents
from convert.tensors.workers import block_map

TOLERANCE = 1e-4  # Of the largest value that a token has had so far.
HEAD_COUNTS = "other head counts"


def verify(plan: Plan, contents: Contents, artifact: Written, device: torch.device) -> Json:
    checkpoint, fitted, tokenizer = plan.source, plan.fitted, contents.text.tokenizer
    stored, compared = artifact.stored, [f"{checkpoint.spec.n_layers} layers and the logits"]
    if name := wrong_buffer(stored.tensors, fitted.model.spec):
        raise _failure(f"{name} is not the causal mask")

    is_quantised = fitted.encoding.block > 1
    with full_precision(device), block_map(is_quantised) as map:
        weights = Weights(
            checkpoint.tensors, device, map, fitted.precision, fitted.model.approximations, checkpoint.updates
        )
        source = Side(checkpoint.layout, checkpoint.config, weights)
        written = Side(fitted.layout, stored.config, Weights(fitted.layout.named(stored.tensors), device, map))
        tokens = probe(checkpoint.spec, tokenizer if is_quantised else None)
        result, logits = _compare_states(source, written, tokens, checkpoint.spec.n_layers, bool(fitted.model.notes))
        _compare_rows(source.weights, written.weights)
        compared.append("every embedding row" + (" and every expert" if checkpoint.spec.n_experts else ""))
        if tokenizer:
            shipped = fitted.target.tokenizer(artifact.repo, stored.config)
            if text := first_disagreement(fitted.target.as_shipped(tokenizer), shipped, checkpoint.spec.vocab_size):
                raise _failure(f"the artifact's tokenizer gives other ids than the source's for {text[:40]!r}")
            compared.append("the tokenizer")
            can_show_heads = checkpoint.heads_were_typed and not checkpoint.spec.labels
            if can_show_heads and check_head_count(source.unrounded(), checkpoint.spec, tokenizer):
                compared.append(HEAD_COUNTS)
        result |= _costs(plan, source, tokens, logits)
    return result | {"tolerance": TOLERANCE, "tokens": len(tokens.ids), "device": device.type, "compared": compared}


def _compare_states(source: Side, written: Side, tokens: Probe, layers: int, is_centred: bool) -> tuple[Json, Tensor]:
    """The errors, and the artifact's logits. Raises at the first place past the tolerance."""
    names = ["the embeddings", *(f"layer {n}" for n in range(layers)), "the final norm and head"]
    worst, scale = 0.0, torch.tensor(0.0)
    for name, want, got in zip_longest(names, source.states(tokens), _states_of_artifact(written, tokens)):
        if want is None or got is None or want.shape != got.shape:
            raise _failure("the artifact has other sizes than the source")
        largest = largest_in_rows(want).clamp(min=1e-30)
        if not largest.isfinite().all():
            raise ConvertError(f"The source itself computes NaN or infinity at {name}, so it cannot be verified.")
        # A layer that cancels a huge activation keeps that activation's rounding noise. Logits have their own scale.
        scale = largest if name == names[-1] else torch.maximum(scale, largest)
        if is_centred and name == names[-1]:  # A constant in every logit changes no probability.
            got = got + (want - got).mean(-1, keepdim=True)
        errors = largest_in_rows(want, got)
        if not (error := float((errors / scale).max())) <= TOLERANCE:
            figures = f"relative error {error:.2g}, tolerance {TOLERANCE:g}"
            raise _failure(f"the artifact first diverges from the source at {name} ({figures})")
        worst = max(worst, error)
    return {"logit_error": float(errors.max()), "relative_error": worst}, got


def _states_of_artifact(written: Side, tokens: Probe) -> Iterator[Tensor]:
    try:
        yield from written.states(tokens)
    except (KeyError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise _failure(f"the artifact does not run ({first_line(error)})") from error


def _compare_rows(source: Weights, written: Weights) -> None:
    def are_equal(want: Matrix, got: Matrix) -> bool:
        return all(source.map(lambda rows: want.rows(rows).equal(got.rows(rows)), want.blocks()))

    for want, got in zip(source.sparsely_used, written.sparsely_used, strict=True):
        if want.shape != got.shape or not are_equal(want, got):
            raise _failure(f"the rows of {got.name} differ from those of the source's {want.name}")


def _costs(plan: Plan, source: Side, tokens: Probe, logits: Tensor) -> Json:
    """How far rounding and approximating have each moved the artifact from its source."""
    costs, approximations = {}, plan.fitted.model.approximations
    if not plan.fitted.encoding.holds(plan.fitted.exact):
        before = source.unrounded().logits(tokens)
        costs["rounding"] = difference(before, logits)
        if tokens.english > 1:
            losses = {"before": float(tokens.losses(before).mean()), "after": float(tokens.losses(logits).mean())}
            costs["loss"] = losses | {"tokens": tokens.english}
    if approximations:
        as_saved = replace(source, weights=replace(source.weights, approximations={}))
        changed = {plan.source.family.hf_keys.get(key, key): value for key, value in approximations.items()}
        costs["approximation"] = difference(as_saved.logits(tokens), logits) | {"changed": changed}
    return costs


def _failure(finding: str) -> ConvertError:
    return ConvertError(
        f"Verification failed: {finding}.\nNothing was published. If you changed a table, see its rules for that part."
    )
