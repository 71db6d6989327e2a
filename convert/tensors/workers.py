"""Threads for work that comes in blocks."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from convert.tensors.memory import reuse_blocks

MAX_WORKERS = 8  # More would only wait for the one thread that hashes, or for Python's lock.


@contextmanager
def block_workers() -> Iterator[ThreadPoolExecutor]:
    """A block a core beats all cores on each block, and NumPy uses only one by itself."""
    reuse_blocks()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(min(threads, MAX_WORKERS))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@contextmanager
def block_map(is_for_numpy: bool) -> Iterator[Callable[..., Iterator[Any]]]:
    """For matrix products, torch's own threads are quicker, unless NumPy prepares each block."""
    with block_workers() if is_for_numpy else nullcontext() as pool:
        yield pool.map if pool else map
