"""Reads what torch.save wrote without running any of it, and finds the state dict in what a trainer saved."""

import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from convert.errors import ConvertError, first_line
from convert.formats.remedies import JOIN_RANKS
from convert.formats.stored import Stored
from convert.tensors.lazy import all_stored

STATE_DICT_KEYS = ("model_state_dict", "state_dict", "model", "module", "model_state", "net")
OTHER_COPY = re.compile(r"(?<![a-z])(ema|swa|averaged?|current_model_state)(?![a-z])", re.IGNORECASE)
# Plain data that trainers save beside the weights. None of it is built: a stand-in takes its place.
PLAIN_DATA = re.compile(
    r"(numpy(\._?core\.(multiarray|numeric))?\.(scalar|dtype|ndarray|_reconstruct|_frombuffer)|numpy\.dtypes\.\w+"
    r"|argparse\.Namespace|types\.SimpleNamespace|(pathlib|datetime|decimal|fractions|omegaconf|typing)\.[\w.]+"
    r"|builtins\.(dict|list|tuple|int|long|float|str|bool|range|frozenset|slice)|collections\.(defaultdict|deque)"
    r"|(transformers|accelerate|trl|(pytorch_)?lightning(_fabric)?)\.[\w.]*\.[A-Z]\w*(?<!Model)(?<!LM))"
)


class _Inert:
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _InertDict:
    """torch fills only real dicts."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def load(path: Path, start: bytes, **options: Any) -> Any:
    """`start` is the first bytes of its pickle."""
    stand_ins: dict[str, Any] = {}
    while True:
        try:
            with warnings.catch_warnings(), torch.serialization.safe_globals([(v, k) for k, v in stand_ins.items()]):
                warnings.simplefilter("ignore")
                return torch.load(path, weights_only=True, **options)
        except Exception as error:  # A damaged pickle can raise anything.
            found = re.search(r"GLOBAL (\S+)", str(error))
            needed = found and (found[1] if "." in found[1] else f"builtins.{found[1]}")
            if not needed or needed in stand_ins or not PLAIN_DATA.fullmatch(needed):
                raise _explained(path, start, needed or None, error) from error
            stand_ins[needed] = _InertDict if needed.lower().endswith("dict") else _Inert


def _explained(path: Path, start: bytes, needed: str | None, error: Exception) -> ConvertError:
    if start in (b"\x80\x04", b"\x80\x05"):
        return ConvertError(
            f"{path} was saved with pickle protocol {start[1]}, which torch cannot read without running its code.\n"
            "Where you trust it, load it with weights_only=False and save it again without pickle_protocol=."
        )
    if re.search(r"GLOBAL torch\.distributed\.|DTensor", str(error)):
        return ConvertError(f"{path} is one rank's part of a sharded model, as FSDP saves it.\n{JOIN_RANKS}")
    if needed:
        return ConvertError(
            f"{path} needs code to load ({needed}), and code from a checkpoint is never run.\n"
            "Where you trust it, load it yourself and save only model.state_dict()."
        )
    return damaged(path, error)


def damaged(path: Path, error: Exception) -> ConvertError:
    # torch wraps a pickle's error in advice to switch weights_only off.
    cause = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
    return ConvertError(
        f"{path} cannot be read as a PyTorch file: {first_line(cause or error)}\n"
        "If it is truncated or damaged, download or save it again."
    )


def state_dict(path: Path, saved: object, place: Callable[[Tensor], Tensor] = lambda tensor: tensor) -> Stored:
    """`place` gives each tensor its data."""
    top = saved if isinstance(saved, dict) else {}
    nested = [key for key, value in top.items() if isinstance(value, dict) and value]
    copies = [key for key in nested if OTHER_COPY.search(str(key))]
    taken = next((key for key in STATE_DICT_KEYS if key in nested), None)
    if not taken and copies and not any(isinstance(value, Tensor) and value.ndim > 1 for value in top.values()):
        taken = copies[0]
    tensors = {str(name): value.detach() for name, value in top.get(taken, top).items() if isinstance(value, Tensor)}
    if not tensors:
        raise ConvertError(
            f"{path} holds no state dict, neither at its top nor under {', '.join(STATE_DICT_KEYS)}.\n"
            "Save one with torch.save(model.state_dict(), path)."
        )
    for name, tensor in tensors.items():
        tensors[name] = tensor = tensor if tensor.layout != torch.strided else place(tensor)
        if tensor.is_meta or tensor.layout != torch.strided:
            raise ConvertError(f"{name} in {path} is sparse or has no data. Save it as a dense tensor.")
    sizes = top.get("model_args")  # nanoGPT's.
    config = sizes if isinstance(sizes, dict) and "block_size" in sizes else {}
    plain = {key: value for key, value in config.items() if isinstance(value, bool | int | float | str)}
    left_out = [
        f"{key} (another copy of the weights; {taken or 'the top level'} was taken)" for key in copies if key != taken
    ]
    return Stored(all_stored(tensors), plain, left_out)
