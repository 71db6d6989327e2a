"""Names: which of the table's rules apply to which tensors."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from convert.mapping.table import Rule, Table, in_layer


@dataclass(frozen=True)
class Move:
    """One rule, in one layer, in one direction."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[str, ...]
    layer: int
    backward: bool


@dataclass(frozen=True)
class Routing:
    moves: list[Move]
    unmet: list[Move]  # Their inputs are absent.
    unused: list[str]


def remap_to_native(names: Collection[str], table: Table, n_layers: int, from_hf: bool) -> Routing:
    unchanged = [Rule(name, (name,), ()) for rule in table.rules for name in rule.native]
    usual = _moves(table.rules if from_hf else unchanged, n_layers, backward=False)
    variants = _moves(table.variants, n_layers, backward=False)
    patterns = [*table.ignore, *([table.mask] if table.mask else [])]
    ignored = {in_layer(pattern, layer) for pattern in patterns for layer in range(n_layers)}
    return _route([name for name in names if name not in ignored], usual, variants)


def remap_to_hf(names: Collection[str], table: Table, n_layers: int) -> Routing:
    return _route(names, _moves(table.rules, n_layers, backward=True), [])


def _moves(rules: Iterable[Rule], n_layers: int, backward: bool) -> list[Move]:
    moves = []
    for rule in rules:
        for layer in range(n_layers if "{layer}" in rule.source else 1):
            source, native = (in_layer(rule.source, layer),), tuple(in_layer(n, layer) for n in rule.native)
            inputs, outputs = (native, source) if backward else (source, native)
            moves.append(Move(inputs, outputs, rule.ops, layer, backward))
    return moves


def _route(names: Collection[str], usual: list[Move], variants: list[Move]) -> Routing:
    present = set(names)
    moves = [move for move in usual + variants if present.issuperset(move.inputs)]
    unmet = [move for move in usual if not present.issuperset(move.inputs)]
    used = {name for move in moves for name in move.inputs}
    return Routing(moves, unmet, [name for name in names if name not in used])
