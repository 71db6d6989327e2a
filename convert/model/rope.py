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
    turns = plain * scaling[TRAINED_CONTEXT] / math.tau
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    return torch.lerp(plain / scaling["factor"], plain, ((turns - low) / (high - low)).clamp(0, 1))


def rotation(positions: Tensor, frequencies: Tensor, like: Tensor) -> Rotation:
    """A row for each position, in the dtype and on the device of `like`."""
    angles = positions[:, None] * frequencies
    cos, sin = angles.cos().to(like.dtype), angles.sin().to(like.dtype)
    return torch.cat([cos, cos], -1).to(like.device), torch.cat([-sin, sin], -1).to(like.device)


def rotate(x: Tensor, rotation: Rotation) -> Tensor:
    """Turns each value of a head's first half with its partner in the second."""
    cos, signed_sin = rotation
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), signed_sin)
