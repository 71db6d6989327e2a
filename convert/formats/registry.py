"""Chooses a file format: by name for writing, and by the file's first bytes for reading."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.formats import legacy_pth, pth, safetensors
from convert.formats.sink import Blocks, Sink
from convert.formats.stored import Stored
from convert.tensors.encodings import Encoded


class Format(Protocol):
    """What a format's module provides for writing."""

    def payload(self, tensors: Mapping[str, Encoded]) -> Iterable[Encoded]:
        """Return the tensors in the order in which they are written."""

    def write(self, sink: Sink, tensors: Mapping[str, Encoded], blocks: Blocks, metadata: Json) -> None:
        """Write the whole file."""


def format_named(name: str) -> Format:
    """Import and return the module of this format."""
    return cast(Format, import_module(f"convert.formats.{name}"))


def read_weights(path: Path) -> Stored:
    """Read a weights file, in the format that its first bytes show."""
    with path.open("rb") as file:
        start = file.read(64)
    if start[4:9] == b"\0\0\0\0{":  # A 64-bit length below 4 GiB, then a JSON header.
        return safetensors.read(path)
    if start.startswith(b"PK\x03\x04"):  # A zip archive.
        return pth.read_zip(path)
    if start.startswith(b"\x80"):  # A bare pickle.
        return legacy_pth.read(path)
    if start.startswith(b"GGUF"):
        from convert.formats import gguf  # Imported late, because only GGUF files need the gguf package.

        return gguf.read(path)
    raise ConvertError(f"{path} {_describe_unknown_file(start)}")


def _describe_unknown_file(start: bytes) -> str:
    if not start:
        return "is empty. Download or save it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull` in that clone."
    if start.lstrip().startswith(b"<"):
        return "is an HTML page, probably a server's error page, not the weights. Download it again."
    return "is neither a safetensors nor a PyTorch file. If it is truncated or damaged, download it again."
