"""Two hints to glibc's allocator. Any other is unaffected."""

import ctypes
import sys

import torch

REUSED_BYTES = 12 * 2**20


def reuse_blocks() -> None:
    """Once it has freed this much at once, it reuses blocks' memory instead of asking the kernel for fresh pages."""
    torch.empty(REUSED_BYTES, dtype=torch.uint8)


def release_freed_memory() -> None:
    """Parsing a large vocabulary leaves a hundred megabytes in pieces too small for any tensor."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
