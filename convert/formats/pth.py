"""PyTorch's format: a zip of one pickle and one record a storage. torch.load reads; we stream the writing.

What is written is an uncompressed zip64 with valid CRCs, and each tensor starts on a 64-byte boundary.
"""

import io
import math
import mmap
import os
import pickle
import struct
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import torch
from isal.isal_zlib import crc32
from torch import Tensor

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.formats import unpickle
from convert.formats.sink import ALIGNMENT, Blocks, Sink
from convert.formats.state_dict import state_dict
from convert.formats.stored import Stored, mapped, view
from convert.tensors.encodings import Encoded

LOCAL_HEADER = 30  # Bytes, before a record's name.
CRC_FOLLOWS = 0x08
STORAGES = {torch.float32: "FloatStorage", torch.bfloat16: "BFloat16Storage", torch.float16: "HalfStorage"}


def read_zip(path: Path) -> Stored:
    try:
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
            # Mapped, a compressed record would load without complaint, as noise.
            if any(record.compress_type != zipfile.ZIP_STORED for record in records):
                raise ConvertError(
                    f"{path} is a compressed archive, which torch.save does not write.\n"
                    "Unpack it if it holds a checkpoint; otherwise load it with torch.load and save it again."
                )
        memory = mapped(path)
        spans = {_data_offset(memory, record): record for record in records}
        _check_crcs(memory, spans)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error, OverflowError) as error:
        raise unpickle.damaged(path, error) from error
    start = next((memory[at : at + 2] for at, record in spans.items() if record.filename.endswith("data.pkl")), b"")
    if _fits_in_memory(len(memory)):
        return state_dict(path, unpickle.load(path, start, map_location="cpu", mmap=True))

    def place(tensor: Tensor) -> Tensor:
        """torch's own map reserves memory for the whole file. On the meta device it only tells where the data is."""
        offset = getattr(tensor.untyped_storage(), "_checkpoint_offset", None)
        if offset not in spans or spans[offset].file_size != tensor.untyped_storage().nbytes():
            raise ConvertError(f"{path} is too large for this torch to map. Upgrade torch, or save it in shards.")
        data = view(memory, offset, tensor.dtype, (spans[offset].file_size // tensor.itemsize,))
        return data.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    return state_dict(path, unpickle.load(path, start, map_location="meta"), place)


def read_legacy(path: Path, start: bytes) -> Stored:
    return state_dict(path, unpickle.load(path, start, map_location="cpu"))


def _fits_in_memory(size: int) -> bool:
    return sys.platform != "linux" or size < 0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _data_offset(memory: mmap.mmap, record: zipfile.ZipInfo) -> int:
    name_length, extra_length = struct.unpack_from("<HH", memory, record.header_offset + LOCAL_HEADER - 4)
    return record.header_offset + LOCAL_HEADER + name_length + extra_length


def _check_crcs(memory: mmap.mmap, spans: Mapping[int, zipfile.ZipInfo]) -> None:
    """torch never reads them, and can be told to write none."""
    if sum(record.file_size for record in spans.values()) > len(memory):
        raise zipfile.BadZipFile("its records overlap, or it is truncated")
    data = memoryview(memory)
    for offset, record in spans.items() if any(record.CRC for record in spans.values()) else ():
        if crc32(data[offset : offset + record.file_size]) != record.CRC:
            raise zipfile.BadZipFile(f"its record {record.filename} fails its CRC")


def payload(tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
    """A tensor that has several names is stored once."""
    return dict.fromkeys(tensors.values())


def write(sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
    keys = {tensor: str(index) for index, tensor in enumerate(payload(tensors))}
    contents: dict[str, Iterable[bytes | memoryview]] = {
        "data.pkl": [_pickled(tensors, keys)],
        "byteorder": [b"little"],
        **{f"data/{key}": blocks.of(tensor) for tensor, key in keys.items()},
        "version": [b"3\n"],
    }
    records = [_write_record(sink, name, chunks) for name, chunks in contents.items()]
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as directory:
        directory.filelist.extend(records)


def _write_record(sink: Sink, name: str, chunks: Iterable[bytes | memoryview]) -> zipfile.ZipInfo:
    """With its CRC after its data, so that the file is hashed in one pass. zipfile's own CRC is ten times slower."""
    record = _aligned_record(name, sink.tell())
    record.header_offset, record.flag_bits, record.external_attr, record.CRC = sink.tell(), CRC_FOLLOWS, 0o600 << 16, 0
    sink.write(record.FileHeader(zip64=True))
    for chunk in chunks:
        record.CRC = crc32(chunk, record.CRC)
        record.file_size += sink.write(chunk)
    record.compress_size = record.file_size
    sink.write(struct.pack("<4sLQQ", b"PK\x07\x08", record.CRC, record.file_size, record.file_size))
    return record


def _aligned_record(name: str, offset: int) -> zipfile.ZipInfo:
    record = zipfile.ZipInfo(f"archive/{name}")
    zip64_field, padding_header = 20, 4
    padding = -(offset + LOCAL_HEADER + len(record.filename) + zip64_field + padding_header) % ALIGNMENT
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
