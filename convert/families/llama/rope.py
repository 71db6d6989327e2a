"""RoPE for the reference passes, stated apart from the module's."""

import math

import torch
from torch import Tensor


def plain_frequencies(base: float, head_dim: int) -> list[float]:
    return [1 / base ** (index / head_dim) for index in range(0, int(head_dim), 2)]


def llama3_frequency(frequency: float, factor: float, low: float, high: float, trained: int) -> float:
    wavelength = 2 * math.pi / frequency
    if wavelength > trained / low:
        return frequency / factor
    if wavelength < trained / high:
        return frequency
    kept = (trained / wavelength - low) / (high - low)
    return frequency * (kept + (1 - kept) / factor)


def rotated(x: Tensor, positions: Tensor, frequencies: list[float]) -> Tensor:
    """Turns each value of a head's first half with its partner in the second."""
    angles = positions[:, None, None] * torch.tensor(frequencies, dtype=torch.float64)
    cos, sin = angles.cos().float().to(x.device), angles.sin().float().to(x.device)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
