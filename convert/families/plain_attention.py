"""Attention written out for the reference passes, so that they share no kernel for it with our models."""

import math

import torch
from torch import Tensor


def plain_attention(query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal attention from (token, head, width) to (token, head * width)."""
    scores = torch.einsum("qhw,khw->hqk", query, keys) / math.sqrt(query.shape[-1])
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return torch.einsum("hqk,khw->qhw", scores.masked_fill(future, -math.inf).softmax(-1), values).flatten(1)
