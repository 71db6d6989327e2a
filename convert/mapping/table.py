"""A table as typed, frozen data, checked when it loads."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from convert.errors import report
from convert.files.disk import Json
from convert.mapping.files import as_list, read_table
from convert.mapping.operations import OPERATIONS

KEYS = ("rules", "ignore", "body", "keeps_other_names")
INDEX = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Rule:
    """In a table its names are patterns. `at` gives it for one layer or expert."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    ops: tuple[str, ...] = ()
    layer: int = 0
    expert: int = 0

    def at(self, indices: dict[str, str]) -> "Rule":
        def filled(patterns: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(INDEX.sub(lambda index: indices[index[1]], pattern) for pattern in patterns)

        layer, expert = int(indices.get("layer", 0)), int(indices.get("expert", 0))
        return Rule(filled(self.inputs), filled(self.outputs), self.ops, layer, expert)


@dataclass(frozen=True)
class Table:
    """From a layout's names to the book's, or backward."""

    name: str
    rules: tuple[Rule, ...]
    ignore: tuple[str, ...]
    body: str
    keeps_other_names: bool
    is_backward: bool = False

    def for_experts(self, count: int) -> "Table":
        """With every expert's name spelled out in each rule that unstacks them."""
        rules = []
        for rule in self.rules:
            names = tuple(rule.outputs[0].replace("{expert}", str(expert)) for expert in range(count or 1))
            rules.append(replace(rule, outputs=names) if "unstack" in rule.ops else rule)
        return replace(self, rules=tuple(rules))

    def backward(self) -> "Table":
        rules = []
        for rule in self.rules:
            body = "" if rule.outputs[0].startswith("out_head.") else self.body
            rules.append(Rule(rule.outputs, tuple(body + name for name in rule.inputs), rule.ops[::-1]))
        return replace(self, rules=tuple(rules), is_backward=True)

    def ignores(self, name: str) -> bool:
        return any(indices_in(name, pattern) is not None for pattern in self.ignore)

    def input_for(self, output: str) -> str | None:
        for rule in self.rules:
            for pattern in rule.outputs:
                if (indices := indices_in(output, pattern)) is not None:
                    return rule.at(indices).inputs[0]
        return output if self.keeps_other_names else None


def load_table(name: str, quantities: Collection[str]) -> Table:
    content = read_table(name)
    faults = [f"{key} is not one of {', '.join(KEYS)}, extends" for key in content if key not in KEYS]
    for entry in content["rules"]:
        faults += [f"{fault}, in {entry}" for fault in _faults(entry, quantities)]
    if not _is_texts(content.get("ignore", [])) or not isinstance(content.get("body", ""), str):
        faults.append("ignore must be a list of names, and body one name")
    if faults:
        raise report(f"mapping/{name}.yaml is not a valid table:", faults, "See docs/contributing.md.")
    return Table(
        name=name,
        rules=tuple(map(_rule, content["rules"])),
        ignore=tuple(as_list(content.get("ignore", []))),
        body=content.get("body", ""),
        keeps_other_names=bool(content.get("keeps_other_names")),
    )


def indices_in(name: str, pattern: str) -> dict[str, str] | None:
    """{"layer": "3"} for h.3.ln_1.bias in h.{layer}.ln_1.bias. None if the name is not one of the pattern's."""
    found = _regex(pattern).fullmatch(name)
    return found.groupdict() if found else None


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>0|[1-9][0-9]{0,8})", re.escape(pattern)))


def _rule(entry: Json) -> Rule:
    (layout,) = entry.keys() - {"native", "ops"}
    stored, native, ops = (tuple(as_list(entry.get(key, []))) for key in (layout, "native", "ops"))
    return Rule(stored, native, ops)


def _faults(entry: Json, quantities: Collection[str]) -> Iterator[str]:
    if len(entry.keys() - {"native", "ops"}) != 1 or not all(map(_is_texts, entry.values())):
        yield "a rule has only `native`, `ops` and the layout's own key, each a text or a list of them"
        return
    rule = _rule(entry)
    stacked = ".{expert}" if "unstack" in rule.ops else ""
    indices = [sorted(INDEX.findall(name)) for name in (*(stored + stacked for stored in rule.inputs), *rule.outputs)]
    if any(found != sorted(set(filter(str.isidentifier, indices[0]))) for found in indices):
        yield "every name must have the same indices, once each"
    has_several = len(rule.outputs) > 1
    if len(rule.inputs) != 1 or not rule.outputs or rule.ops.count("split") != has_several:
        yield "a rule takes one tensor to one, or with `split` to several"
    for op in rule.ops:
        name, _, quantity = op.partition(" ")
        if name not in OPERATIONS:
            yield f"{name} is not one of {', '.join(OPERATIONS)}"
        elif OPERATIONS[name].takes_quantity and quantity not in quantities:
            yield f"{name} takes {' or '.join(quantities) or 'a quantity, and this layout has none'}"
        elif quantity and not OPERATIONS[name].takes_quantity:
            yield f"{name} takes no quantity"


def _is_texts(value: Any) -> bool:
    return all(isinstance(text, str) for text in as_list(value))
