"""Values: transpose, split, tie and cast. Lazy tensors in, lazy tensors out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.mapping.operations import OPERATIONS
from convert.mapping.table import Table
from convert.stages.remap import Move
from convert.tensors import lazy
from convert.tensors.lazy import Box, Lazy

Quantities = Callable[[int], Mapping[str, float]]


@dataclass(frozen=True)
class Step:
    """A move, made."""

    inputs: dict[str, Lazy]
    outputs: dict[str, Lazy]
    ops: list[str]
    layer: int


def transform(tensors: Mapping[str, Lazy], moves: Iterable[Move], quantities: Quantities) -> list[Step]:
    return [_apply(move, {name: tensors[name] for name in move.inputs}, quantities(move.layer)) for move in moves]


def outputs(steps: Iterable[Step]) -> dict[str, Lazy]:
    return {name: tensor for step in steps for name, tensor in step.outputs.items()}


def _apply(move: Move, inputs: dict[str, Lazy], quantities: Mapping[str, float]) -> Step:
    values, applied = list(inputs.values()), []
    try:
        for op in reversed(move.ops) if move.backward else move.ops:
            name, _, quantity = op.partition(" ")
            operation = OPERATIONS[name]
            number = quantities[quantity] if quantity else max(len(move.inputs), len(move.outputs))
            if number != operation.idle_at:
                function = operation.backward if move.backward else operation.forward
                values = function(values, number)
                applied.append(function.__name__)
        return Step(inputs, dict(zip(move.outputs, values, strict=True)), applied, move.layer)
    except (KeyError, ValueError) as error:
        raise ConvertError(
            f"The table's rule for {move.inputs[0]} cannot be applied: its ops {list(move.ops)} name something "
            f"unknown, or do not give {len(move.outputs)} tensor(s). See docs/table.md."
        ) from error


def tie(tensors: dict[str, Lazy], table: Table, may_be_absent: bool) -> dict[str, Lazy]:
    """The head and the embedding become one tensor if they are equal, or if only one was saved."""
    pair = [tensors[name] for name in (table.embedding, table.head) if name in tensors]
    if (len(pair) == 1 and may_be_absent) or (len(pair) == 2 and lazy.equal(*pair)):
        return tensors | {table.embedding: pair[0], table.head: pair[0]}
    return tensors


def cast(tensors: Mapping[str, Lazy], dtype: torch.dtype, origins: Mapping[str, str]) -> dict[str, Lazy]:
    """Reading the result refuses NaN and infinity. Tensors that were one stay one."""
    names = {tensor: origins.get(name, name) for name, tensor in reversed(list(tensors.items()))}
    casts = {tensor: _checked_cast(tensor, dtype, name) for tensor, name in names.items()}
    return {name: casts[tensor] for name, tensor in tensors.items()}


def _checked_cast(tensor: Lazy, dtype: torch.dtype, name: str) -> Lazy:
    def read(box: Box) -> Tensor:
        before = tensor.read(box)
        if _is_finite(after := before.to(dtype)):
            return after
        if not _is_finite(before):
            raise ConvertError(f"{name} holds NaN or infinity. The checkpoint is damaged; use an earlier one.")
        raise ConvertError(
            f"{name} holds {before.abs().max():g}, which overflows {dtype_name(dtype)}. Choose a dtype of wider range."
        )

    return Lazy(tensor.shape, dtype, read)


def _is_finite(block: Tensor) -> bool:
    # A sum is many times faster, and is finite only if every term is; but it can overflow by itself.
    return bool(block.sum().isfinite() or block.isfinite().all())


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
