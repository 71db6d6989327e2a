"""Weights by their raw names, for reference passes. They stay in their file, and come a block at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.inference.activations import ACTIVATIONS
from convert.inference.kernels import linear
from convert.tensors.lazy import Lazy, Shape
from convert.tensors.precision import Precision

BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class Matrix:
    """Outputs by inputs, or tokens by width, however it is stored. Its rows come rounded, in float32, on the CPU."""

    name: str
    shape: Shape
    rows: Callable[[slice], Tensor]

    def blocks(self) -> Iterator[slice]:
        height, width = self.shape
        step = max(1, BLOCK_VALUES // width)
        return (slice(start, min(start + step, height)) for start in range(0, height, step))


@dataclass
class Weights:
    tensors: Mapping[str, Lazy]
    device: torch.device
    map: Callable[..., Iterator[Any]] = map  # Over blocks: a pool's, to use every core.
    rounding: Precision = field(default_factory=Precision)
    approximations: Mapping[str, Any] = field(default_factory=dict)  # They overrule what a pass reads in its config.
    sparsely_used: list[Matrix] = field(default_factory=list)  # No probe reaches all of these.

    def first_of(self, *names: str) -> str:
        return next((name for name in names if name in self.tensors), names[0])

    def embed(self, name: str, ids: Tensor, is_positions: bool = False) -> Tensor:
        table = self._matrix(name, is_positions=is_positions)
        self.sparsely_used.append(table)
        return torch.cat([table.rows(slice(row, row + 1)) for row in ids.tolist()]).to(self.device)

    def place(self, name: str, positions: Tensor) -> Tensor:
        return self.embed(name, positions, is_positions=True)

    def linear(
        self, x: Tensor, layer: str, bias: bool = False, transposed: bool = False, gains: Tensor | None = None
    ) -> Tensor:
        """`gains` multiplies each output's weights, before they are rounded."""
        matrix = self._matrix(f"{layer}.weight", transposed, gains)
        y = torch.cat([*self.map(lambda rows: linear(x, matrix.rows(rows).to(self.device)), matrix.blocks())], dim=-1)
        return y + self.vector(f"{layer}.bias", gains) if bias else y

    def vector(self, name: str, gains: Tensor | None = None) -> Tensor:
        values = _usable(self.tensors[name].whole())
        values = self.rounding.of(values.shape).rounded(values if gains is None else values * gains)
        return values.to(self.device, torch.float32)

    def layer_norm(self, x: Tensor, scale: str, shift: str | None, epsilon: float) -> Tensor:
        epsilon = self.approximations.get("epsilon", epsilon)
        return F.layer_norm(x, x.shape[-1:], self.vector(scale), self.vector(shift) if shift else None, epsilon)

    def rms_norm(self, x: Tensor, scale: str, epsilon: float) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self.vector(scale), self.approximations.get("epsilon", epsilon))

    def activate(self, x: Tensor, activation: str) -> Tensor:
        return ACTIVATIONS[self.approximations.get("activation", activation)](x)

    def gated(self, x: Tensor, activation: str, gate: str, up: str, down: str) -> Tensor:
        return self.linear(self.activate(self.linear(x, gate), activation) * self.linear(x, up), down)

    def _matrix(
        self, name: str, transposed: bool = False, gains: Tensor | None = None, is_positions: bool = False
    ) -> Matrix:
        stored = self.tensors[name]
        height, width = stored.shape[::-1] if transposed else stored.shape
        encoding = self.rounding.of((height, width), is_positions)

        def read(rows: slice) -> Tensor:
            box = rows, slice(0, width)
            block = _usable(stored.read(box[::-1])).T if transposed else _usable(stored.read(box))
            return encoding.rounded(block if gains is None else block * gains[rows, None]).float()

        return Matrix(name, (height, width), read)


def _usable(block: Tensor) -> Tensor:
    """OpenAI's files are misaligned, and some CPUs' matrix kernels then crash or give NaN."""
    is_ready = block.data_ptr() % 16 == 0 and block.is_contiguous()
    return block if is_ready else block.clone(memory_format=torch.contiguous_format)
