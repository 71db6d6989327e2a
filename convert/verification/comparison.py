"""Compares the source with the artifact: their shapes, each layer's output, and their values."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.model.wiring import Location
from convert.tensors.encodings import Encoded
from convert.tensors.lazy import Box, Lazy, Tensors
from convert.verification.probes import Probe
from convert.verification.reference import Reference
from convert.verification.weights import Map, row_blocks

TOLERANCE = 1e-4  # Relative to the largest value that a token has had in any layer so far.
LOGITS = "the final norm and head"


def compare_states(source: Reference, artifact: Reference, probe: Probe, is_shifted: bool) -> Json:
    """Return the largest errors, or raise at the first place that is past the tolerance.

    With `is_shifted`, the logits may differ by a constant, which changes no probability.
    """
    if not source.weights.updates:
        return _largest_errors(source, artifact, probe, is_shifted)
    try:
        return _largest_errors(source, artifact, probe, is_shifted)
    except ConvertError:
        # LoRA runs faster unmerged, but then rounds differently from the artifact. A layer can amplify that a
        # hundredfold, so the verdict is left to a source whose matrices are merged too.
        return _largest_errors(source.with_lora_merged(), artifact, probe, is_shifted)


def _largest_errors(source: Reference, artifact: Reference, probe: Probe, is_shifted: bool) -> Json:
    places = ["the embeddings", *(f"layer {number}" for number in range(source.spec.n_layers)), LOGITS]
    wanted = source.states(probe.ids, probe.positions)
    found = artifact.states(probe.ids, probe.positions)
    worst = 0.0
    scale = torch.tensor(0.0)
    for place, want, got in zip(places, wanted, found, strict=True):
        if want.shape != got.shape:
            raise failure("the artifact has other sizes than the source")
        largest = largest_in_rows(want).clamp(min=1e-30)
        if not largest.isfinite().all():
            raise ConvertError(f"The source itself computes NaN or infinity at {place}, so it cannot be verified.")
        if place == LOGITS:
            scale = largest
        else:  # A layer that cancels a huge activation keeps that activation's rounding noise.
            scale = torch.maximum(scale, largest)
        if place == LOGITS and is_shifted:
            got = got + (want - got).mean(-1, keepdim=True)
        errors = largest_in_rows(want, got)
        error = float((errors / scale).max())
        if not error <= TOLERANCE:  # NaN fails too.
            figures = f"relative error {error:.2g}, tolerance {TOLERANCE:g}"
            raise failure(f"the artifact first diverges from the source at {place} ({figures})")
        worst = max(worst, error)
    return {"logit_error": float(errors.max()), "relative_error": worst}


def compare_shapes(source: Reference, artifact: Reference) -> None:
    """Fail unless each side has the tensors that its own config and wiring expect."""
    if source.spec.n_layers != artifact.spec.n_layers:
        raise failure("the artifact has other sizes than the source")
    for side, reference in {"source": source, "artifact": artifact}.items():
        if name := reference.misfit():
            raise failure(f"the {side}'s {name} is missing, or has another shape than its config gives")


def compare_rows(source: Reference, artifact: Reference) -> None:
    """Compare the embeddings, routers and experts value by value."""
    for want, got in zip(source.sparsely_used(), artifact.sparsely_used(), strict=True):
        same_blocks = source.weights.each(partial(_has_same_rows, source, want, artifact, got), row_blocks(want))
        if want.parameter.shape != got.parameter.shape or not all(same_blocks):
            raise failure(f"the rows of {got.weight} differ from those of the source's {want.weight}")


def _has_same_rows(source: Reference, want: Location, artifact: Reference, got: Location, rows: slice) -> bool:
    return source.weights.block(want, rows).equal(artifact.weights.block(got, rows))


def compare_with_plan(planned: Mapping[str, Encoded], written: Tensors, map: Map) -> None:
    """Fail unless every value of a quantised file, decoded, lies within its encoding's error bound."""
    for name, tensor in planned.items():
        if name not in written or written[name].shape != tensor.values.shape:
            raise failure(f"{name} is not in the file as it was planned")
        if not all(map(partial(_is_near, tensor, written[name]), tensor.values.blocks())):
            raise failure(f"a row of {name} is further from the source's than {tensor.encoding.name} allows")


def _is_near(planned: Encoded, written: Lazy, box: Box) -> bool:
    return planned.encoding.is_near(planned.values.read(box), written.read(box))


def largest_in_rows(values: Tensor, less: Tensor | None = None) -> Tensor:
    """Return the largest magnitude in each row of `values - less`. A copy of all the logits would take much memory."""
    largest = []
    for number, row in enumerate(values):
        if less is not None:
            row = row - less[number]
        largest.append(row.abs().max())
    return torch.stack(largest)


def failure(finding: str) -> ConvertError:
    return ConvertError(
        f"Verification failed: {finding}.\nNothing was published. If you changed a table, see its rules for that part."
    )
