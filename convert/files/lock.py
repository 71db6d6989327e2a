"""A lock file that exists only while it is needed. The system drops the lock of a process that is killed."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from filelock import lock_descriptor

from convert.console.text import say

READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
# Windows denies access to a file for the moment that its last holder takes to delete it.
OPEN_ATTEMPTS = 10 if sys.platform == "win32" else 1


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[bool]:
    """Gives False, and holds nothing, where we may not write. Unless it may wait, raises BlockingIOError if busy."""
    while file := _open(path):
        with file:
            _lock(file, wait)
            if _was_deleted(file, path):  # By the holder that we waited for.
                continue
            try:
                yield True
            finally:
                _delete(file, path)
            return
    yield False


def _open(path: Path) -> BinaryIO | None:
    for attempt in range(OPEN_ATTEMPTS):
        time.sleep(0.01 * attempt)
        try:
            return path.open("ab")
        except OSError as error:
            if error.errno not in READ_ONLY:
                raise
    return None


def _lock(file: BinaryIO, wait: bool) -> None:
    try:
        if lock_descriptor(file.fileno(), blocking=False):
            return
    except OSError as error:  # File systems without locks each have their own error number.
        if not wait:
            raise
        say(f"Cannot lock {file.name} ({error.strerror}). Going on: start no other run on the same folder.")
        return
    if not wait:
        raise BlockingIOError(errno.EAGAIN, "Another run holds the lock", file.name)
    say("Waiting for another run that is using the same folder.")
    lock_descriptor(file.fileno())


def _was_deleted(file: BinaryIO, path: Path) -> bool:
    try:
        return not os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return True


def _delete(file: BinaryIO, path: Path) -> None:
    """Never from under the next holder: POSIX needs the lock held for that, and Windows deletes no open file."""
    if sys.platform == "win32":
        file.close()
    with suppress(PermissionError, FileNotFoundError):
        path.unlink()
