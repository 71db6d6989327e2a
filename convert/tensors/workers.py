"""Threads for work that comes in blocks."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

MAX_WORKERS = 8  # More would only wait for the one thread that hashes, or for Python's lock.


@contextmanager
def block_workers() -> Iterator[ThreadPoolExecutor]:
    """A block a core beats all cores on each block, and NumPy uses only one by itself."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(min(threads, MAX_WORKERS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
