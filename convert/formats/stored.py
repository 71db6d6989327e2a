"""What a weights file holds, and the memory map that its tensors are views of."""

import math
import mmap
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from convert.files.disk import Json
from convert.tensors.lazy import BLOCK_BYTES, Box, Lazy, Shape, all_stored
from convert.tensors.low_rank import LowRank

MAP_NORESERVE = 0x4000  # Python 3.12, on which the CUDA tests may run, has no name for it.
SMALL_BYTES = 4 * BLOCK_BYTES


@dataclass(frozen=True, eq=False)
class TowerTensor(Lazy):
    """A tensor with any number of dimensions, even none. A small one is a single block."""

    def blocks(self) -> Iterator[Box]:
        if self.nbytes <= SMALL_BYTES:
            yield tuple(slice(0, size) for size in self.shape)
        else:
            yield from super().blocks()


def tower_tensor(tensor: Lazy, is_scalar: bool = False) -> Lazy:
    """Return the tensor in the shape in which it was saved. Every reader gives a scalar as a vector of one value."""
    if is_scalar and tensor.shape == (1,):
        return TowerTensor((), tensor.dtype, lambda _: tensor.whole()[0], tensor.is_view)
    return TowerTensor(tensor.shape, tensor.dtype, tensor.read, tensor.is_view)


@dataclass(frozen=True)
class Wrapping:
    """What a multimodal checkpoint holds around its language model."""

    config: Json  # The outer config. It is empty if the weights came without one.
    body: str  # What precedes the saved names of the language model's tensors, except its head's.
    towers: dict[str, Lazy]  # Under their saved names.

    def saved_name(self, name: str) -> str:
        """Return the wrapper's name for a tensor of the plain language model."""
        if name.startswith("model."):
            return self.body + name.removeprefix("model.")
        if self.body.startswith("language_model."):  # The older naming, which has the head in there too.
            return f"language_model.{name}"
        return name


@dataclass(frozen=True)
class Stored:
    """The content of a checkpoint's weights files."""

    tensors: dict[str, Lazy]
    config: Json = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    updates: dict[str, LowRank] = field(default_factory=dict)  # LoRA updates, by the name of their weight.
    scalars: frozenset[Lazy] = frozenset()  # The tensors that were saved without dimensions.
    wrapping: Wrapping | None = None

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> "Stored":
        """Return lazy views of a file's tensors."""
        views = all_stored(tensors)
        return cls(views, scalars=frozenset(views[name] for name, tensor in tensors.items() if tensor.ndim == 0))


def mapped(path: Path) -> mmap.mmap:
    """Map a file copy-on-write, because torch has no read-only tensors."""
    with path.open("rb") as file:
        if sys.platform == "linux":  # Without MAP_NORESERVE, Linux reserves memory for the whole file.
            return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def view(memory: mmap.mmap, offset: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    """Return the tensor at this offset of a mapped file, without copying it."""
    count = math.prod(shape)
    if count == 0:  # torch.frombuffer refuses an empty tensor.
        return torch.empty(0, dtype=dtype).view(shape)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=offset).view(shape)
