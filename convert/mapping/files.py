"""Finds a table's YAML, and merges in what it extends. Imports no torch: a rerun needs each table's hash."""

import copy
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from convert.config.search import CONF, user_folders
from convert.errors import ConvertError
from convert.files.disk import Json

TABLES = CONF / "mapping"


def read_table(name: str, extending: tuple[Path, ...] = ()) -> Json:
    """The first on the search path. One that extends its own name builds on the next."""
    folders = [*(folder / "mapping" for folder in user_folders()), TABLES]
    found = [file for folder in folders if (file := folder / f"{name}.yaml").is_file()]
    path = next((file for file in found if file not in extending), None)
    if path is None:
        raise ConvertError(f"The table {name} {'extends itself' if found else 'does not exist'}.")
    try:
        content = copy.deepcopy(_parsed(path.read_bytes()))
    except yaml.YAMLError as error:
        raise ConvertError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    rules = content.setdefault("rules", []) if isinstance(content, dict) else None
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise ConvertError(
            f"{path} must hold a mapping whose `rules` are a list of mappings. See docs/contributing.md."
        )
    if "extends" not in content:
        return content
    base = read_table(str(content.pop("extends")), (*extending, path))
    if "ignore" in base and "ignore" in content:
        content["ignore"] = [*as_list(base["ignore"]), *as_list(content["ignore"])]
    return base | content | {"rules": _merged(base["rules"], rules)}


def table_digest(name: str) -> str:
    return hashlib.sha256(repr(read_table(name)).encode()).hexdigest()


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _merged(inherited: list[Json], own: list[Json]) -> list[Json]:
    """A rule takes the place of the inherited one that has the same name on either side."""
    rules = list(inherited)
    for rule in own:
        names = [item for item in rule.items() if item[0] != "ops"]
        place = next((i for i, old in enumerate(inherited) if any(name in old.items() for name in names)), len(rules))
        rules[place : place + 1] = [rule]
    return rules


@cache  # By content, so that a long-lived process sees an edit.
def _parsed(text: bytes) -> Any:
    return yaml.safe_load(text)
