"""Finds the state dict in whatever a trainer saved."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.formats.stored import Stored
from convert.tensors.lazy import all_stored

USUAL_KEYS = ("model_state_dict", "state_dict", "model", "module")
AVERAGED = re.compile(r"(?<![A-Za-z])(?i:ema|swa|averaged?)(?![a-z])")
TOP, DEEPEST = "the top level", 3


def state_dict(path: Path, saved: object, place: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Stored:
    """`place` gives each tensor its data."""
    top = saved if isinstance(saved, dict) else {}
    found = dict(_state_dicts(top, ()))
    # Metrics and callbacks keep tensors under dotted names too, but no matrices.
    found = {key: tensors for key, tensors in found.items() if any(t.ndim > 1 for t in tensors.values())} or found
    taken = _choose(path, list(found))
    tensors = {}
    for name, value in found[taken].items():
        tensors[name] = tensor = place(value.detach()) if value.layout == torch.strided else value
        if tensor.is_meta or tensor.layout != torch.strided:
            raise ConvertError(f"{name} in {path} is sparse or has no data. Save it as a dense tensor.")
    sizes = top.get("model_args")  # nanoGPT's.
    config = sizes if isinstance(sizes, dict) and "block_size" in sizes else {}
    plain = {key: value for key, value in config.items() if isinstance(value, bool | int | float | str)}
    left_out = [f"{key} (other weights; {taken} was taken)" for key in found if key != taken]
    return Stored(all_stored(tensors), plain, left_out)


def _state_dicts(entries: dict[Any, Any], keys: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """A parameter's name has a dot, and the tensors of an optimizer's state do not."""
    tensors = {str(name): value for name, value in entries.items() if isinstance(value, Tensor)}
    if any("." in name for name in tensors):
        yield "/".join(keys) or TOP, tensors
    for key, value in entries.items() if len(keys) < DEEPEST else ():
        if isinstance(value, dict):
            yield from _state_dicts(value, (*keys, str(key)))


def _choose(path: Path, places: list[str]) -> str:
    if not places:
        raise ConvertError(f"{path} holds no state dict.\nSave one with torch.save(model.state_dict(), path).")
    trained = [place for place in places if not AVERAGED.search(place)] or places
    usual = [key for key in (*USUAL_KEYS, TOP) if key in trained]
    if len(trained) > 1 and not usual:
        raise ConvertError(
            f"{path} holds several state dicts, and any could be the model: {', '.join(trained[:8])}.\n"
            "Save the one that you mean by itself."
        )
    return (usual or trained)[0]
