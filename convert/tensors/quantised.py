"""GGUF's quantised encodings. The arithmetic is the gguf package's."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gguf import quants
from torch import Tensor

from convert.tensors.encodings import Encoding, dense, is_finite
from convert.tensors.lazy import Shape

BLOCKS_AT_ONCE = 8192  # Few enough for NumPy's intermediate arrays to stay in the cache.


@dataclass(frozen=True)
class Quantised(Encoding):
    codec: Any = None

    def size(self, shape: Shape) -> int:
        return math.prod(shape) // self.block * self.codec.type_size

    def encode(self, block: Tensor) -> Tensor:
        with np.errstate(all="ignore"):  # NaN and overflow are refused by name afterwards.
            return _by_blocks(self.codec.quantize_blocks, dense(block).float(), self.block)

    def decode(self, encoded: Tensor) -> Tensor:
        return _by_blocks(self.codec.dequantize_blocks, encoded, self.codec.type_size)

    def is_finite(self, encoded: Tensor) -> bool:
        """Each block is small integers after a float16 scale."""
        return is_finite(encoded.view(-1, self.codec.type_size)[:, :2].view(torch.float16))


def quantised(name: str) -> Quantised:
    codec = getattr(quants, name.upper())
    return Quantised(name, torch.float32, codec.block_size, codec)


def _by_blocks(function: Callable[[Any], Any], rows: Tensor, block: int) -> Tensor:
    parts = [function(part.numpy()) for part in rows.reshape(-1, block).split(BLOCKS_AT_ONCE)]
    return torch.from_numpy(np.concatenate(parts) if len(parts) > 1 else parts[0]).view(*rows.shape[:-1], -1)
