"""What our native models share: the decoder's outline, its layers without initialisation, the KV cache."""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = False) -> None:
        super().__init__(inputs, outputs, bias, device="meta")

    def reset_parameters(self) -> None:
        if not self.weight.is_meta:
            super().reset_parameters()


def blank(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape, device="meta"))


def embedding(count: int, width: int) -> nn.Embedding:
    return nn.Embedding(count, width, _weight=blank(count, width))


class KVCache:
    """One layer's keys and values for up to `capacity` tokens."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.length = capacity, 0

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        batch, heads, count, width = keys.shape
        if self.length == 0:
            self._keys, self._values = (keys.new_empty(batch, heads, self.capacity, width) for _ in range(2))
        start, self.length = self.length, self.length + count
        self._keys[:, :, start : self.length] = keys
        self._values[:, :, start : self.length] = values
        return self._keys[:, :, : self.length], self._values[:, :, : self.length]


def heads(x: Tensor, head_dim: int) -> Tensor:
    return x.view(*x.shape[:2], -1, head_dim).transpose(1, 2)


def attend(query: Tensor, keys: Tensor, values: Tensor, cache: KVCache | None, dropout: float = 0) -> Tensor:
    """Fused causal attention over (batch, head, token, width), with the heads merged again."""
    if cache is not None:
        keys, values = cache.extend(keys, values)
    new, seen = query.shape[2], keys.shape[2]
    visible = query.new_ones(new, seen, dtype=torch.bool).tril(seen - new) if 1 < new < seen else None
    mixed = F.scaled_dot_product_attention(
        query, keys, values, visible, dropout, new == seen, enable_gqa=keys.shape[1] != query.shape[1]
    )
    return mixed.transpose(1, 2).flatten(2)


class Decoder(nn.Module):
    """Token ids (batch, token) to logits (batch, token, vocabulary). It has no storage until `adopt`."""

    trf_blocks: nn.ModuleList
    final_norm: nn.Module
    out_head: nn.Module

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.config = dict(config)
        self.tok_emb = embedding(config["vocab_size"], config["emb_dim"])

    def embed(self, ids: Tensor, positions: Tensor) -> tuple[Tensor, Any]:
        """The first hidden state, and what every block needs to know of the positions."""
        raise NotImplementedError

    def forward(self, ids: Tensor, cache: list[KVCache] | None = None, last: int | None = None) -> Tensor:
        """With `last`, only that many of the final tokens get logits."""
        start = cache[0].length if cache else 0
        x, placement = self.embed(ids, torch.arange(start, start + ids.shape[1], device="cpu"))
        for layer, block in enumerate(self.trf_blocks):
            x = block(x, placement, cache[layer] if cache else None)
        return self.out_head(self.final_norm(x[:, -last:] if last else x))

    def new_cache(self, capacity: int) -> list[KVCache]:
        return [KVCache(capacity) for _ in self.trf_blocks]

    def adopt(self, tensors: Mapping[str, Tensor]) -> "Decoder":
        """Take these tensors as they are, without a copy. One given under two names stays one parameter."""
        parameters, names = {}, dict(self.named_parameters())
        for name, tensor in tensors.items():
            if id(tensor) not in parameters:
                parameters[id(tensor)] = nn.Parameter(tensor) if name in names else nn.Buffer(tensor)
            owner, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(owner), attribute, parameters[id(tensor)])
        return self.eval()
