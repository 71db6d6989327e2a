"""The operations that a table may name, each beside its inverse.

An operation takes a list of lazy tensors and one argument, and gives a list of lazy tensors. The argument is the
quantity that the rule names, or else the heights that the rule's tensors have in the book's layout.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch

from convert.tensors import lazy
from convert.tensors.lazy import Lazy

type Function = Callable[[list[Lazy], Any], list[Lazy]]


def transpose(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.transposed(tensor) for tensor in tensors]


def split(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    """Cut the rows into parts of these heights. A misshapen tensor is cut in proportion, for validation to report."""
    (whole,) = tensors
    edges = [whole.shape[0] * edge // sum(heights) for edge in accumulate(heights, initial=0)]
    return [lazy.rows(whole, start, stop) for start, stop in pairwise(edges)]


def join(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.concatenated(tensors)]


def scale_first(tensors: list[Lazy], factor: float) -> list[Lazy]:
    return [lazy.scaled(tensors[0], factor), *tensors[1:]]


def unscale_first(tensors: list[Lazy], factor: float) -> list[Lazy]:
    return scale_first(tensors, 1 / factor)


def unstack(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    (whole,) = tensors
    count = len(heights)
    if len(whole.shape) < 2 or whole.shape[0] != count:
        return [lazy.zeros((0,), whole.dtype)] * count  # It is misshapen, which validation reports.
    return [lazy.item(whole, index) for index in range(count)]


def stack(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.stack(tensors)]


def subtract_one(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.shifted(tensor, -1) for tensor in tensors]


def add_one(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.shifted(tensor, 1) for tensor in tensors]


def unpair(tensors: list[Lazy], head_dim: float) -> list[Lazy]:
    """Reorder each head's rows from a1 b1 a2 b2 to a1 a2 b1 b2."""
    return [_reordered_heads(tensor, int(head_dim) // 2, 2) for tensor in tensors]


def pair(tensors: list[Lazy], head_dim: float) -> list[Lazy]:
    return [_reordered_heads(tensor, 2, int(head_dim) // 2) for tensor in tensors]


def _reordered_heads(tensor: Lazy, groups: int, group_size: int) -> Lazy:
    if tensor.shape[0] % (groups * group_size):
        return tensor  # It is misshapen, which validation reports.
    rows = torch.arange(tensor.shape[0]).view(-1, groups, group_size)
    return lazy.reordered(tensor, rows.mT.flatten())


class TiledHeads(NamedTuple):
    """Heads that fill a tensor's last rows. Tiled, their groups take turns; untiled, each group lies together."""

    groups: int
    group_size: int
    height: int  # Of one head.


def untile(tensors: list[Lazy], heads: TiledHeads) -> list[Lazy]:
    """Reorder the heads from a1 b1 c1 a2 b2 c2 to a1 a2 b1 b2 c1 c2."""
    return [_transposed_heads(tensor, heads.group_size, heads.groups, heads.height) for tensor in tensors]


def tile(tensors: list[Lazy], heads: TiledHeads) -> list[Lazy]:
    return [_transposed_heads(tensor, heads.groups, heads.group_size, heads.height) for tensor in tensors]


def _transposed_heads(tensor: Lazy, outer: int, inner: int, height: int) -> Lazy:
    """Take the last rows for a grid of outer by inner heads, and transpose that grid."""
    first = tensor.shape[0] - outer * inner * height
    if first < 0:
        return tensor  # It is misshapen, which validation reports.
    rows = torch.arange(tensor.shape[0])
    heads = rows[first:].view(outer, inner, height).transpose(0, 1)
    return lazy.reordered(tensor, torch.cat([rows[:first], heads.flatten()]))


def unsqueeze(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.unsqueezed(tensor) for tensor in tensors]


def squeeze(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.squeezed(tensor) for tensor in tensors]


def log_of_negated(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.mapped(tensor, lambda values: (-values).log()) for tensor in tensors]


def negated_exp(tensors: list[Lazy], heights: Sequence[int]) -> list[Lazy]:
    return [lazy.mapped(tensor, lambda values: -values.exp()) for tensor in tensors]


class Operation(NamedTuple):
    forward: Function
    backward: Function
    takes_quantity: bool = False
    idle_at: float | None = None  # The quantity for which it changes nothing.


OPERATIONS = {
    "transpose": Operation(transpose, transpose),
    "split": Operation(split, join),
    "unstack": Operation(unstack, stack),
    "subtract_one": Operation(subtract_one, add_one),
    "unpair": Operation(unpair, pair, takes_quantity=True),
    "unsqueeze": Operation(unsqueeze, squeeze),
    "log_of_negated": Operation(log_of_negated, negated_exp),
    "untile": Operation(untile, tile, takes_quantity=True),
    "scale_first": Operation(scale_first, unscale_first, takes_quantity=True, idle_at=1),
}
