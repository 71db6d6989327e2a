"""The reference pass: any model, by its wiring and its own config, as the program that loads it computes it."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.files.disk import Json
from convert.layouts.layout import Layout
from convert.layouts.wiring import Wiring
from convert.model import rope
from convert.model.architecture import ACTIVATIONS
from convert.tensors.precision import Precision
from convert.verification.configs import Attention, Hyperparameters, hyperparameters
from convert.verification.weights import ALL, Matrix, Weights


@dataclass(frozen=True)
class Reference:
    wiring: Wiring
    config: Hyperparameters
    weights: Weights

    @classmethod
    def of(cls, layout: Layout, config: Json, weights: Weights) -> "Reference":
        if layout.wiring.stacks_experts:
            weights = weights.unstacked()
        return cls(layout.wiring, hyperparameters(layout, config), weights)

    def configured(self, **changes: object) -> "Reference":
        return replace(self, config=replace(self.config, **changes))  # type: ignore[arg-type]

    def unrounded(self) -> "Reference":
        return replace(self, weights=replace(self.weights, rounding=Precision()))

    def states(self, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        """The embeddings, each layer's output, then the logits: a row for each token, on the CPU."""
        for x in self._residuals(ids, positions):
            yield x.cpu()
        yield self._head(x)

    def logits(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self._head(self._last_residual(ids, positions))

    def logits_in_parts(self, ids: Tensor, positions: Tensor, width: int) -> Iterator[Tensor]:
        """For every token, so many of the head's outputs at a time."""
        x, count = self._last_residual(ids, positions), self.weights.matrix(self._head_layer()).shape[0]
        return (self._head(x, slice(start, start + width)) for start in range(0, count, width))

    def _last_residual(self, ids: Tensor, positions: Tensor) -> Tensor:
        return deque(self._residuals(ids, positions), maxlen=1)[0]

    def _residuals(self, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        wiring, weights = self.wiring, self.weights
        x = weights.rows(self._embedding(), ids)
        if wiring.scales_embedding:
            x = x * math.sqrt(x.shape[-1])
        if wiring.positions:
            x = x + weights.rows(weights.matrix(wiring.positions, role="positions"), positions)
        yield x
        for layer, attention in enumerate(self.config.layers):
            block = f"{wiring.blocks}.{layer}."
            change = self._attend(self._norm(x, block + wiring.attention_norm), block, attention, positions)
            x = x + (self._norm(change, block + wiring.output_norms[0]) if wiring.output_norms else change)
            change = self._feed_forward(self._norm(x, block + wiring.mlp_norm), block)
            x = x + (self._norm(change, block + wiring.output_norms[1]) if wiring.output_norms else change)
            yield x

    def _head(self, x: Tensor, outputs: slice = ALL) -> Tensor:
        x = self._norm(x, self.wiring.final_norm)
        return self.weights.linear(x, self._head_layer(), self.config.uses_head_bias, outputs=outputs).cpu()

    def _head_layer(self) -> str:
        return self.weights.first_of(self.wiring.head, self.wiring.embedding)

    def sparsely_used(self) -> Iterator[Matrix]:
        """No probe reaches every row of these."""
        wiring = self.wiring
        yield self._embedding()
        if wiring.positions:
            yield self.weights.matrix(wiring.positions, role="positions")
        for layer in range(len(self.config.layers) if wiring.router else 0):
            block = f"{wiring.blocks}.{layer}."
            yield self.weights.matrix(f"{block}{wiring.router}", role="router")
            for expert in range(int(self.config.n_experts)):
                yield from map(self.weights.matrix, self._mlp_layers(block, expert))

    def _embedding(self) -> Matrix:
        return self.weights.matrix(self.weights.first_of(self.wiring.embedding, self.wiring.head))

    def _norm(self, x: Tensor, layer: str) -> Tensor:
        scale, shift = self.weights.vector(f"{layer}.{self.wiring.norm_scale}"), f"{layer}.{self.wiring.norm_shift}"
        if not self.wiring.norm_shift:
            return F.rms_norm(x, x.shape[-1:], scale + self.wiring.norm_offset, self.config.epsilon)
        shifts = self.weights.vector(shift) if shift in self.weights.tensors else None
        return F.layer_norm(x, x.shape[-1:], scale, shifts, self.config.epsilon)

    def _linear(self, x: Tensor, layer: str, is_qkv: bool = False, gains: Tensor | None = None) -> Tensor:
        has_bias = self.wiring.biases == "all" or (is_qkv and self.wiring.biases == "qkv")
        return self.weights.linear(x, layer, has_bias, self.wiring.is_transposed, gains)

    def _attend(self, x: Tensor, block: str, attention: Attention, positions: Tensor) -> Tensor:
        wiring, n_heads, n_kv_heads = self.wiring, int(self.config.n_heads), int(self.config.n_kv_heads)
        gains = None
        if attention.query_gain != 1:  # Only GPT-2 has one, and its three matrices are fused.
            gains = torch.tensor([attention.query_gain, 1, 1]).repeat_interleave(x.shape[-1])
        qkv = torch.cat([self._linear(x, block + name, True, gains) for name in wiring.qkv], -1)
        by_head = qkv.unflatten(-1, (n_heads + 2 * n_kv_heads, -1)).transpose(0, 1)
        query, keys, values = by_head.split([n_heads, n_kv_heads, n_kv_heads])
        if wiring.qk_norms:
            query, keys = self._norm(query, block + wiring.qk_norms[0]), self._norm(keys, block + wiring.qk_norms[1])
        if attention.frequencies is not None:
            rotation = rope.rotation(positions, attention.frequencies, attention.rope_gain, like=x)
            query, keys = (rope.rotate(self._in_halves(part), rotation) for part in (query, keys))
        keys, values = (part.repeat_interleave(n_heads // n_kv_heads, dim=0) for part in (keys, values))
        scores = query @ keys.mT / math.sqrt(attention.query_scalar or query.shape[-1])
        is_hidden = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
        if attention.window:
            is_hidden |= positions[:, None] - positions >= attention.window
        mixed = scores.masked_fill(is_hidden.to(x.device), -math.inf).softmax(-1) @ values
        return self._linear(mixed.transpose(0, 1).flatten(1), block + wiring.attention_output)

    def _in_halves(self, x: Tensor) -> Tensor:
        return x if self.wiring.rope_pairs == "halves" else torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1)

    def _feed_forward(self, x: Tensor, block: str) -> Tensor:
        if not self.wiring.router:
            return self._mlp(x, block)
        shares = self.weights.linear(x, block + self.wiring.router, has_bias=False, role="router").softmax(-1)
        shares = shares * (shares >= shares.topk(int(self.config.experts_per_token)).values[:, -1:])
        if self.config.normalises_experts:
            shares = shares / shares.sum(-1, keepdim=True)
        y = torch.zeros_like(x)
        for expert, share in zip(range(int(self.config.n_experts)), shares.T, strict=True):
            if (routed := share > 0).any():
                y[routed] += share[routed, None] * self._mlp(x[routed], block, expert)
        return y

    def _mlp(self, x: Tensor, block: str, expert: int = 0) -> Tensor:
        *gate, up, down = self._mlp_layers(block, expert)
        activate, hidden = ACTIVATIONS[self.config.activation], self._linear(x, up)
        return self._linear(activate(self._linear(x, gate[0])) * hidden if gate else activate(hidden), down)

    def _mlp_layers(self, block: str, expert: int) -> list[str]:
        names = (self.wiring.gate, self.wiring.up, self.wiring.down)
        suffix = ".{expert}" if self.wiring.stacks_experts else ""
        return [block + (name + suffix).format(expert=expert) for name in names if name]
