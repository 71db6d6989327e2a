"""One side of a comparison: a checkpoint that runs by its own tensor names and its own config, in float32."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from convert.model import forward
from convert.model.architecture import Architecture
from convert.model.attention import Attention
from convert.model.mlp import MLP
from convert.model.model import query_gains
from convert.model.parameters import Slot
from convert.model.state import Pass
from convert.model.wiring import HEAD_SLOT, Location, Wiring, stored_shapes, with_ties
from convert.tensors.lazy import Tensors
from convert.tensors.low_rank import LowRank
from convert.tensors.precision import Precision
from convert.verification.weights import Map, ReferenceWeights

MLP_VALUES_AT_ONCE = 3 * 2**19  # Tokens times the MLP's width. The allocator reuses blocks of less than 8 MiB.


@dataclass(frozen=True)
class _PiecewiseMLP(MLP):
    """An MLP that takes a long text in pieces, since its hidden values are the largest of a layer."""

    def forward(self, x: Tensor, layer: int, run: Pass, expert: int | None = None) -> Tensor:
        tokens = x.flatten(0, 1)[None]
        count = math.ceil(tokens.shape[1] * self.hidden_dim / MLP_VALUES_AT_ONCE)
        pieces = [MLP.forward(self, piece, layer, run, expert) for piece in tokens.chunk(count, dim=1)]
        return torch.cat(pieces, dim=1).view_as(x)


@dataclass(frozen=True)
class Reference:
    spec: Architecture
    weights: ReferenceWeights

    @classmethod
    def of(
        cls,
        spec: Architecture,
        wiring: Wiring,
        tensors: Tensors,
        device: torch.device,
        map: Map = map,
        updates: Mapping[str, LowRank] | None = None,
    ) -> "Reference":
        locations = with_ties(wiring.locate(spec.parameters()), tensors)
        return cls(spec, ReferenceWeights(wiring, locations, tensors, device, map, updates=updates or {}))

    def described_as(self, spec: Architecture) -> "Reference":
        """Return the same tensors under another description."""
        weights = self.weights
        return Reference.of(spec, weights.wiring, weights.tensors, weights.device, weights.map, weights.updates)

    def rounded_like(self, artifact: Architecture, rounding: Precision) -> "Reference":
        """Return this side with its weights rounded. A scale that the artifact folds into a matrix is folded first."""
        attentions = self.spec.attentions
        gains = {
            layer: gain for layer, gain in query_gains(self.spec, artifact).items() if not attentions[layer].qk_norm
        }

        def without_gain(layer: int, attention: Attention) -> Attention:
            return replace(attention, scale=attention.scale / gains.get(layer, 1))

        by_slot = {Slot("query", layer): gain for layer, gain in gains.items()}
        return Reference(
            self.spec.with_attention(without_gain), replace(self.weights, rounding=rounding, gains=by_slot)
        )

    def with_lora_merged(self) -> "Reference":
        return Reference(self.spec, replace(self.weights, merges_lora=True))

    def misfit(self) -> str | None:
        """Return a tensor that the wiring expects and that is missing or has another shape."""
        tensors = self.weights.tensors
        for name, shape in stored_shapes(self.weights.locations).items():
            if name not in tensors or tensors[name].shape != shape:
                return name
        return None

    def states(self, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        """Yield the embeddings, each layer's output, then the logits: a row for each token, on the CPU."""
        run = Pass(self.weights, self.spec.norm, positions)
        for x in self._residuals(ids[None], run):
            yield x[0].cpu()
        yield forward.head(self.spec, run.normalise(x, "final_norm"), self.weights)[0].cpu()

    def logits(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Return the logits after each token, on the CPU."""
        return _last(self.states(ids, positions))

    def head_inputs(self, ids: Tensor, positions: Tensor, scored: Tensor) -> Tensor:
        """Return the final norm's output for some tokens of a batch.

        `ids` is shaped (batch, token), and `scored` indexes it as if it were flat.
        """
        run = Pass(self.weights, self.spec.norm, positions)
        x = _last(self._residuals(ids, run))
        return run.normalise(x.flatten(0, 1)[scored.to(x.device)], "final_norm")

    @property
    def n_logits(self) -> int:
        return self.weights.locations[HEAD_SLOT].rows.stop

    def some_logits(self, head_inputs: Tensor, outputs: slice) -> Tensor:
        """Return the logits of these outputs of the head, on the CPU.

        The pool's workers call this, so it runs in the calling thread and hands nothing to the pool.
        """
        part = replace(self.weights.locations[HEAD_SLOT], rows=outputs)
        weights = replace(self.weights, locations={HEAD_SLOT: part}, map=map)
        return forward.head(self.spec, head_inputs, weights).cpu()

    def sparsely_used(self) -> Iterator[Location]:
        """Yield the embeddings, routers and experts, whose every row no probe reaches."""
        for slot, location in self.weights.locations.items():
            if location.parameter.kind == "embedding" or slot.role == "router" or slot.expert is not None:
                yield location

    def _residuals(self, ids: Tensor, run: Pass) -> Iterator[Tensor]:
        x = forward.embed(self.spec, ids, run)
        yield x
        for number, layer in enumerate(self.spec.layers):
            if isinstance(layer.mlp, MLP):
                layer = replace(layer, mlp=_PiecewiseMLP(**vars(layer.mlp)))
            x = forward.run_layer(layer, number, x, run)
            yield x


def _last(tensors: Iterator[Tensor]) -> Tensor:
    """Return the last tensor, without keeping the others."""
    return deque(tensors, maxlen=1).pop()
