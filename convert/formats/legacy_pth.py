"""Reads PyTorch's format from before version 1.6, which many older models on the Hub have.

torch 2.16 loads it only by running the file's code. The file is five pickles: a magic number, a version, facts about
the system, the saved object, and the keys of its storages. Each storage follows, after its number of values.
"""

import mmap
import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.formats import unpickle
from convert.formats.pth import STORAGES
from convert.formats.state_dict import state_dict
from convert.formats.stored import Stored, mapped, view

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
COUNT_BYTES = 8
# Plain data that is passed over, like `unpickle.PLAIN_DATA`. Protocol 2 writes some under Python 2's names.
OTHER_PLAIN_DATA = re.compile(
    r"_codecs\.encode|builtins\.(set|bytes|bytearray|complex|xrange|unicode)|collections\.Counter"
    r"|torch\.(Size|Tensor|device|nn\.parameter\.Parameter|strided|bool|complex\d+|b?float\d+|u?int\d+)"
)


def _rebuild_tensor(storage: Tensor, offset: int, shape: Any, strides: Any, *rest: Any) -> Tensor:
    flags = rest[2:]  # They follow requires_grad and the hooks.
    if any(flags):
        raise ValueError(f"a tensor's values depend on its flags, {flags[0]}")
    return storage.as_strided(shape, strides, offset)


def _rebuild_parameter(tensor: Tensor, *_: Any) -> Tensor:
    return tensor


def _rebuild_with_attributes(rebuild: Any, _class: Any, arguments: Any, _attributes: Any) -> Any:
    return rebuild(*arguments)


GLOBALS = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor": _rebuild_tensor,
    "torch._utils._rebuild_tensor_v2": _rebuild_tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch._utils._rebuild_parameter_with_state": _rebuild_parameter,
    "torch._tensor._rebuild_from_type_v2": _rebuild_with_attributes,
    **{f"torch.{name}": dtype for dtype, name in STORAGES.items()},
}


def _drop_state(unpickler: Any) -> None:
    """Stand in for the BUILD instruction, with which a pickle could set the attributes of any object."""
    unpickler.stack.pop()


# This is Python's unpickler. The one that is written in C allocates whatever a damaged memo index asks for.
class _Unpickler(pickle._Unpickler):
    """Builds only containers and tensors. A storage that is not yet in `storages` is put there, without its values."""

    dispatch: ClassVar[Any] = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _drop_state}

    def __init__(self, path: Path, memory: mmap.mmap, storages: dict[str, Tensor]) -> None:
        super().__init__(memory, encoding="utf-8")
        self._path = path
        self._memory = memory
        self._storages = storages

    def find_class(self, module: str, name: str) -> Any:
        if module == "__builtin__":  # As Python 2 called it.
            module = "builtins"
        full_name = f"{module}.{name}"
        if full_name in GLOBALS:
            return GLOBALS[full_name]
        if unpickle.PLAIN_DATA.fullmatch(full_name) or OTHER_PLAIN_DATA.fullmatch(full_name):
            return unpickle.stand_in(full_name)
        if self._memory.tell() == len(self._memory):
            raise ValueError("it is truncated")
        raise unpickle.needs_code(self._path, full_name)

    def persistent_load(self, pid: Any) -> Tensor:
        _tag, dtype, key, _device, count, storage_view = pid
        if storage_view is not None:
            raise ValueError("it has a view of a storage, as torch wrote before version 0.4")
        if key not in self._storages:
            self._storages[key] = torch.empty(count, dtype=dtype, device="meta")
        return self._storages[key]


def read(path: Path) -> Stored:
    """Return the state dict of a file in this format, as views of the file."""
    try:
        saved = _load(path, mapped(path))
    except ConvertError:
        raise
    except KeyError as error:
        raise unpickle.damaged(path, ValueError(f"it has an unknown instruction or storage, {error}")) from error
    except Exception as error:  # A damaged pickle can raise anything.
        raise unpickle.damaged(path, error) from error
    return state_dict(path, saved)


def _load(path: Path, memory: mmap.mmap) -> Any:
    """Return the saved object.

    It is unpickled twice. The first time gives the storages' sizes, from which their places in the file follow. The
    second time builds the tensors as views of those places.
    """
    storages: dict[str, Tensor] = {}

    def next_pickle() -> Any:
        return _Unpickler(path, memory, storages).load()

    if next_pickle() != MAGIC_NUMBER:
        raise ValueError("it is a pickle that torch.save did not write")
    next_pickle()  # The version.
    next_pickle()  # The system.
    start_of_object = memory.tell()
    next_pickle()  # The object, which fills `storages` with placeholders.
    keys = next_pickle()

    offset = memory.tell()
    for key in keys:
        placeholder = storages[key]
        start = offset + COUNT_BYTES
        if start + placeholder.nbytes > len(memory):
            raise ValueError("it is truncated")
        if int.from_bytes(memory[offset:start], "little") != len(placeholder):
            raise ValueError("a storage has another size than its tensors expect")
        storages[key] = view(memory, start, placeholder.dtype, (len(placeholder),))
        offset = start + placeholder.nbytes
    memory.seek(start_of_object)
    return next_pickle()
