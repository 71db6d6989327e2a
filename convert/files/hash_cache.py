"""The sha256 of large files seen before, under a fingerprint of all their bytes that is many times quicker.

xxh3 tells accidents and edits apart, not forgeries: convert.check never relies on it.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Protocol

SMALLEST_BYTES = 8 * 2**20


class Hasher(Protocol):
    def update(self, data: bytes | memoryview, /) -> None: ...

    def hexdigest(self) -> str: ...


def new_fingerprint() -> Hasher:
    import xxhash

    return xxhash.xxh3_128()


def recall(fingerprint: str, size: int) -> str | None:
    with suppress(OSError):
        if re.fullmatch(b"[0-9a-f]{64}", content := _entry(fingerprint, size).read_bytes()):
            return content.decode()
    return None


def remember(fingerprint: str, size: int, sha256: str) -> None:
    with suppress(OSError):  # A cache that cannot be written only costs time.
        entry = _entry(fingerprint, size)
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_text(sha256)


def _entry(fingerprint: str, size: int) -> Path:
    from huggingface_hub import constants

    return Path(
        constants.HF_ASSETS_CACHE, "checkpoint-convert", "default", "sha256", f"{fingerprint}-{size}"
    ).expanduser()
