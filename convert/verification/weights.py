"""Weights for verification. They stay in their file, and come a block at a time: rounded, and then in float32."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from convert.model.kernels import linear
from convert.model.parameters import Slot
from convert.model.weights import Weights
from convert.model.wiring import Location, Locations, Wiring
from convert.tensors.encodings import FLOAT32
from convert.tensors.lazy import Tensors
from convert.tensors.low_rank import LowRank
from convert.tensors.precision import Precision

BLOCK_VALUES = 2**19  # Each thread holds several copies of a block, and the allocator keeps more.

type Map = Callable[..., Iterator[Any]]  # The built-in `map`, or a pool's, which uses every core.


@dataclass
class ReferenceWeights(Weights):
    wiring: Wiring
    locations: Locations
    tensors: Tensors
    device: torch.device
    map: Map = map
    rounding: Precision = field(default_factory=Precision)
    updates: Mapping[str, LowRank] = field(default_factory=dict)  # LoRA's, by the name of the weight.
    gains: Mapping[Slot, float] = field(default_factory=dict)  # Each multiplies a matrix before it is rounded.
    merges_lora: bool = False  # Even where it could run unmerged.

    def multiply(self, x: Tensor, location: Location) -> Tensor:
        unmerged = self._unmerged_update(location)
        gain = self.gains.get(location.slot, 1)
        y = x.new_empty(*x.shape[:-1], location.rows.stop - location.rows.start)

        def fill(rows: slice) -> None:
            y[..., rows] = linear(x, self.block(location, rows, merges=unmerged is None).to(self.device))

        for _ in self.each(fill, row_blocks(location)):
            pass  # Wait until every block is filled.
        if unmerged:
            down = aligned(unmerged.down.whole()).to(self.device, torch.float32)
            up = aligned(unmerged.up.whole()[location.rows]).to(self.device, torch.float32)
            y += x @ down.T @ up.T * (unmerged.scale * gain)
        if location.bias:
            y += self._rounded(self.tensors[location.bias].whole()[location.rows].float() * gain)
        return y

    def _unmerged_update(self, location: Location) -> LowRank | None:
        """Return the matrix's LoRA update, if it is to run beside the matrix, as it did in training."""
        update = self.updates.get(location.weight)
        if update is None or self.merges_lora:
            return None
        if update.gains:  # DoRA rescales the merged matrix.
            return None
        if self.rounding.encoding != FLOAT32:  # The artifact holds the merged matrix, rounded.
            return None
        return update

    def each[T](self, work: Callable[[slice], T], blocks: list[slice]) -> Iterator[T]:
        """Yield the work's result for each block. On the CPU, every core takes some of them."""
        if self.device.type != "cpu":  # Only this thread drives a device: MPS crashes under two.
            return map(work, blocks)

        def in_worker(block: slice) -> T:
            with torch.inference_mode():  # Each thread has its own mode.
                return work(block)

        return self.map(in_worker, blocks)

    def rows(self, ids: Tensor, location: Location) -> Tensor:
        rows = [self.block(location, slice(row, row + 1)) for row in ids.flatten().tolist()]
        return torch.cat(rows).view(*ids.shape, -1).to(self.device)

    def tensor(self, name: str) -> Tensor:
        return self._rounded(aligned(self.tensors[name].whole()))

    def block(self, location: Location, rows: slice, merges: bool = True) -> Tensor:
        """Return some rows of a matrix or an embedding, on the CPU."""
        matrix = location.view(self.tensors)
        block = aligned(matrix.read((rows, slice(0, matrix.shape[1]))))
        update = self.updates.get(location.weight)
        if update and merges:
            first = location.rows.start
            block = _merged(block, update, slice(first + rows.start, first + rows.stop))
        if location.slot in self.gains:
            block = block.float() * self.gains[location.slot]
        encoding = self.rounding.of(matrix.shape, location.parameter.keeps_float32)
        return encoding.rounded(block).float()

    def _rounded(self, values: Tensor) -> Tensor:
        return self.rounding.of(values.shape, is_small_matrix=True).rounded(values).to(self.device, torch.float32)


def row_blocks(location: Location) -> list[slice]:
    """Cut a matrix's rows into an even number of equal blocks, which keeps two cores equally busy."""
    height = location.rows.stop - location.rows.start
    width = location.parameter.shape[1]
    count = 2 * math.ceil(height * width / BLOCK_VALUES / 2)
    step = math.ceil(height / count)
    return [slice(start, min(start + step, height)) for start in range(0, height, step)]


def _merged(block: Tensor, update: LowRank, rows: slice) -> Tensor:
    """Return these rows of a weight with its LoRA update added, by other code than the conversion's."""
    up = update.up.whole()[rows].double()
    down = update.down.whole().double()
    block = block + (update.scale * up @ down).float()
    if update.gains:
        block *= update.gains.whole().expand(update.up.shape[0], block.shape[1])[rows]
    return block


def aligned(block: Tensor) -> Tensor:
    """OpenAI's files are misaligned, and some CPUs' matrix kernels then crash or give NaN."""
    is_dense = block.is_contiguous() or (block.ndim == 2 and block.t().is_contiguous())
    if is_dense and block.data_ptr() % 16 == 0:
        return block
    return block.clone()
