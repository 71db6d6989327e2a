"""Reads what torch.save and torch.distributed.checkpoint pickled, without running any of it."""

import io
import pickle
import re
import warnings
from collections import OrderedDict
from pathlib import Path
from typing import Any

import torch

from convert.errors import JOIN_RANKS, ConvertError, first_line

# Plain data that trainers save beside the weights. None of it is built: a stand-in takes its place.
PLAIN_DATA = re.compile(
    r"(numpy(\._?core\.(multiarray|numeric))?\.(scalar|dtype|ndarray|_reconstruct|_frombuffer)|numpy\.dtypes\.\w+"
    r"|torch\.torch_version\.TorchVersion|argparse\.Namespace|types\.SimpleNamespace"
    r"|(pathlib|datetime|decimal|fractions|omegaconf|typing)\.[\w.]+"
    r"|builtins\.(dict|list|tuple|int|long|float|str|bool|range|frozenset|slice)|collections\.(defaultdict|deque)"
    r"|(transformers|accelerate|trl|(pytorch_)?lightning(_fabric)?)\.[\w.]*\.[A-Z]\w*(?<!Model)(?<!LM))"
)
# What the pickles of a distributed checkpoint name. Nothing of it is imported: a Record takes its place.
RECORDED = re.compile(
    r"torch\.(distributed\.[\w.]+|serialization\._get_layout|_utils\._rebuild_\w+|storage\.\w+Storage"
    r"|Size|\w+Storage|bool|b?float\w+|u?int\d+|complex\d+|\w+_format)|collections\.OrderedDict"
)


class Record:
    """A stand-in for a pickled object, or for the result of a pickled call, that only keeps what it is given."""

    name = ""  # The full name of the class or the function.
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _NeedsCode(pickle.UnpicklingError):
    """A pickle names a class or a function that has no stand-in."""


# The unpickler that is written in C allocates as much memory as a damaged memo index asks for.
class _RecordUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> type:
        full_name = f"{module}.{name}"
        if not RECORDED.fullmatch(full_name) and not PLAIN_DATA.fullmatch(full_name):
            raise _NeedsCode(full_name)
        return type("Record", (Record,), {"name": full_name})

    def persistent_load(self, pid: Any) -> None:
        """A tensor's storage is not loaded."""


class _Inert:
    """A stand-in that ignores its arguments and its state."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _InertDict:
    """A stand-in for a dict class. torch's unpickler sets items only on real dicts."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _InertList:
    """A stand-in for a list class. torch's unpickler appends only to real lists."""

    def __new__(cls, *_: Any) -> Any:
        return []


def load(path: Path, start: bytes, **options: Any) -> Any:
    """Load a file with weights_only=True, and try again with a stand-in for each class of plain data that it needs.

    `start` is the first two bytes of its pickle.
    """
    stand_ins: dict[str, Any] = {}
    while True:
        allowed: list[Any] = [(inert, name) for name, inert in stand_ins.items()]
        try:
            with warnings.catch_warnings(), torch.serialization.safe_globals(allowed):
                warnings.simplefilter("ignore")
                return torch.load(path, weights_only=True, **options)
        except Exception as error:  # A damaged pickle can raise anything.
            needed = _refused_global(error)
            if not needed or needed in stand_ins or not PLAIN_DATA.fullmatch(needed):
                raise _explained(path, start, needed, error) from error
            stand_ins[needed] = stand_in(needed)


def load_records(path: Path, pickled: bytes) -> Any:
    """Load a pickle from this file of a distributed checkpoint, with a Record in place of every object."""
    try:
        return _RecordUnpickler(io.BytesIO(pickled)).load()
    except _NeedsCode as error:
        raise needs_code(path, first_line(error)) from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise damaged(path, error) from error


def _refused_global(error: Exception) -> str | None:
    """Return the full name of the class or function that torch refused to load, if that is the error."""
    match = re.search(r"GLOBAL (\S+)", str(error))
    if not match:
        return None
    if "." in match[1]:
        return match[1]
    return f"builtins.{match[1]}"


def stand_in(name: str) -> type:
    """Return the class that takes the place of this class or function of plain data."""
    if name.endswith("deque"):
        return _InertList
    if name.lower().endswith("dict"):
        return _InertDict
    return _Inert


def _explained(path: Path, start: bytes, needed: str | None, error: Exception) -> ConvertError:
    """Return the error that tells the user why torch.load failed."""
    if start in (b"\x80\x04", b"\x80\x05"):
        return ConvertError(
            f"{path} was saved with pickle protocol {start[1]}, which torch cannot read without running its code.\n"
            "Where you trust it, load it with weights_only=False and save it again without pickle_protocol=."
        )
    if "DTensor" in str(error):
        return _one_rank(path)
    if needed:
        return needs_code(path, needed)
    return damaged(path, error)


def needs_code(path: Path, name: str) -> ConvertError:
    """Return the error for a pickle that names this class or function, which has no stand-in."""
    if name.startswith("torch.distributed."):
        return _one_rank(path)
    return ConvertError(
        f"{path} needs code to load ({name}), and code from a checkpoint is never run.\n"
        "Where you trust it, load it yourself and save only model.state_dict()."
    )


def _one_rank(path: Path) -> ConvertError:
    return ConvertError(f"{path} is one rank's part of a sharded model, as FSDP saves it.\n{JOIN_RANKS}")


def damaged(path: Path, error: Exception) -> ConvertError:
    """Return the error for a damaged file."""
    # torch wraps a pickle's error in advice to switch weights_only off.
    cause = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
    return ConvertError(
        f"{path} cannot be read as a PyTorch file: {first_line(cause or error)}\n"
        "If it is truncated or damaged, download or save it again."
    )
