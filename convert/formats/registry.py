"""The formats that can be written."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Protocol, cast

from convert.files.jsonfile import Json
from convert.formats.sink import Sink
from convert.formats.stream import Blocks
from convert.tensors.encodings import Encoded


class Format(Protocol):
    def payload(self, tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
        """The tensors, in the order in which they are written."""

    def write(self, sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None: ...


def format_named(name: str) -> Format:
    """Each is a module here, imported only when it is used."""
    return cast(Format, import_module(f"convert.formats.{name}"))
