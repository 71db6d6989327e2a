"""Finds a table's YAML, and merges in what it extends. Imports no torch: a rerun needs each table's hash."""

import copy
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from convert.config.search import CONF, user_folders
from convert.errors import ConvertError
from convert.files import paths
from convert.files.disk import Json

TABLES = CONF / "mapping"


def read_table(name: str, extending: tuple[Path, ...] = ()) -> Json:
    """Return the first table of this name on the search path. One that extends its own name builds on the next."""
    folders = [*(folder / "mapping" for folder in user_folders()), TABLES]
    candidates = [folder / f"{name}.yaml" for folder in folders]
    found = [file for file in candidates if paths.is_file(file)]
    if not found:
        raise ConvertError(f"The table {name} does not exist.")
    path = next((file for file in found if file not in extending), None)
    if path is None:
        raise ConvertError(f"The table {name} extends itself.")
    content = _read_yaml(path)
    if "extends" not in content:
        return content
    base = read_table(str(content.pop("extends")), (*extending, path))
    if "ignore" in base and "ignore" in content:
        content["ignore"] = [*as_list(base["ignore"]), *as_list(content["ignore"])]
    return base | content | {"rules": _merged(base["rules"], content["rules"])}


def _read_yaml(path: Path) -> Json:
    """Return a table's own content, which always has a list of rules."""
    try:
        content = copy.deepcopy(_parsed(path.read_bytes()))
    except yaml.YAMLError as error:
        raise ConvertError(f"{path} is not valid YAML: {' '.join(str(error).split())[:300]}") from error
    rules = content.setdefault("rules", []) if isinstance(content, dict) else None
    if not isinstance(rules, list) or not all(isinstance(rule, dict) for rule in rules):
        raise ConvertError(
            f"{path} must hold a mapping whose `rules` are a list of mappings. See docs/contributing.md."
        )
    return content


def table_digest(name: str) -> str:
    return hashlib.sha256(repr(read_table(name)).encode()).hexdigest()


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _merged(inherited: list[Json], own: list[Json]) -> list[Json]:
    """Put each rule in the place of the inherited rules that share a name with it, on either side."""
    rules = []
    unplaced = list(own)
    for old in inherited:
        replacing = [rule for rule in own if _names(rule) & _names(old)]
        if not replacing:
            rules.append(old)
        for rule in replacing:
            if rule in unplaced:
                unplaced.remove(rule)
                rules.append(rule)
    return rules + unplaced


def _names(rule: Json) -> set[tuple[bool, str]]:
    """Return a rule's tensor names, each with whether it is on the book's side."""
    names = set()
    for key, value in rule.items():
        if key not in ("ops", "mixer"):
            names |= {(key == "native", str(name)) for name in as_list(value)}
    return names


@cache  # By content, so that a long-lived process sees an edit.
def _parsed(text: bytes) -> Any:
    return yaml.safe_load(text)
