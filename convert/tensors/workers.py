"""Threads for work that comes in blocks."""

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
    """Once glibc has freed this much at once, it reuses blocks' memory instead of asking for fresh pages."""
    torch.empty(REUSED_BYTES, dtype=torch.uint8)
