"""Compile a plan's quantisation kernels while its weights download. A dtype's first run needs seconds for that."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from convert.artifact.plan import Plan
from convert.tensors.quantised.encodings import Quantised


@contextmanager
def compiling_kernels(plan: Plan | None) -> Iterator[None]:
    """Compile in another thread until the block ends. The kernels that are left compile on their first call."""
    encodings = {tensor.encoding for tensor in plan.tensors.values()} if plan else set()
    thread = ThreadPoolExecutor(1)
    try:
        for encoding in encodings:
            if isinstance(encoding, Quantised):
                thread.submit(encoding.compile)  # A fault here would be met again, and reported, on that first call.
        yield
    finally:
        thread.shutdown(cancel_futures=True)
