"""Apply a table: rename, transpose and split. Lazy tensors in, lazy tensors out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest

from convert.families.family import Checkpoint
from convert.files.disk import Json
from convert.layouts.layout import Layout
from convert.mapping.operations import OPERATIONS
from convert.mapping.table import Rule, Table, indices_in, load_table
from convert.model.architecture import EMBEDDING, HEAD
from convert.model.weights import Model, parameter_shapes
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape, Tensors


@dataclass(frozen=True)
class Remapping:
    table: Table
    rules: list[Rule]  # As they were applied, each with the ops that did something.
    inputs: Tensors
    outputs: dict[str, Lazy]
    expected: dict[str, Shape]

    def origins(self) -> dict[str, str]:
        return {name: rule.inputs[0] for rule in self.rules for name in rule.outputs}

    def unused(self) -> list[str]:
        used = {name for rule in self.rules for name in rule.inputs}
        return [name for name in self.inputs if name not in used]

    def described(self, renames_nothing: bool = False) -> Iterator[list[str]]:
        """The first layer's rules, with their shapes: those that change something, or else those that do not."""
        for rule in self.rules:
            if rule.layer or rule.expert or (rule.inputs == rule.outputs and not rule.ops) != renames_nothing:
                continue
            named = rule.inputs[:1] if "stack" in rule.ops else rule.inputs
            inputs = [f"{name} {list(self.inputs[name].shape)}" for name in named]
            outputs = [f"{name} {list(self.outputs[name].shape)}" for name in rule.outputs]
            yield from map(list, zip_longest(inputs, [" ".join(["->", *rule.ops])], outputs, fillvalue=""))


def remap_to_book(source: Checkpoint) -> Remapping:
    layout, inputs, expected = source.layout, source.merged(), parameter_shapes(source.spec)
    table = load_table(layout.table, layout.quantities).for_experts(source.spec.n_experts)
    rules, outputs = _apply(table, inputs, layout, source.config)
    # The head and the embedding are one tensor if they are equal, or if only one was saved.
    pair = [outputs[name] for name in (EMBEDDING, HEAD) if name in outputs]
    if lazy.equal(*pair) if len(pair) == 2 else pair and layout.ties(source.config):
        outputs |= {EMBEDDING: pair[0], HEAD: pair[0]}
    if not layout.has_biases(source.config):
        absent = [name for name in expected if name.endswith((".bias", ".shift")) and name not in outputs]
        outputs |= {name: lazy.zeros(expected[name], lazy.common_dtype(inputs.values())) for name in absent}
    return Remapping(table, rules, inputs, outputs, expected)


def remap_to_layout(model: Model, layout: Layout) -> Remapping:
    omits_head = model.is_tied and not layout.repeats_tied_head
    inputs = {name: tensor for name, tensor in model.tensors.items() if not (omits_head and name == HEAD)}
    table = load_table(layout.table, layout.quantities).for_experts(model.spec.n_experts).backward()
    rules, outputs = _apply(table, inputs, layout, layout.defaults | layout.spelled(vars(model.spec)))
    buffers = layout.buffers(model)
    expected = layout.shapes(model) | {name: buffer.shape for name, buffer in buffers.items()}
    return Remapping(table, rules, inputs, outputs | buffers, expected)


def _apply(table: Table, inputs: Tensors, layout: Layout, config: Json) -> tuple[list[Rule], dict[str, Lazy]]:
    applied, outputs = [], dict[str, Lazy]()
    for rule in _matching_rules(table, inputs):
        tensors, done = [inputs[name] for name in rule.inputs], []
        for op in rule.ops:
            name, _, quantity = op.partition(" ")
            count = max(len(rule.inputs), len(rule.outputs))
            operation, number = OPERATIONS[name], layout.quantities[quantity](config, rule.layer) if quantity else count
            if number != operation.idle_at:
                function = operation.backward if table.is_backward else operation.forward
                tensors = function(tensors, number)
                done.append(function.__name__)
        outputs.update(zip(rule.outputs, tensors, strict=True))
        applied.append(replace(rule, ops=tuple(done)))
    return applied, outputs


def _matching_rules(table: Table, names: Tensors) -> list[Rule]:
    """Layer by layer, which is the order of the file that is written."""
    rules = []
    for rule in table.rules:
        places = (indices_in(name, rule.inputs[0]) for name in names)
        rules += [rule.at(indices) for indices in places if indices is not None]
    rules = sorted((rule for rule in rules if all(name in names for name in rule.inputs)), key=lambda rule: rule.layer)
    if table.keeps_other_names:
        used = {name for rule in rules for name in rule.inputs}
        rules += [_unchanged(name) for name in names if name not in used and not table.ignores(name)]
    return rules


def _unchanged(name: str) -> Rule:
    layer, expert, *_ = [*map(int, re.findall(r"(?<!ff\.layers)\.(\d{1,9})(?=\.)", name)), 0, 0]
    return Rule((name,), (name,), layer=layer, expert=expert)
