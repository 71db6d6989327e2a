"""Generation beside the checks. It waits for memory, so a few cores are nearly as fast at it as all of them."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from typing import TypeVar

import torch

from convert.model.kernels import without_tf32
from convert.tensors.workers import start_with_threads

T = TypeVar("T")
Cores = Callable[[], int]  # How many the work may use now. It raises once the work is not wanted.


@contextmanager
def aside(work: Callable[[Cores], T], device: torch.device) -> Iterator[Callable[[], T]]:
    """Starts the work on half the cores, and gives the way to wait for it, on all of them."""
    cores, is_awaited, is_over = torch.get_num_threads(), threading.Event(), threading.Event()
    if device.type != "cpu" or cores == 1:  # Only this thread drives a device: MPS crashes under two.
        yield lambda: work(lambda: cores)
        return

    def share() -> int:
        if is_over.is_set():
            raise CancelledError
        return cores if is_awaited.is_set() else cores // 2

    def result() -> T:
        is_awaited.set()
        while wait([started], timeout=0.1).not_done:
            pass  # A signal that reaches another thread does not end a plain wait.
        return started.result()

    # Both threads set and restore the whole process's precision, so it is set around them.
    with without_tf32(), ThreadPoolExecutor(1, initializer=start_with_threads, initargs=(cores,)) as thread:
        started = thread.submit(copy_context().run, work, share)
        try:
            yield result
        finally:
            is_over.set()
            wait([started])
            torch.set_num_threads(cores)
