"""Runs generation in the background, during verification."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

import torch

from convert.model.kernels import without_tf32
from convert.tensors.workers import start_with_threads

type Cores = Callable[[], int]  # Returns how many cores the work may use, or raises once the work is cancelled.


@contextmanager
def in_background[T](work: Callable[[Cores], T], device: torch.device) -> Iterator[Callable[[], T]]:
    """Start the work in another thread. Yield a function that waits for its result."""
    cores = torch.get_num_threads()
    if device.type != "cpu" or cores == 1:  # Only this thread drives a device: MPS crashes under two.
        yield partial(work, lambda: cores)
        return

    is_cancelled = threading.Event()
    is_awaited = threading.Event()

    def available_cores() -> int:
        if is_cancelled.is_set():
            raise CancelledError
        if not is_awaited.is_set():  # The other cores are busy, so handing them work would only cost time.
            return 1
        return cores

    def result() -> T:
        is_awaited.set()
        while wait([started], timeout=0.1).not_done:
            pass  # Poll, because Ctrl-C does not end a plain wait if the signal reaches another thread.
        return started.result()

    # Both threads set and restore the whole process's precision, so it is set around them.
    with without_tf32(), ThreadPoolExecutor(1, initializer=start_with_threads, initargs=(cores,)) as thread:
        started = thread.submit(copy_context().run, work, available_cores)
        try:
            yield result
        finally:
            is_cancelled.set()
            wait([started])
            torch.set_num_threads(cores)
