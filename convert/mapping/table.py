"""A table as typed, frozen data, checked when it loads."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from convert.errors import report
from convert.files.jsonfile import Json
from convert.mapping.files import read_table
from convert.mapping.operations import OPERATIONS

KEYS = ("rules", "ignore", "body", "keeps_other_names")
INDEX = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Rule:
    stored: tuple[str, ...]
    native: tuple[str, ...]
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    rules: tuple[Rule, ...]
    ignore: tuple[str, ...]
    body: str
    keeps_other_names: bool


def load_table(name: str, quantities: Collection[str]) -> Table:
    content = read_table(name)
    faults = [f"{key} is not one of {', '.join(KEYS)}, extends" for key in content if key not in KEYS]
    for rule in content["rules"]:
        faults += [f"{fault}, in {rule}" for fault in _faults(rule, quantities)]
    if _texts(content.get("ignore", [])) is None or not isinstance(content.get("body", ""), str):
        faults.append("ignore must be a list of names, and body one name")
    if faults:
        raise report(f"mapping/{name}.yaml is not a valid table:", faults, "See docs/table.md.")
    return Table(
        rules=tuple(map(_rule, content["rules"])),
        ignore=_texts(content.get("ignore", [])) or (),
        body=content.get("body", ""),
        keeps_other_names=bool(content.get("keeps_other_names")),
    )


def indices_in(name: str, pattern: str) -> dict[str, str] | None:
    """{"layer": "3"} for h.3.ln_1.bias in h.{layer}.ln_1.bias. None if the name is not one of the pattern's."""
    found = _regex(pattern).fullmatch(name)
    return found.groupdict() if found else None


def filled(patterns: tuple[str, ...], indices: dict[str, str]) -> tuple[str, ...]:
    return tuple(INDEX.sub(lambda index: indices[index[1]], pattern) for pattern in patterns)


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>0|[1-9][0-9]{0,8})", re.escape(pattern)))


def _rule(rule: Json) -> Rule:
    (layout,) = rule.keys() - {"native", "ops"}
    return Rule(*(_texts(rule.get(key, [])) or () for key in (layout, "native", "ops")))


def _faults(entry: Json, quantities: Collection[str]) -> Iterator[str]:
    if len(entry.keys() - {"native", "ops"}) != 1 or any(_texts(value) is None for value in entry.values()):
        yield "a rule has only `native`, `ops` and the layout's own key, each a text or a list of them"
        return
    rule = _rule(entry)
    indices = {tuple(sorted(INDEX.findall(name))) for name in (*rule.stored, *rule.native)}
    if len(indices) > 1 or any(len(set(filter(str.isidentifier, names))) < len(names) for names in indices):
        yield "every name must have the same indices, once each"
    if len(rule.stored) != 1 or not rule.native or rule.ops.count("split") != (len(rule.native) > 1):
        yield "a rule takes one tensor to one, or with `split` to several"
    for op in rule.ops:
        name, _, quantity = op.partition(" ")
        if name not in OPERATIONS:
            yield f"{name} is not one of {', '.join(OPERATIONS)}"
        elif quantity not in (allowed := quantities if OPERATIONS[name].takes_quantity else [""]):
            yield f"{name} takes {' or '.join(allowed) or 'no quantity'}"


def _texts(value: Any) -> tuple[str, ...] | None:
    values = value if isinstance(value, list) else [value]
    return tuple(values) if all(isinstance(text, str) for text in values) else None
