"""Threads for work that comes in blocks, and two hints on their memory to glibc's allocator."""

import ctypes
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

MAX_WORKERS = 8  # More would only wait for the one thread that hashes, or for Python's lock.
REUSED_BYTES = 12 * 2**20


@contextmanager
def block_workers() -> Iterator[ThreadPoolExecutor]:
    """A block a core beats all cores on each block, and NumPy uses only one by itself."""
    reuse_blocks()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(min(threads, MAX_WORKERS), initializer=start_with_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def start_with_threads(count: int) -> None:
    """For a new thread, whose first call to torch takes the count that any other thread set last."""
    torch.get_num_threads()
    torch.set_num_threads(count)


def reuse_blocks() -> None:
    """Once it has freed this much at once, it reuses blocks' memory instead of asking the kernel for fresh pages."""
    torch.empty(REUSED_BYTES, dtype=torch.uint8)


def release_freed_memory() -> None:
    """Parsing a large vocabulary leaves a hundred megabytes in pieces too small for any tensor."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
