"""Quantise the matrices to fit the inputs that they get on the text of calibration=."""

import math
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryFile
from typing import IO

import torch
from torch import Tensor

from convert.allocator import release_freed_memory
from convert.artifact.destination import Destination
from convert.artifact.plan import Plan
from convert.calibration.hessian import Hessian, hessian_of
from convert.calibration.recording import RecordingWeights, recordings
from convert.calibration.rounding import best_rounding, with_room
from convert.calibration.spill import Spill
from convert.console.progress import Advance
from convert.files.disk import require_space
from convert.model.kernels import full_precision
from convert.model.wiring import Location, with_ties
from convert.tensors.encodings import dense
from convert.tensors.quantised.encodings import Quantised
from convert.tensors.workers import block_workers
from convert.text.dataset.selection import TOKENS

ROWS_AT_ONCE = 256
ENOUGH_TOKENS = TOKENS // 4


def calibrate(plan: Plan, destination: Destination, device: torch.device, advance: Advance) -> Plan:
    """Return the plan with its matrices' bytes made. `advance` gets the number of bytes of each."""
    require_space([(destination.path, 2 * plan.size)])  # The scratch file and the artifact.
    with TemporaryFile(dir=destination.staging()) as scratch, full_precision(device):
        return _calibrated(plan, scratch, device, advance)


def _calibrated(plan: Plan, scratch: IO[bytes], device: torch.device, advance: Advance) -> Plan:
    spec = plan.model.spec
    wiring = plan.layout.wiring
    locations = with_ties(wiring.locate(spec.parameters()), plan.tensors)
    waiting = {}  # The matrices that are not yet quantised.
    tensors = {}
    for slot, location in locations.items():
        tensor = plan.tensors[location.weight]
        if location.parameter.kind == "matrix" and isinstance(tensor.encoding, Quantised):
            waiting[slot] = location
            tensors[location.weight] = replace(tensor, encoding=with_room(tensor.encoding))
    if not tensors:
        return replace(plan, notes=[*plan.notes, "calibration is not used, as no matrix is quantised"])

    spill = Spill(scratch, tensors)
    matrix_bytes = sum(tensor.nbytes for tensor in tensors.values())
    advance(plan.size - matrix_bytes)  # The other tensors need no work here.
    calibrated_bytes = 0

    def quantise(location: Location, hessian: Hessian | None) -> None:
        nonlocal calibrated_bytes
        for first_row, rows, is_calibrated in _rounded_rows(plan, location, hessian, device):
            spill.write(location, first_row, rows)
            advance(rows.numel())
            if is_calibrated:
                calibrated_bytes += rows.numel()

    values = {name: tensor.values for name, tensor in plan.tensors.items()}
    weights = RecordingWeights(wiring, locations, values, device)
    for recording in recordings(spec, weights, plan.calibrated_on.batches):
        matrices = [waiting.pop(slot) for slot in recording.locations if slot in waiting]
        hessian = hessian_of(recording.batches) if matrices else None
        for location in matrices:
            quantise(location, hessian)
        del hessian  # Before the next layer runs.
    for location in waiting.values():  # The text never reached these, such as some experts.
        quantise(location, None)
    release_freed_memory()

    share = calibrated_bytes / matrix_bytes
    notes = [*plan.notes, *_notes(plan.calibrated_on.token_count, share)]
    return replace(plan, tensors=plan.tensors | spill.tensors(), notes=notes)


def _rounded_rows(
    plan: Plan, location: Location, hessian: Hessian | None, device: torch.device
) -> Iterator[tuple[int, Tensor, bool]]:
    """Yield a matrix a few rows at a time: the first row's number, their bytes, and whether they are calibrated."""
    planned = plan.tensors[location.weight]
    assert isinstance(planned.encoding, Quantised)
    encoding = with_room(planned.encoding)
    matrix = location.view({location.weight: planned.values})
    height, width = matrix.shape

    def rounded(first_row: int) -> tuple[int, Tensor, bool]:
        box = (slice(first_row, min(first_row + ROWS_AT_ONCE, height)), slice(0, width))
        values = dense(matrix.read(box)).float()
        plain = planned.encoded(values)
        if hessian is None:
            return first_row, plain, False
        best = best_rounding(values, plain, encoding, hessian)
        return first_row, best, best is not plain

    with block_workers() as pool:
        first_rows = range(0, height, ROWS_AT_ONCE)
        if device.type == "cpu":
            yield from pool.map(rounded, first_rows)
        else:  # Only this thread drives a device: MPS crashes under two.
            yield from map(rounded, first_rows)


def _notes(token_count: int, calibrated_share: float) -> Iterator[str]:
    note = f"the quantisation is calibrated on {token_count:,} tokens"
    plain_percent = math.floor(100 * (1 - calibrated_share))
    if plain_percent:
        reason = "the text was too short or gave no gain there"
        note += f"; {plain_percent}% of the matrices' bytes keep plain rounding, as {reason}"
    yield note
    if token_count < ENOUGH_TOKENS:
        advice = f"Give it {TOKENS:,} tokens, some 40 kB without repeats"
        yield f"calibration= has too little text for its full gain. {advice}"
