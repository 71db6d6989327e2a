"""The bytes of an artifact's tensors, prepared in blocks on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

from convert.tensors.encodings import Encoded
from convert.tensors.workers import block_workers

ALIGNMENT = 64
QUEUE_LENGTH = 8


class Blocks:
    """The bytes of a sequence of tensors, prepared a bounded distance ahead of the writer."""

    def __init__(self, tensors: Iterable[Encoded], pool: ThreadPoolExecutor, advance: Callable[[int], None]):
        self._upcoming = (pool.submit(t.read, box) for t in tensors for box in t.values.blocks())
        self._ready = deque(islice(self._upcoming, QUEUE_LENGTH))
        self._advance = advance

    def of(self, tensor: Encoded) -> Iterator[memoryview]:
        """Tensors must be asked for in the order in which they were given."""
        for _ in tensor.values.blocks():
            self._ready.extend(islice(self._upcoming, 1))
            block = self._ready.popleft().result()
            yield block
            self._advance(len(block))


@contextmanager
def prepared(tensors: Iterable[Encoded], advance: Callable[[int], None]) -> Iterator[Blocks]:
    with block_workers() as pool:
        yield Blocks(tensors, pool, advance)
