"""Where two descriptions differ in what they compute."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from convert.model.architecture import Architecture
from convert.model.mlp import usual_name
from convert.model.rope import Rope

type Path = tuple[Any, ...]  # Field names and layer numbers, such as ("layers", 3, "mixer", "window").
# Zeros make up what a model lacks in these.
PADDED_FIELDS = ("qkv_bias", "output_bias", "has_bias", "has_shift", "hidden_dim")


@dataclass(frozen=True)
class Difference:
    path: Path
    ours: Any  # The first description's value. In a conversion, that is the source's.
    theirs: Any

    @property
    def name(self) -> str:
        return str(self.path[-1])

    @property
    def layer(self) -> int | None:
        return next((step for step in self.path if isinstance(step, int)), None)

    @property
    def is_scale(self) -> bool:
        """Whether it is a factor on attention's scores, which scaling the queries can make up for."""
        return self.path[-2:] in (("mixer", "scale"), ("rope", "gain"))

    @property
    def is_padding(self) -> bool:
        """Whether the other description only adds weights that can be zero."""
        return self.name in PADDED_FIELDS and self.ours < self.theirs

    @property
    def is_repetition(self) -> bool:
        """Whether the other description only adds copies of key and value heads."""
        if self.name == "n_kv_heads":
            return self.theirs % self.ours == 0
        return self.name == "keys_are_values" and self.ours


def differences(ours: Architecture, theirs: Architecture) -> list[Difference]:
    """Return the differences, in the order of the description's fields."""
    return list(_differences((), ours, theirs))


def adopting(spec: Architecture, changes: Iterable[Difference]) -> Architecture:
    """Return the description with the other side's value at each of these differences."""
    for change in changes:
        spec = _with_value(spec, change.path, change.theirs)
    return spec


def _differences(path: Path, ours: Any, theirs: Any) -> Iterator[Difference]:
    if ours == theirs:
        return
    if isinstance(ours, Rope) and isinstance(theirs, Rope):
        if ours.has_same_frequencies(theirs):
            yield from _differences((*path, "gain"), ours.gain, theirs.gain)
        else:
            yield Difference(path, ours, theirs)
    elif is_dataclass(ours) and type(ours) is type(theirs):
        for field in fields(ours):
            if field.compare:
                yield from _differences((*path, field.name), getattr(ours, field.name), getattr(theirs, field.name))
    elif path == ("layers",) and len(ours) == len(theirs):
        for number in range(len(ours)):
            yield from _differences((*path, number), ours[number], theirs[number])
    elif not _is_same_value(path[-1], ours, theirs):
        yield Difference(path, ours, theirs)


def _is_same_value(name: str, ours: Any, theirs: Any) -> bool:
    if name == "activation":
        return usual_name(ours) == usual_name(theirs)
    are_numbers = isinstance(ours, int | float) and isinstance(theirs, int | float)
    if are_numbers and float in (type(ours), type(theirs)):  # GGUF keeps only the nearest float32.
        return math.isclose(ours, theirs, rel_tol=1e-6)
    return False


def _with_value(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    step = path[0]
    if isinstance(step, int):
        return (*whole[:step], _with_value(whole[step], path[1:], value), *whole[step + 1 :])
    return replace(whole, **{step: _with_value(getattr(whole, step), path[1:], value)})
