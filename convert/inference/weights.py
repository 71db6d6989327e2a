"""Weights by their raw names, for reference passes. They stay in their file, and come a block at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.inference.activations import ACTIVATIONS
from convert.inference.kernels import linear
from convert.tensors.encodings import FLOAT32
from convert.tensors.lazy import Lazy, Shape
from convert.tensors.low_rank import LowRank
from convert.tensors.precision import Precision, Role

BLOCK_VALUES = 2**20


@dataclass(frozen=True)
class Matrix:
    """Outputs by inputs, or tokens by width, however it is stored. Its rows come rounded, in float32, on the CPU."""

    name: str
    shape: Shape
    rows: Callable[[slice], Tensor]

    def blocks(self) -> Iterator[slice]:
        height, width = self.shape
        count = 2 * math.ceil(height * width / BLOCK_VALUES / 2)  # Equal ones, in pairs, keep the cores equally busy.
        step = math.ceil(height / count)
        return (slice(start, min(start + step, height)) for start in range(0, height, step))


@dataclass
class Weights:
    tensors: Mapping[str, Lazy]
    device: torch.device
    map: Callable[..., Iterator[Any]] = map  # Over blocks: a pool's, to use every core.
    rounding: Precision = field(default_factory=Precision)
    approximations: Mapping[str, Any] = field(default_factory=dict)  # They overrule what a pass reads in its config.
    updates: Mapping[str, LowRank] = field(default_factory=dict)
    sparsely_used: list[Matrix] = field(default_factory=list)  # No probe reaches all of these.

    def first_of(self, *names: str) -> str:
        return next((name for name in names if name in self.tensors), names[0])

    def embed(self, name: str, ids: Tensor, role: Role = "tokens") -> Tensor:
        table = self._matrix(name, role=role)
        self.sparsely_used.append(table)
        return torch.cat([table.rows(slice(row, row + 1)) for row in ids.tolist()]).to(self.device)

    def place(self, name: str, positions: Tensor) -> Tensor:
        return self.embed(name, positions, "positions")

    def logits(self, x: Tensor, layer: str, bias: bool = False) -> Tensor:
        return self.linear(x, layer, bias, role="tokens")

    def linear(
        self,
        x: Tensor,
        layer: str,
        bias: bool = False,
        transposed: bool = False,
        gains: Tensor | None = None,
        role: Role = "layer",
    ) -> Tensor:
        """`gains` multiplies each output's weights, before they are rounded."""
        name = f"{layer}.weight"
        # LoRA runs unmerged, as it was trained. But what gets rounded is the merged matrix.
        apart = self.updates.get(name) if self.rounding.encoding == FLOAT32 else None
        matrix = (replace(self, updates={}) if apart else self)._matrix(name, transposed, gains, role)
        y = x.new_empty(len(x), matrix.shape[0])
        if x.is_cpu:
            parts = self.map(lambda rows: linear(x, matrix.rows(rows)), matrix.blocks())
        else:  # Only this thread drives the device: MPS crashes under two.
            parts = (linear(x, matrix.rows(rows).to(self.device)) for rows in matrix.blocks())
        for rows, part in zip(matrix.blocks(), parts, strict=True):
            y[:, rows] = part
        if apart:
            down, up = (_usable(factor.whole()).to(self.device, torch.float32) for factor in (apart.down, apart.up))
            y += x @ down.T @ up.T * apart.scale * (1 if gains is None else gains.to(self.device))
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

    def mixture(
        self, x: Tensor, activation: str, router: str, experts: Sequence[Sequence[str]], count: int, normalises: bool
    ) -> Tensor:
        """Each token through its `count` best experts, each of which is the three layers of a gated MLP."""
        self.sparsely_used += [self._matrix(f"{layer}.weight") for layers in ([router], *experts) for layer in layers]
        shares = self.linear(x, router).softmax(-1)
        shares = shares * (shares >= shares.topk(count).values[:, -1:])
        shares = shares / shares.sum(-1, keepdim=True) if normalises else shares
        y = torch.zeros_like(x)
        for layers, share in zip(experts, shares.T, strict=True):
            if (routed := share > 0).any():
                y[routed] += share[routed, None] * self.gated(x[routed], activation, *layers)
        return y

    def _matrix(self, name: str, transposed: bool = False, gains: Tensor | None = None, role: Role = "layer") -> Matrix:
        stored = self.tensors[name]
        height, width = stored.shape[::-1] if transposed else stored.shape
        encoding = self.rounding.of((height, width), role)

        def read(rows: slice) -> Tensor:
            box = rows, slice(0, width)
            block = _usable(stored.read(box[::-1])).T if transposed else _usable(stored.read(box))
            if update := self.updates.get(name):
                up, down = update.up.whole()[rows].double(), update.down.whole().double()
                block = block + (update.scale * up @ down).float()
            return encoding.rounded(block if gains is None else block * gains[rows, None]).float()

        return Matrix(name, (height, width), read)


def _usable(block: Tensor) -> Tensor:
    """OpenAI's files are misaligned, and some CPUs' matrix kernels then crash or give NaN."""
    is_ready = block.data_ptr() % 16 == 0 and block.is_contiguous()
    return block if is_ready else block.clone(memory_format=torch.contiguous_format)
