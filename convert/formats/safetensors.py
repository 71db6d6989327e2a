"""The safetensors format. Its library reads; it has no streaming writer, so that is here."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from convert.errors import ConvertError, first_line
from convert.files.jsonfile import Json
from convert.formats.stream import ALIGNMENT, Blocks, Sink
from convert.tensors.encodings import Encoded

CODES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16", torch.float64: "F64"}


def read(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, framework="pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys()}
    except (SafetensorError, RuntimeError, TypeError, ValueError) as error:
        raise ConvertError(
            f"{path} cannot be read as safetensors: {first_line(error)}\n"
            "If it is truncated or damaged, download or save it again."
        ) from error


def placeholder(name: str, code: str, shape: list[int]) -> Tensor:
    """Stands for a tensor of which only the header has been fetched."""
    dtype = next((dtype for dtype, known in CODES.items() if known == code), torch.uint8)
    try:
        return torch.empty(shape, dtype=dtype, device="meta")
    except (RuntimeError, TypeError) as error:
        raise ConvertError(f"The header gives {name} the impossible shape {shape}.") from error


def payload(tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
    """The format cannot share data between names."""
    return tensors.values()


def write(sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
    header: Json = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in tensors.items():
        span = [offset, offset + tensor.nbytes]
        header[name] = {"dtype": CODES[tensor.encoding.dtype], "shape": tensor.values.shape, "data_offsets": span}
        offset += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    sink.write(len(text).to_bytes(8, "little") + text)
    for tensor in payload(tensors):
        for block in blocks.of(tensor):
            sink.write(block)
