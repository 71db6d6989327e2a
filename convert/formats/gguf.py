"""The GGUF format. Its package's writer takes whole tensors, and its reader needs seconds for a vocabulary."""

import mmap
import struct
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gguf import GGUF_DEFAULT_ALIGNMENT, GGUF_MAGIC, GGUF_VERSION, GGMLQuantizationType, GGUFValueType, Keys

from convert.errors import ConvertError, first_line
from convert.files.disk import Json
from convert.formats.sink import Blocks, Sink
from convert.formats.stored import Stored, mapped, view
from convert.tensors import lazy
from convert.tensors.encodings import Encoded
from convert.tensors.lazy import Lazy, Shape
from convert.tensors.precision import ENCODINGS
from convert.tensors.quantised.encodings import QUANTISED

TYPES = {"float32": "F32", "float16": "F16", "bfloat16": "BF16"} | {name: name.upper() for name in QUANTISED}
NUMBERS = {
    GGUFValueType[name]: struct.Struct(f"<{code}")
    for name, code in zip(
        ("UINT8", "INT8", "UINT16", "INT16", "UINT32", "INT32", "UINT64", "INT64", "FLOAT32", "FLOAT64", "BOOL"),
        "BbHhIiQqfd?",
        strict=True,
    )
}
KINDS = {
    bool: GGUFValueType.BOOL,
    int: GGUFValueType.UINT32,
    float: GGUFValueType.FLOAT32,
    str: GGUFValueType.STRING,
    list: GGUFValueType.ARRAY,
}


def payload(tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
    return tensors.values()


def packed(metadata: Json) -> dict[str, bytes]:
    """As `write` takes it. A vocabulary is then a fifth of its size as a list."""
    kinds = {key: KINDS[type(value)] for key, value in metadata.items()}
    return {key: struct.pack("<I", kind) + _packed(metadata[key], kind) for key, kind in kinds.items()}


def write(sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
    header, offset = bytearray(struct.pack("<IIQQ", GGUF_MAGIC, GGUF_VERSION, len(tensors), len(metadata))), 0
    for key, value in metadata.items():
        header += _text(key) + value
    for name, tensor in tensors.items():
        shape, kind = tensor.values.shape, GGMLQuantizationType[TYPES[tensor.encoding.name]]
        header += _text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        offset += tensor.nbytes + -tensor.nbytes % GGUF_DEFAULT_ALIGNMENT
    sink.write(bytes(header))
    for tensor in payload(tensors):
        sink.write(bytes(-sink.tell() % GGUF_DEFAULT_ALIGNMENT))
        for block in blocks.of(tensor):
            sink.write(block)
    sink.write(bytes(-sink.tell() % GGUF_DEFAULT_ALIGNMENT))


def _text(text: str) -> bytes:
    data = text.encode()
    return len(data).to_bytes(8, "little") + data


def _packed(value: Any, kind: GGUFValueType) -> bytes:
    if kind == GGUFValueType.STRING:
        return _text(value)
    if kind == GGUFValueType.ARRAY:
        inner = KINDS[type(value[0])] if value else GGUFValueType.STRING
        inner = GGUFValueType.INT32 if inner == GGUFValueType.UINT32 else inner
        pack: Any = _text if inner == GGUFValueType.STRING else NUMBERS[inner].pack
        return struct.pack("<IQ", inner, len(value)) + b"".join(map(pack, value))
    return NUMBERS[kind].pack(value)


def read(path: Path) -> Stored:
    memory = mapped(path)
    try:
        _, version, tensor_count, key_count = struct.unpack("<IIQQ", memory.read(24))
        if version != GGUF_VERSION:
            raise ValueError(f"its version is {version}")
        metadata = {_read_text(memory): _read_value(memory, _read_number(memory, 4)) for _ in range(key_count)}
        entries = [_read_entry(memory) for _ in range(tensor_count)]
        start = memory.tell() + -memory.tell() % metadata.get(Keys.General.ALIGNMENT, GGUF_DEFAULT_ALIGNMENT)
        return Stored({name: _tensor(memory, start + at, kind, shape) for name, shape, kind, at in entries}, metadata)
    except (struct.error, ValueError, OverflowError, RecursionError, TypeError, ZeroDivisionError) as error:
        raise ConvertError(f"{path} cannot be read as GGUF: {first_line(error)}") from error


def _read_number(memory: mmap.mmap, size: int) -> int:
    if len(data := memory.read(size)) < size:
        raise ValueError("it is truncated")
    return int.from_bytes(data, "little")


def _read_text(memory: mmap.mmap) -> str:
    return memory.read(_read_number(memory, 8)).decode()


def _read_value(memory: mmap.mmap, kind: int) -> Any:
    if kind == GGUFValueType.STRING:
        return _read_text(memory)
    if kind == GGUFValueType.ARRAY:
        inner, count = _read_number(memory, 4), _read_number(memory, 8)
        if number := NUMBERS.get(GGUFValueType(inner)):
            return np.frombuffer(memory.read(count * number.size), number.format, count).tolist()
        return [_read_value(memory, inner) for _ in range(count)]
    scalar = NUMBERS[GGUFValueType(kind)]
    (value,) = scalar.unpack(memory.read(scalar.size))
    # The shortest decimal that rounds to it: 1e-05, as the config had it.
    return float(str(np.float32(value))) if kind == GGUFValueType.FLOAT32 else value


def _read_entry(memory: mmap.mmap) -> tuple[str, Shape, int, int]:
    name, sides = _read_text(memory), [_read_number(memory, 8) for _ in range(_read_number(memory, 4))]
    return name, tuple(sides[::-1]), _read_number(memory, 4), _read_number(memory, 8)


def _tensor(memory: mmap.mmap, offset: int, kind: int, shape: Shape) -> Lazy:
    names = {GGMLQuantizationType[theirs]: ours for ours, theirs in TYPES.items()}
    if GGMLQuantizationType(kind) not in names or not 0 < min(shape) <= max(shape) < 2**31:
        raise ValueError(f"it has a {GGMLQuantizationType(kind).name} tensor of shape {shape}, which is not supported")
    encoding = ENCODINGS[names[GGMLQuantizationType(kind)]]
    if encoding.block == 1:
        return lazy.stored(view(memory, offset, encoding.dtype, shape))
    if shape[-1] % encoding.block:
        raise ValueError(f"it has a tensor of shape {shape}, which does not divide into blocks")
    rows = view(memory, offset, torch.uint8, (*shape[:-1], encoding.size(shape[-1:])))
    return lazy.packed(lazy.stored(rows), encoding)
