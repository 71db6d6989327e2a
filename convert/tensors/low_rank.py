"""LoRA's and DoRA's updates."""

import threading
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.tensors import lazy
from convert.tensors.lazy import Box, Lazy


@dataclass(frozen=True)
class LowRank:
    """scale * up @ down is added to a matrix of outputs by inputs, or to an embedding of tokens by width."""

    up: Lazy
    down: Lazy
    scale: float
    gains: Lazy | None = None  # DoRA then multiplies by these: one column of them, or one row.


def factors(saved: lazy.Tensors, *names: str, dimensions: int = 2) -> list[Lazy]:
    for name in names:
        if name not in saved or len(saved[name].shape) != dimensions or not saved[name].dtype.is_floating_point:
            raise ConvertError(
                f"The LoRA factor {name} is missing, or no floating-point matrix. Save the whole adapter."
            )
    return [saved[name] for name in names]


def merged(weight: Lazy, update: LowRank, transposed: bool) -> Lazy:
    """In float32. The small product is summed in float64, so that its bits do not depend on the block or the CPU."""

    def read(box: Box) -> Tensor:
        rows, columns = box[::-1] if transposed else box
        up, down = update.up.whole()[rows].double() * update.scale, update.down.whole()[:, columns].double()
        block = weight.read(box)
        if block.is_meta or up.is_meta:
            return block.to("meta", torch.float32)
        values = (down.T @ up.T if transposed else up @ down).float().add_(block)
        if update.gains is None:
            return values
        gains = update.gains.whole().expand(update.up.shape[0], update.down.shape[1])[rows, columns]
        return values.mul_(gains.T if transposed else gains)

    return Lazy(weight.shape, torch.float32, read)


def with_magnitudes(weight: Lazy, update: LowRank, transposed: bool, magnitudes: Lazy, of_rows: bool) -> LowRank:
    """DoRA gives each row of the merged matrix, or each column, the length that it has learnt."""
    matrix, lock = merged(weight, update, transposed), threading.Lock()
    shape, axis = (-1, 1) if of_rows else (1, -1), int(of_rows != transposed)

    @cache
    def gains() -> Tensor:
        squares = (matrix.read(box).double().square_().sum(axis) for box in matrix.blocks())
        lengths = (torch.cat(list(squares)) if axis else sum(squares, torch.tensor(0.0))).sqrt()
        return (magnitudes.whole() / lengths).float().view(shape)

    def read(box: Box) -> Tensor:
        with lock:
            return gains()[box]

    return replace(
        update, gains=Lazy((*magnitudes.shape, 1) if of_rows else (1, *magnitudes.shape), torch.float32, read)
    )
