"""Attention written out for the reference passes, over (token, head, width)."""

import math

import torch
from torch import Tensor


def heads_of(x: Tensor, count: int) -> Tensor:
    return x.unflatten(-1, (int(count), -1))


def attention(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal, with the heads merged again. Several query heads may share a key head."""
    keys, values = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (keys, values))
    scores = torch.einsum("qhw,khw->hqk", query, keys) / math.sqrt(query.shape[-1])
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return torch.einsum("hqk,khw->qhw", scores.masked_fill(future, -math.inf).softmax(-1), values).flatten(1)


def fused_attention(qkv: Tensor, head_count: int) -> Tensor:
    return attention(*(heads_of(part, head_count) for part in qkv.chunk(3, dim=-1)))
