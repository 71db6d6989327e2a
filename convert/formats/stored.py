"""What a weights file holds, and the memory map that its tensors are views of."""

import math
import mmap
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from convert.files.disk import Json
from convert.tensors.lazy import Lazy, Shape
from convert.tensors.low_rank import LowRank

MAP_NORESERVE = 0x4000  # Python names it only from 3.13 on.


@dataclass(frozen=True)
class Stored:
    tensors: dict[str, Lazy]
    config: Json = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    updates: dict[str, LowRank] = field(default_factory=dict)  # LoRA's, by the name of the weight that each is for.


def mapped(path: Path) -> mmap.mmap:
    """Copy-on-write, since torch has no read-only tensors. Linux would reserve memory for all of it, unless told."""
    with path.open("rb") as file:
        if sys.platform == "linux":
            return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def view(memory: mmap.mmap, offset: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    count = math.prod(shape)
    values = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset) if count else torch.empty(0, dtype=dtype)
    return values.view(shape)
