"""Names: which of a table's rules apply to which tensors."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from convert.families.layout import Layout
from convert.files.jsonfile import Json
from convert.mapping.table import Rule, Table, filled, indices_in, load_table
from convert.tensors.lazy import Lazy, Shape


@dataclass(frozen=True)
class Leg:
    """Half of a conversion: from a layout's names to the book's or, backward, from the book's to a layout's."""

    layout: Layout
    config: Json
    expected: Mapping[str, Shape]
    backward: bool = False
    buffers: Mapping[str, Lazy] = field(default_factory=dict)

    @cached_property
    def table(self) -> Table:
        return load_table(self.layout.table, self.layout.quantities)

    def sides(self, rule: Rule) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The rule's inputs and outputs."""
        if not self.backward:
            return rule.stored, rule.native
        body = "" if rule.native[0].startswith("out_head.") else self.table.body
        return rule.native, tuple(body + name for name in rule.stored)


@dataclass(frozen=True)
class Move:
    """One rule, applied at one place."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[str, ...] = ()
    layer: int = 0


@dataclass(frozen=True)
class Routing:
    moves: list[Move]
    ignored: list[str]
    unused: list[str]


def remap(names: Collection[str], leg: Leg) -> Routing:
    moves = sorted(_moves(names, leg), key=lambda move: move.layer)
    used = {name for move in moves for name in move.inputs}
    others = [name for name in names if name not in used]
    ignored = {name: None for name in others for pattern in leg.table.ignore if indices_in(name, pattern) is not None}
    others = [name for name in others if name not in ignored]
    if leg.table.keeps_other_names:
        return Routing([*moves, *(Move((name,), (name,)) for name in others)], list(ignored), unused=[])
    return Routing(moves, list(ignored), unused=others)


def source_of(name: str, leg: Leg) -> str | None:
    """The input that would give this output."""
    for inputs, outputs in map(leg.sides, leg.table.rules):
        for pattern in outputs:
            if (indices := indices_in(name, pattern)) is not None:
                return filled(inputs, indices)[0]
    return name if leg.table.keeps_other_names else None


def _moves(names: Collection[str], leg: Leg) -> Iterator[Move]:
    for rule in leg.table.rules:
        inputs, outputs = leg.sides(rule)
        for name in names:
            indices = indices_in(name, inputs[0])
            if indices is not None and all(other in names for other in filled(inputs, indices)):
                yield Move(filled(inputs, indices), filled(outputs, indices), rule.ops, int(indices.get("layer", 0)))
