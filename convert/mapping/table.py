"""The tables in conf/mapping, as typed, frozen data."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache

import yaml

from convert.config import CONF
from convert.errors import ConvertError, first_line
from convert.files.jsonfile import Json

TABLES = CONF / "mapping"


@dataclass(frozen=True)
class Rule:
    source: str
    native: tuple[str, ...]
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    body: str
    embedding: str
    head: str
    rules: tuple[Rule, ...]
    variants: tuple[Rule, ...] = ()
    ignore: tuple[str, ...] = ()
    mask: str | None = None

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


def in_layer(pattern: str, layer: int) -> str:
    return pattern.replace("{layer}", str(layer))


def as_pattern(name: str) -> str:
    return re.sub(r"(?<=\.)\d+(?=\.)", "{layer}", name)


def load_table(family: str) -> Table:
    return _load(tuple((path.stem, path.read_bytes()) for path in sorted(TABLES.glob("*.yaml"))), family)


@cache  # By content, so that a long-lived process sees an edit.
def _load(files: tuple[tuple[str, bytes], ...], family: str) -> Table:
    try:
        fields = _read(dict(files), family)
        return Table(
            rules=tuple(_rule(rule.pop("hf"), **rule) for rule in fields.pop("rules")),
            variants=tuple(_rule(**rule) for rule in fields.pop("variants", ())),
            ignore=tuple(fields.pop("ignore", ())),
            **fields,
        )
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise ConvertError(f"conf/mapping/{family}.yaml is not a valid table: {first_line(error)}") from error


def _read(files: dict[str, bytes], family: str) -> Json:
    fields = yaml.safe_load(files[family])
    if "extends" not in fields:
        return fields
    base = _read(files, fields.pop("extends"))
    rules = {rule["hf"]: rule for rule in base["rules"] + fields["rules"]}
    return base | fields | {"rules": list(rules.values())}


def _rule(source: str, native: str | list[str], ops: list[str] | None = None) -> Rule:
    return Rule(source, (native,) if isinstance(native, str) else tuple(native), tuple(ops or ()))
