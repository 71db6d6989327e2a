"""Values: transpose, split and tie. Lazy tensors in, lazy tensors out."""

from dataclasses import dataclass

from convert.families.layout import Tensors
from convert.mapping.operations import OPERATIONS
from convert.stages.remap import Leg, Move, Routing
from convert.tensors.lazy import Lazy


@dataclass(frozen=True)
class Step:
    """A move, made."""

    inputs: dict[str, Lazy]
    outputs: dict[str, Lazy]
    ops: list[str]


@dataclass(frozen=True)
class Transformed:
    routing: Routing
    steps: list[Step]
    tensors: dict[str, Lazy]

    def origins(self) -> dict[str, str]:
        return {name: next(iter(step.inputs)) for step in self.steps for name in step.outputs}


def transform(tensors: Tensors, routing: Routing, leg: Leg) -> Transformed:
    steps = [_apply(move, tensors, leg) for move in routing.moves]
    made = {name: tensor for step in steps for name, tensor in step.outputs.items()}
    made |= leg.buffers if leg.backward else leg.layout.implied(leg.config, made, leg.expected)
    return Transformed(routing, steps, made)


def _apply(move: Move, tensors: Tensors, leg: Leg) -> Step:
    inputs = {name: tensors[name] for name in move.inputs}
    values, applied = list(inputs.values()), []
    for op in reversed(move.ops) if leg.backward else move.ops:
        name, _, quantity = op.partition(" ")
        operation = OPERATIONS[name]
        count = max(len(move.inputs), len(move.outputs))
        number = leg.layout.quantities[quantity](leg.config, move.layer) if quantity else count
        if number != operation.idle_at:
            function = operation.backward if leg.backward else operation.forward
            values = function(values, number)
            applied.append(function.__name__)
    return Step(inputs, dict(zip(move.outputs, values, strict=True)), applied)
