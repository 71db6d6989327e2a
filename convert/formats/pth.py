"""PyTorch's format: a zip of one pickle and one record a storage. torch.load reads; we stream the writing."""

import io
import math
import pickle
import re
import struct
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor

from convert.errors import ConvertError, first_line
from convert.files.jsonfile import Json
from convert.formats.stream import ALIGNMENT, Blocks, Sink
from convert.tensors.encodings import Encoded

STATE_DICT_KEYS = ("model_state_dict", "state_dict", "model", "module")
STORAGES = {torch.float32: "FloatStorage", torch.bfloat16: "BFloat16Storage", torch.float16: "HalfStorage"}


def read_zip(path: Path) -> dict[str, Tensor]:
    try:
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
            is_stored = all(record.compress_type == zipfile.ZIP_STORED for record in records)
            # torch can be told to write no CRCs, and never reads them.
            if is_stored and any(record.CRC for record in records) and (name := archive.testzip()):
                raise zipfile.BadZipFile(f"its record {name} fails its CRC")
    except (zipfile.BadZipFile, NotImplementedError, ValueError, EOFError, RuntimeError, OSError) as error:
        raise _damaged(path, error) from error
    # Mapped, a compressed record would load without complaint, as noise.
    if not is_stored:
        raise ConvertError(
            f"{path} is a compressed archive, which torch.save does not write.\n"
            "Unpack it if it holds a checkpoint; otherwise load it with torch.load and save it again."
        )
    return _load(path, mmap=True)


def read_legacy(path: Path) -> dict[str, Tensor]:
    return _load(path, mmap=False)


def _load(path: Path, mmap: bool) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            saved = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except Exception as error:  # A damaged pickle can raise anything.
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise ConvertError(
                f"{path} needs code to load ({code[1]}), and code from a checkpoint is never run.\n"
                "Where you trust it, load it yourself and save only model.state_dict()."
            ) from error
        raise _damaged(path, error) from error
    return _state_dict(path, saved)


def _damaged(path: Path, error: Exception) -> ConvertError:
    # torch wraps a pickle's error in advice to switch weights_only off.
    cause = error.__context__ if isinstance(error, pickle.UnpicklingError) else None
    return ConvertError(
        f"{path} cannot be read as a PyTorch file: {first_line(cause or error)}\n"
        "If it is truncated or damaged, download or save it again."
    )


def _state_dict(path: Path, saved: object) -> dict[str, Tensor]:
    entries = saved if isinstance(saved, dict) else {}
    entries = next((entries[key] for key in STATE_DICT_KEYS if isinstance(entries.get(key), dict)), entries)
    tensors = {str(name): value.detach() for name, value in entries.items() if isinstance(value, Tensor)}
    if not tensors:
        raise ConvertError(
            f"{path} holds no state dict, neither at its top nor under {', '.join(STATE_DICT_KEYS)}.\n"
            "Save one with torch.save(model.state_dict(), path)."
        )
    for name, tensor in tensors.items():
        if tensor.is_meta or tensor.layout != torch.strided:
            raise ConvertError(f"{name} in {path} is sparse or has no data. Save it as a dense tensor.")
    return tensors


def payload(tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
    """A tensor that has several names is stored once."""
    return dict.fromkeys(tensors.values())


def write(sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
    keys = {tensor: str(index) for index, tensor in enumerate(payload(tensors))}
    # The sink cannot seek, so zipfile puts each CRC after its data and the file is hashed in one pass.
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as archive:

        def add(name: str, chunks: Iterable[bytes | memoryview]) -> None:
            with archive.open(_aligned_record(name, sink.tell()), "w", force_zip64=True) as record:
                for chunk in chunks:
                    record.write(chunk)

        add("data.pkl", [_pickled(tensors, keys)])
        add("byteorder", [b"little"])
        for tensor, key in keys.items():
            add(f"data/{key}", blocks.of(tensor))
        add("version", [b"3\n"])


def _aligned_record(name: str, offset: int) -> zipfile.ZipInfo:
    record = zipfile.ZipInfo(f"archive/{name}")
    fixed_header, zip64_field, padding_header = 30, 20, 4
    padding = -(offset + fixed_header + len(record.filename) + zip64_field + padding_header) % ALIGNMENT
    record.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    return record


@dataclass
class _Storage:
    tensor: Encoded


def _pickled(tensors: Mapping[str, Encoded], keys: Mapping[Encoded, str]) -> bytes:
    """What torch.save would pickle for these tensors, without allocating them."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj: object) -> Any:
            if not isinstance(obj, _Storage):
                return None
            kind = getattr(torch, STORAGES[obj.tensor.encoding.dtype])
            return "storage", kind, keys[obj.tensor], "cpu", math.prod(obj.tensor.values.shape)

        def reducer_override(self, obj: object) -> Any:
            if not isinstance(obj, Encoded):
                return NotImplemented
            shape = obj.values.shape
            strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
            return torch._utils._rebuild_tensor_v2, (_Storage(obj), 0, shape, strides, False, OrderedDict())

    buffer = io.BytesIO()
    pickler = Pickler(buffer, protocol=2)
    pickler.fast = True  # No memo, so the bytes do not depend on which objects Python happens to share.
    pickler.dump(dict(tensors))
    return buffer.getvalue()
