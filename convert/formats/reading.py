"""Opens a weights file by what it holds, whatever its name says."""

from pathlib import Path

from convert.errors import ConvertError
from convert.formats import pth, safetensors
from convert.formats.stored import Stored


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
