"""Finds a format: by its name to write it, and by what a file holds, whatever its name, to read it."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.formats import pth, safetensors
from convert.formats.sink import Blocks, Sink
from convert.formats.stored import Stored
from convert.tensors.encodings import Encoded


class Format(Protocol):
    def payload(self, tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
        """The tensors, in the order in which they are written."""

    def write(self, sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None: ...


def format_named(name: str) -> Format:
    """Each is a module here, imported only when it is used."""
    return cast(Format, import_module(f"convert.formats.{name}"))


def read_weights(path: Path) -> Stored:
    with path.open("rb") as file:
        start = file.read(64)
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return safetensors.read(path)
    if start.startswith(b"PK\x03\x04"):
        return pth.read_zip(path)
    if start.startswith(b"\x80"):
        return pth.read_legacy(path, start[:2])
    if start.startswith(b"GGUF"):
        from convert.formats import gguf

        return gguf.read(path)
    raise ConvertError(f"{path} {_what_instead(start)}")


def _what_instead(start: bytes) -> str:
    if not start:
        return "is empty. Download or save it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in that clone."
    if start.lstrip().startswith(b"<"):
        return "is an HTML page, probably a server's error page, not the weights. Download it again."
    return "is neither a safetensors nor a PyTorch file. If it is truncated or damaged, download it again."
