"""Weights by their raw names, for the reference pass. They stay in their file, and come a block at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from convert.model.kernels import linear
from convert.tensors import lazy
from convert.tensors.encodings import FLOAT32
from convert.tensors.lazy import Shape, Tensors
from convert.tensors.low_rank import LowRank
from convert.tensors.precision import Precision, Role

BLOCK_VALUES = 2**20
ALL = slice(None)


@dataclass(frozen=True)
class Matrix:
    """Outputs by inputs, or tokens by width, however it is stored. Its rows come rounded, in float32, on the CPU."""

    name: str
    shape: Shape
    rows: Callable[[slice], Tensor]

    def part(self, rows: slice) -> "Matrix":
        start, stop, _ = rows.indices(self.shape[0])
        shape = stop - start, self.shape[1]
        return Matrix(self.name, shape, lambda some: self.rows(slice(start + some.start, start + some.stop)))

    def blocks(self) -> Iterator[slice]:
        height, width = self.shape
        count = 2 * math.ceil(height * width / BLOCK_VALUES / 2)  # Equal ones, in pairs, keep the cores equally busy.
        step = math.ceil(height / count)
        return (slice(start, min(start + step, height)) for start in range(0, height, step))


@dataclass(frozen=True)
class Weights:
    tensors: Tensors
    device: torch.device
    map: Callable[..., Iterator[Any]] = map  # Over blocks: a pool's, to use every core.
    rounding: Precision = field(default_factory=Precision)
    updates: Mapping[str, LowRank] = field(default_factory=dict)

    def unstacked(self) -> "Weights":
        """With each matrix of a stack under a name of its own, which ends in its number."""
        tensors = dict(self.tensors)
        for name, stack in self.tensors.items():
            for index in range(stack.shape[0] if len(stack.shape) == 3 else 0):
                tensors[name.replace(".weight", f".{index}.weight")] = lazy.item(stack, index)
        return replace(self, tensors=tensors)

    def first_of(self, layer: str, other: str) -> str:
        """Of two tied matrices, only one may be saved."""
        return layer if f"{layer}.weight" in self.tensors else other

    def rows(self, table: Matrix, ids: Tensor) -> Tensor:
        return torch.cat([table.rows(slice(row, row + 1)) for row in ids.tolist()]).to(self.device)

    def linear(
        self,
        x: Tensor,
        layer: str,
        has_bias: bool,
        transposed: bool = False,
        gains: Tensor | None = None,
        role: Role = "other",
        outputs: slice = ALL,
    ) -> Tensor:
        """`gains` multiplies each output's weights, before they are rounded. A bias that was not saved is zero."""
        # LoRA runs unmerged, as it was trained. But what gets rounded, or rescaled by DoRA, is the merged matrix.
        apart = self.updates.get(f"{layer}.weight") if self.rounding.encoding == FLOAT32 else None
        apart = None if apart and apart.gains else apart
        matrix = (replace(self, updates={}) if apart else self).matrix(layer, transposed, gains, role).part(outputs)
        y = x.new_empty(len(x), matrix.shape[0])
        if x.is_cpu:
            parts = self.map(lambda rows: linear(x, matrix.rows(rows)), matrix.blocks())
        else:  # Only this thread drives the device: MPS crashes under two.
            parts = (linear(x, matrix.rows(rows).to(self.device)) for rows in matrix.blocks())
        for rows, part in zip(matrix.blocks(), parts, strict=True):
            y[:, rows] = part
        if apart:
            down, up = (_usable(factor.whole()).to(self.device, torch.float32) for factor in (apart.down, apart.up))
            y += x @ down.T @ up[outputs].T * apart.scale * (1 if gains is None else gains[outputs].to(self.device))
        return y + self.vector(f"{layer}.bias", gains)[outputs] if has_bias and f"{layer}.bias" in self.tensors else y

    def vector(self, name: str, gains: Tensor | None = None) -> Tensor:
        values = _usable(self.tensors[name].whole())
        values = self.rounding.of(values.shape).rounded(values if gains is None else values * gains)
        return values.to(self.device, torch.float32)

    def matrix(self, layer: str, transposed: bool = False, gains: Tensor | None = None, role: Role = "other") -> Matrix:
        name = f"{layer}.weight"
        stored = self.tensors[name]
        height, width = stored.shape[::-1] if transposed else stored.shape
        encoding = self.rounding.of((height, width), role)

        def read(rows: slice) -> Tensor:
            box = rows, slice(0, width)
            block = _usable(stored.read(box[::-1])).T if transposed else _usable(stored.read(box))
            if update := self.updates.get(name):
                up, down = update.up.whole()[rows].double(), update.down.whole().double()
                block = block + (update.scale * up @ down).float()
                if update.gains:
                    block *= update.gains.whole().expand(height, width)[rows]
            return encoding.rounded(block if gains is None else block * gains[rows, None]).float()

        return Matrix(name, (height, width), read)


def _usable(block: Tensor) -> Tensor:
    """OpenAI's files are misaligned, and some CPUs' matrix kernels then crash or give NaN."""
    is_dense = block.is_contiguous() or block.t().is_contiguous()
    return block if is_dense and block.data_ptr() % 16 == 0 else block.clone()
