"""Reads a chunk from a .distcp file, in which the chunks lie one after another, each as torch.save writes a tensor."""

import io
import struct
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import torch
from isal.isal_zlib import crc32
from torch import Tensor

from convert.errors import ConvertError, first_line
from convert.formats.dcp_metadata import ChunkEntry
from convert.formats.pth import LOCAL_HEADER
from convert.formats.stored import mapped
from convert.formats.unpickle import load_records
from convert.tensors.lazy import Shape

LARGE_PART_BYTES = 4 * 2**30
DAMAGE = (zipfile.BadZipFile, struct.error, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class _Place(NamedTuple):
    """Where a chunk's values lie in its archive.

    This is kept in place of the chunk's tensor. Thousands of small tensors, each allocated between two large blocks,
    would keep the allocator from reusing the blocks' memory.
    """

    storage: slice
    storage_offset: int
    strides: Shape


class Part:
    """A .distcp file, mapped into memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[ChunkEntry, _Place] = {}
        size = path.stat().st_size
        if size > LARGE_PART_BYTES:  # torch's map would reserve memory for the whole file.
            self._memory = memoryview(mapped(path))
        else:  # Python's map keeps the file open, and there can be more ranks than a process may have open files.
            self._memory = torch.from_file(str(path), shared=False, size=size, dtype=torch.uint8).numpy().data

    def values(self, name: str, dtype: torch.dtype, chunk: ChunkEntry) -> Tensor:
        """Return a view of a chunk of the named tensor. The first call checks the chunk's CRC."""
        archive = self._memory[chunk.span.offset : chunk.span.offset + chunk.span.length]
        try:
            if chunk not in self._places:
                self._places[chunk] = self._checked_place(archive, chunk)
            place = self._places[chunk]
            storage = torch.frombuffer(archive[place.storage], dtype=dtype)
            return storage.as_strided(chunk.sizes, place.strides, place.storage_offset)
        except DAMAGE as error:
            raise ConvertError(
                f"The chunk of {name} in {self._path} cannot be read: {first_line(error)}\n"
                "If the file is damaged, download or save the checkpoint again."
            ) from error

    def _checked_place(self, archive: memoryview, chunk: ChunkEntry) -> _Place:
        records = _records(archive)
        storage_offset, sizes, strides = _geometry(self._path, bytes(archive[records["data.pkl"]]))
        if sizes != chunk.sizes:
            raise ValueError(f"its shape is {list(sizes)}, and the metadata's is {list(chunk.sizes)}")
        if "byteorder" in records and archive[records["byteorder"]] != b"little":
            raise ValueError("it was saved on a big-endian machine")
        return _Place(records["data/0"], storage_offset, strides)


def _records(archive: memoryview) -> dict[str, slice]:
    """Return where each record of a zip archive lies, by its name within the archive's top folder."""
    with zipfile.ZipFile(_MemoryFile(archive)) as directory:
        entries = directory.infolist()
    has_crcs = any(entry.CRC for entry in entries)  # torch.save can be told to write none.
    records = {}
    for entry in entries:
        header = entry.header_offset
        name_length, extra_length = struct.unpack_from("<HH", archive, header + LOCAL_HEADER - 4)
        start = header + LOCAL_HEADER + name_length + extra_length
        span = slice(start, start + entry.file_size)
        if has_crcs and crc32(archive[span]) != entry.CRC:
            raise zipfile.BadZipFile(f"its record {entry.filename} fails its CRC")
        records[entry.filename.partition("/")[2]] = span
    return records


class _MemoryFile(io.RawIOBase):
    """A file that reads from memory. io.BytesIO would copy all of it."""

    def __init__(self, memory: memoryview) -> None:
        self._memory = memory
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._memory)}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        rest = self._memory[self._position :]
        content = bytes(rest if size < 0 else rest[:size])
        self._position += len(content)
        return content


@lru_cache(maxsize=256)  # Chunks of one shape have the same pickle.
def _geometry(path: Path, pickled: bytes) -> tuple[int, Shape, Shape]:
    """Return a pickled tensor's offset in its storage, its sizes and its strides."""
    _, storage_offset, sizes, strides, *_ = load_records(path, pickled).arguments
    return storage_offset, sizes, strides
