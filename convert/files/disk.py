"""Reads and writes JSON, checks free space, and syncs files to the disk."""

import errno
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from convert.console.text import size_text
from convert.errors import ConvertError, first_line
from convert.files import paths

type Json = dict[str, Any]
MAX_JSON_MIB = 128
FSYNC_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


def require_space(needs: Iterable[tuple[Path, int]]) -> None:
    """Refuse unless each path has room for its bytes. Sizes on the same file system add up."""
    total: Counter[int] = Counter()
    for path, size in needs:
        existing = next(folder for folder in (path, *path.parents) if paths.exists(folder))
        device = existing.stat().st_dev
        free = shutil.disk_usage(existing).free
        total[device] += size
        if total[device] > free:
            raise ConvertError(
                f"Not enough disk space for {path}: {size_text(total[device])} needed, {size_text(free)} free.\n"
                "Free some space, or choose another disk: out= for artifacts, HF_HOME for downloads."
            )


def sync_file(path: Path) -> None:
    """Put a file's data on the disk."""
    _sync(path, os.O_RDWR, FSYNC_UNSUPPORTED)  # Windows syncs only what is open for writing.


def sync_folder(path: Path) -> None:
    """Put a folder's list of entries on the disk, except on Windows, which cannot open a folder."""
    _sync(path, os.O_RDONLY, (*FSYNC_UNSUPPORTED, errno.EACCES, errno.EPERM, errno.EBADF))


def _sync(path: Path, flags: int, harmless: tuple[int, ...]) -> None:
    """Open a path and fsync it. Ignore an error whose errno is in `harmless`."""
    try:
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in harmless:
            raise


def replace_file(path: Path, content: bytes, scratch: Path) -> None:
    """Replace a file atomically, by writing `scratch` and renaming it."""
    scratch.write_bytes(content)
    sync_file(scratch)
    scratch.replace(path)


def read_json(path: Path) -> Json:
    """Return the JSON object in a file, and refuse any other content."""
    if path.stat().st_size > MAX_JSON_MIB * 2**20:
        raise ConvertError(f"{path} is larger than the limit of {MAX_JSON_MIB} MiB for a JSON file.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ConvertError(f"{path} is not valid JSON: {first_line(error)}. Repair it or download it again.") from error
    if not isinstance(content, dict):
        raise ConvertError(f"{path} must hold a JSON object, in braces.")
    return content


def json_bytes(content: Json) -> bytes:
    """Return the content of an indented JSON file."""
    return (json.dumps(content, indent=2) + "\n").encode()
