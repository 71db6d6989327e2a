"""The formats that can be written."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from convert.formats import pth, safetensors
from convert.formats.stream import Blocks, Sink
from convert.tensors.encodings import Encoded


class Format(NamedTuple):
    payload: Callable[[Mapping[str, Encoded]], Iterable[Encoded]]  # The tensors, in the order in which it writes them.
    write: Callable[[Sink, Mapping[str, Encoded], Blocks], None]


FORMATS = {"pth": Format(pth.payload, pth.write), "safetensors": Format(safetensors.payload, safetensors.write)}
