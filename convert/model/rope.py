"""Rotary position embeddings."""

import math

import torch
from torch import Tensor

from convert.files.disk import Json

TRAINED_CONTEXT = "original_max_position_embeddings"
Rotation = tuple[Tensor, Tensor]


def frequencies(head_dim: int, base: float, scaling: Json | None = None) -> Tensor:
    """In float64: far into the context, float32 angles are too coarse to verify."""
    plain = base ** (-torch.arange(0, head_dim, 2, dtype=torch.float64) / head_dim)
    if not scaling:
        return plain
    if scaling["rope_type"] == "divisors":  # Llama 3's scaling, as a GGUF file has it.
        return plain / torch.tensor(scaling["divisors"], dtype=torch.float64)
    if scaling["rope_type"] == "linear":
        return plain / scaling["factor"]
    if scaling["rope_type"] == "yarn":
        return torch.lerp(plain, plain / scaling["factor"], _yarn_ramp(head_dim, base, scaling))
    turns = plain * scaling[TRAINED_CONTEXT] / math.tau
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return torch.lerp(plain / scaling["factor"], plain, ((turns - low) / (high - low)).clamp(0, 1))


def _yarn_ramp(head_dim: int, base: float, scaling: Json) -> Tensor:
    """From 0 for the pairs that turn often within the trained context, to 1 for those that seldom do."""

    def pair_with(turns: float) -> float:
        return head_dim / 2 * math.log(scaling[TRAINED_CONTEXT] / (turns * math.tau), base)

    first, last = pair_with(scaling.get("beta_fast") or 32), pair_with(scaling.get("beta_slow") or 1)
    if scaling.get("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, head_dim - 1)
    return ((torch.arange(head_dim // 2, dtype=torch.float64) - first) / (last - first or 0.001)).clamp(0, 1)


def yarn_gain(factor: float, strength: float = 1) -> float:
    return 1 + 0.1 * strength * math.log(max(factor, 1))


def rotation(positions: Tensor, frequencies: Tensor, gain: float, like: Tensor) -> Rotation:
    """A row for each position, in the dtype and on the device of `like`."""
    angles = positions[:, None] * frequencies
    cos, sin = (gain * angles.cos()).to(like.dtype), (gain * angles.sin()).to(like.dtype)
    return torch.cat([cos, cos], -1).to(like.device), torch.cat([-sin, sin], -1).to(like.device)


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Turns each value of a head's first half with its partner in the second."""
    cos, signed_sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin)
