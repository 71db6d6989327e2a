"""Lazy tensors: a shape, a dtype and a way to produce any part of the values.

Building and combining them reads nothing. Reading gives a view of the source wherever one exists.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from convert.errors import ConvertError

type Shape = tuple[int, ...]
type Box = tuple[slice, ...]  # One slice a dimension, each with its start and stop filled in.

BLOCK_BYTES = 2**21


@dataclass(frozen=True, eq=False)
class Lazy:
    """A tensor whose values are produced only when a part of it is read."""

    shape: Shape
    dtype: torch.dtype
    read: Callable[[Box], Tensor]
    is_view: bool = False  # Reading it copies nothing.

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def whole(self) -> Tensor:
        return self.read(tuple(slice(0, size) for size in self.shape))

    def blocks(self) -> Iterator[Box]:
        """Yield boxes that cover the tensor in order. Each is about BLOCK_BYTES of whole rows of one matrix.

        A convolution's kernel, whose middle dimension is 1, counts as one matrix.
        """
        if math.prod(self.shape[1:-1]) > 1:
            for index in range(self.shape[0]):
                for box in item(self, index).blocks():
                    yield (slice(index, index + 1), *box)
            return
        height = self.shape[0]
        columns = [slice(0, size) for size in self.shape[1:]]
        step = max(1, BLOCK_BYTES * height // max(1, self.nbytes))
        for start in range(0, height, step):
            stop = min(start + step, height)
            yield (slice(start, stop), *columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class Packed(Lazy):
    """A quantised tensor. It stays quantised when rows are selected, so kernels can multiply by its bytes."""

    rows: Lazy  # The bytes of each row.
    encoding: Any

    def with_rows(self, rows: Lazy) -> "Packed":
        return packed(rows, self.encoding)


type Tensors = Mapping[str, Lazy]


def packed(rows: Lazy, encoding: Any) -> Packed:
    """Return the tensor that these rows of quantised bytes decode to."""
    row_bytes = rows.shape[-1]

    def read(box: Box) -> Tensor:
        encoded = rows.read((*box[:-1], slice(0, row_bytes)))
        return encoding.decode(encoded)[..., box[-1]]

    width = row_bytes // encoding.block_bytes * encoding.block
    shape = (*rows.shape[:-1], width)
    return Packed(shape, encoding.dtype, read, rows=rows, encoding=encoding)


def common_dtype(tensors: Iterable[Lazy]) -> torch.dtype:
    """Return the narrowest dtype that holds all these tensors exactly."""
    return reduce(torch.promote_types, {tensor.dtype for tensor in tensors})


def stored(tensor: Tensor) -> Lazy:
    """Return a lazy view of a torch tensor. A scalar becomes a vector of one value."""
    if tensor.ndim == 0:
        tensor = tensor[None]
    return Lazy(tuple(tensor.shape), tensor.dtype, tensor.__getitem__, is_view=True)


def all_stored(tensors: Mapping[str, Tensor]) -> dict[str, Lazy]:
    """Return lazy views of the tensors. Tied tensors, which share their memory, become the same lazy tensor."""
    keys = {}
    views = {}
    for name, tensor in tensors.items():
        address = tensor.data_ptr() or name  # Meta and empty tensors have no address, and are never tied.
        key = (address, tensor.dtype, tensor.shape, tensor.stride())
        keys[name] = key
        views[key] = stored(tensor)
    return {name: views[key] for name, key in keys.items()}


def without_values(tensors: Tensors) -> dict[str, Lazy]:
    """Return the tensors on the meta device, as if only their header had been fetched. Ties are kept."""
    blank = {
        tensor: stored(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")) for tensor in tensors.values()
    }
    return {name: blank[tensor] for name, tensor in tensors.items()}


def renamed(tensors: Mapping[str, Lazy], rename: Callable[[str], str]) -> dict[str, Lazy]:
    """Return the tensors under their new names, and refuse two that get the same name."""
    originals: dict[str, str] = {}
    for name in tensors:
        new = rename(name)
        if new in originals:
            raise ConvertError(f"{originals[new]} and {name} both stand for {new}. Remove the stale one.")
        originals[new] = name
    return {new: tensors[name] for new, name in originals.items()}


def zeros(shape: Shape, dtype: torch.dtype) -> Lazy:
    return Lazy(shape, dtype, lambda box: torch.zeros([side.stop - side.start for side in box], dtype=dtype))


def causal_mask(size: int, dtype: torch.dtype) -> Lazy:
    """Return a square matrix with ones above the diagonal, and zeros elsewhere."""
    blank = zeros((size, size), dtype)

    def read(box: Box) -> Tensor:
        diagonal = 1 + box[0].start - box[1].start
        return blank.read(box).fill_(1).triu_(diagonal)

    return Lazy(blank.shape, dtype, read)


def transposed(tensor: Lazy) -> Lazy:
    return Lazy(tensor.shape[::-1], tensor.dtype, lambda box: tensor.read(box[::-1]).t(), tensor.is_view)


def rows(tensor: Lazy, start: int, stop: int) -> Lazy:
    """Return tensor[start:stop]."""
    if isinstance(tensor, Packed):
        return tensor.with_rows(rows(tensor.rows, start, stop))

    def read(box: Box) -> Tensor:
        return tensor.read((slice(start + box[0].start, start + box[0].stop), *box[1:]))

    return Lazy((stop - start, *tensor.shape[1:]), tensor.dtype, read, tensor.is_view)


def reordered(tensor: Lazy, order: Tensor) -> Lazy:
    """Return tensor[order]."""
    if isinstance(tensor, Packed):
        return tensor.with_rows(reordered(tensor.rows, order))

    def read(box: Box) -> Tensor:
        wanted = order[box[0]]
        first = int(wanted.min())
        last = int(wanted.max())
        block = tensor.read((slice(first, last + 1), *box[1:]))
        return block[wanted - first]

    return Lazy(tensor.shape, tensor.dtype, read)


def concatenated(parts: Sequence[Lazy]) -> Lazy:
    """Concatenate the parts along their first dimension."""
    dtype = common_dtype(parts)

    def read(box: Box) -> Tensor:
        pieces = []
        first_row = 0
        for part in parts:
            start = max(box[0].start - first_row, 0)
            stop = min(box[0].stop - first_row, part.shape[0])
            if start < stop:
                pieces.append(part.read((slice(start, stop), *box[1:])).to(dtype))
            first_row += part.shape[0]
        if len(pieces) == 1:
            return pieces[0]
        return torch.cat(pieces)

    height = sum(part.shape[0] for part in parts)
    return Lazy((height, *parts[0].shape[1:]), dtype, read)


def padded(tensor: Lazy, shape: Shape) -> Lazy:
    """Pad the tensor to this shape, with zeros after its last row and its last column."""
    missing_rows = shape[0] - tensor.shape[0]
    if missing_rows > 0:
        tensor = concatenated([tensor, zeros((missing_rows, *tensor.shape[1:]), tensor.dtype)])
    if tensor.shape == shape:
        return tensor
    return transposed(padded(transposed(tensor), shape[::-1]))


def with_rows(tensor: Lazy, indices: Sequence[int], rows: Lazy) -> Lazy:
    """Return the tensor with tensor[indices] replaced by `rows`."""
    dtype = common_dtype([tensor, rows])
    positions = torch.tensor(indices, dtype=torch.long)

    def read(box: Box) -> Tensor:
        block = tensor.read(box).to(dtype, copy=True)
        if block.is_meta or rows.whole().is_meta:
            return block
        is_in_box = (positions >= box[0].start) & (positions < box[0].stop)
        replacements = rows.whole()[is_in_box][:, box[1]]
        block[positions[is_in_box] - box[0].start] = replacements.to(dtype)
        return block

    return Lazy(tensor.shape, dtype, read)


def scaled(tensor: Lazy, factor: float) -> Lazy:
    """Return tensor * factor in float32, because the product seldom fits a narrower dtype."""
    return Lazy(tensor.shape, torch.float32, lambda box: tensor.read(box).float() * factor)


def shifted(tensor: Lazy, amount: float) -> Lazy:
    """Return tensor + amount in float32."""
    return Lazy(tensor.shape, torch.float32, lambda box: tensor.read(box).float() + amount)


def mapped(tensor: Lazy, function: Callable[[Tensor], Tensor]) -> Lazy:
    """Return a function of each value, in float32. Computing in float64 gives the same result on every CPU."""
    return Lazy(tensor.shape, torch.float32, lambda box: function(tensor.read(box).double()).float())


def unsqueezed(tensor: Lazy) -> Lazy:
    """Return tensor[:, None]."""
    shape = (tensor.shape[0], 1, *tensor.shape[1:])
    return Lazy(shape, tensor.dtype, lambda box: tensor.read((box[0], *box[2:]))[:, None], tensor.is_view)


def squeezed(tensor: Lazy) -> Lazy:
    """Return tensor[:, 0]."""
    shape = (tensor.shape[0], *tensor.shape[2:])
    return Lazy(shape, tensor.dtype, lambda box: tensor.read((box[0], slice(0, 1), *box[1:]))[:, 0], tensor.is_view)


def stack(parts: Sequence[Lazy]) -> Lazy:
    """Stack the parts along a new first dimension."""
    dtype = common_dtype(parts)

    def read(box: Box) -> Tensor:
        pieces = [part.read(box[1:]).to(dtype) for part in parts[box[0]]]
        if len(pieces) == 1:
            return pieces[0][None]
        return torch.stack(pieces)

    return Lazy((len(parts), *parts[0].shape), dtype, read)


def item(tensor: Lazy, index: int) -> Lazy:
    """Return tensor[index]."""
    if isinstance(tensor, Packed):
        return tensor.with_rows(item(tensor.rows, index))

    def read(box: Box) -> Tensor:
        return tensor.read((slice(index, index + 1), *box))[0]

    return Lazy(tensor.shape[1:], tensor.dtype, read, tensor.is_view)


def copied(tensor: Lazy, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return a dense copy of the values, made a block at a time."""
    values = torch.empty(tensor.shape, dtype=dtype, device=device)
    for box in tensor.blocks():
        values[box] = tensor.read(box)
    return values


def equal(first: Lazy, second: Lazy) -> bool:
    """Return whether two tensors have the same values. Tensors known only from a header count as different."""
    if first is second:
        return True
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    for box in first.blocks():
        first_block = first.read(box)
        second_block = second.read(box)
        if first_block.is_meta or second_block.is_meta or not torch.equal(first_block, second_block):
            return False
    return True
