"""Free space and durability."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from convert.console.text import size_text
from convert.errors import ConvertError


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Needs that fall on one file system add up."""
    total: Counter[int] = Counter()
    for path, size in needs:
        existing = next(folder for folder in (path, *path.parents) if folder.exists())
        device, free = existing.stat().st_dev, shutil.disk_usage(existing).free
        total[device] += size
        if total[device] > free:
            raise ConvertError(
                f"Not enough disk space for {path}: {size_text(total[device])} needed, {size_text(free)} free.\n"
                "Free some space, or choose another disk: out= for artifacts, HF_HOME for downloads."
            )


def sync(path: Path) -> None:
    """Put a file's data, or a folder's list of entries, on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes, scratch: Path) -> None:
    """Readers see the old content or the new, never a part."""
    scratch.write_bytes(content)
    sync(scratch)
    scratch.replace(path)
