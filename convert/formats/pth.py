"""Reads and writes PyTorch's format: a zip with one pickle, and one record for each storage.

torch.load does the reading. Writing is streamed, into an uncompressed zip64 whose tensors start on 64-byte boundaries.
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

LOCAL_HEADER = 30  # Bytes before a record's name. The last four give the lengths of its name and its extra field.
ZIP64_FIELD = 20  # Bytes that zipfile adds to the extra field.
PADDING_HEADER = 4  # Bytes before the padding in the extra field.
CRC_FOLLOWS = 0x08  # The flag for a record whose CRC and size come after its data.
STORAGES = {
    torch.float32: "FloatStorage",
    torch.bfloat16: "BFloat16Storage",
    torch.float16: "HalfStorage",
    torch.float64: "DoubleStorage",
    torch.int64: "LongStorage",
    torch.int32: "IntStorage",
    torch.int16: "ShortStorage",
    torch.int8: "CharStorage",
    torch.uint8: "ByteStorage",
    torch.bool: "BoolStorage",
}


def read_zip(path: Path) -> Stored:
    """Return the state dict of a file in torch.save's zip format, as views of the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
            # torch would map a compressed record without complaint, and return noise.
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
    start = _pickle_start(memory, spans)
    if _fits_in_memory(len(memory)):
        return state_dict(path, unpickle.load(path, start, map_location="cpu", mmap=True))

    def place(tensor: Tensor) -> Tensor:
        """Return a view of the data of a tensor that was loaded on the meta device."""
        storage = tensor.untyped_storage()
        offset = getattr(storage, "_checkpoint_offset", None)
        if offset not in spans or spans[offset].file_size != storage.nbytes():
            raise ConvertError(f"{path} is too large for this torch to map. Upgrade torch, or save it in shards.")
        data = view(memory, offset, tensor.dtype, (storage.nbytes() // tensor.itemsize,))
        return data.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    # torch's own map reserves memory for the whole file. On the meta device, it only tells where the data is.
    return state_dict(path, unpickle.load(path, start, map_location="meta"), place)


def _fits_in_memory(size: int) -> bool:
    if sys.platform != "linux":
        return True
    return size < 0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _pickle_start(memory: mmap.mmap, spans: Mapping[int, zipfile.ZipInfo]) -> bytes:
    """Return the first two bytes of the archive's pickle, which give its protocol."""
    for offset, record in spans.items():
        if record.filename.endswith("data.pkl"):
            return memory[offset : offset + 2]
    return b""


def _data_offset(memory: mmap.mmap, record: zipfile.ZipInfo) -> int:
    name_length, extra_length = struct.unpack_from("<HH", memory, record.header_offset + LOCAL_HEADER - 4)
    return record.header_offset + LOCAL_HEADER + name_length + extra_length


def _check_crcs(memory: mmap.mmap, spans: Mapping[int, zipfile.ZipInfo]) -> None:
    """Check each record against its CRC, which torch.load never does."""
    if sum(record.file_size for record in spans.values()) > len(memory):
        raise zipfile.BadZipFile("its records overlap, or it is truncated")
    if not any(record.CRC for record in spans.values()):
        return  # torch.save can be told to write no CRCs.
    data = memoryview(memory)
    for offset, record in spans.items():
        if crc32(data[offset : offset + record.file_size]) != record.CRC:
            raise zipfile.BadZipFile(f"its record {record.filename} fails its CRC")


def payload(tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
    """Return the tensors in the order in which they are written. One with several names is stored once."""
    return dict.fromkeys(tensors.values())


def write(sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
    """Write a state dict that torch.load reads."""
    keys = {tensor: str(index) for index, tensor in enumerate(payload(tensors))}
    records = [
        _write_record(sink, "data.pkl", [_pickled(tensors, keys)]),
        _write_record(sink, "byteorder", [b"little"]),
    ]
    for tensor, key in keys.items():
        records.append(_write_record(sink, f"data/{key}", blocks.of(tensor)))
    records.append(_write_record(sink, "version", [b"3\n"]))
    # zipfile writes the central directory when it closes.
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as directory:
        directory.filelist.extend(records)


def _write_record(sink: Sink, name: str, chunks: Iterable[bytes | memoryview]) -> zipfile.ZipInfo:
    """Write a record with its CRC after its data, so that the file is written and hashed in one pass."""
    record = _aligned_record(name, sink.tell())
    record.header_offset = sink.tell()
    record.flag_bits = CRC_FOLLOWS
    record.external_attr = 0o600 << 16  # Unix permissions.
    record.CRC = 0
    sink.write(record.FileHeader(zip64=True))
    for chunk in chunks:
        record.CRC = crc32(chunk, record.CRC)  # zipfile's own CRC is ten times slower.
        record.file_size += sink.write(chunk)
    record.compress_size = record.file_size
    sink.write(struct.pack("<4sLQQ", b"PK\x07\x08", record.CRC, record.file_size, record.file_size))
    return record


def _aligned_record(name: str, offset: int) -> zipfile.ZipInfo:
    """Return a record whose header, written at this offset, is padded so that its data is aligned."""
    record = zipfile.ZipInfo(f"archive/{name}")
    data_offset = offset + LOCAL_HEADER + len(record.filename) + ZIP64_FIELD + PADDING_HEADER
    padding = -data_offset % ALIGNMENT
    record.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    return record


@dataclass
class _Storage:
    """Stands for a tensor's storage in the pickle."""

    tensor: Encoded


def _pickled(tensors: Mapping[str, Encoded], keys: Mapping[Encoded, str]) -> bytes:
    """Return what torch.save would pickle for these tensors, without allocating them."""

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
