"""Hints to glibc's allocator, which keeps much of what a large vocabulary leaves behind. Elsewhere they do nothing."""

import ctypes
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
LARGEST_REUSED_BYTES = 8 * 2**20


def release_freed_memory() -> None:
    _call("malloc_trim", 0)


def limit_kept_memory() -> None:
    """By itself it comes to keep 64 MiB for each thread. This cannot be undone, so only a command may do it."""
    _call("mallopt", M_MMAP_THRESHOLD, LARGEST_REUSED_BYTES)
    _call("mallopt", M_TRIM_THRESHOLD, 2 * LARGEST_REUSED_BYTES)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
