"""The two ends of a streamed write: blocks prepared on all cores, and a file that hashes and syncs as it grows."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from convert.files.digests import Digest
from convert.tensors.encodings import Encoded
from convert.tensors.workers import block_workers

ALIGNMENT = 64
QUEUE_LENGTH = 16
SYNC_EVERY_BYTES = 256 * 2**20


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


class Sink:
    """A file that only grows. What is handed to `write` must not change afterwards."""

    def __init__(self, file: BinaryIO, hasher: ThreadPoolExecutor, syncer: ThreadPoolExecutor) -> None:
        self._file, self._hasher, self._syncer = file, hasher, syncer
        self._sha256 = hashlib.sha256()
        self._hashing: deque[Future[None]] = deque()
        self._syncing: list[Future[None]] = []
        self._size = 0

    def write(self, data: bytes | memoryview) -> int:
        self._hashing.append(self._hasher.submit(self._sha256.update, data))
        self._size += self._file.write(data)
        if len(self._hashing) > QUEUE_LENGTH:
            self._hashing.popleft().result()
        if self._size // SYNC_EVERY_BYTES > len(self._syncing):
            self._syncing.append(self._syncer.submit(os.fsync, self._file.fileno()))
        return len(data)

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        self._file.flush()

    def finish(self) -> Digest:
        self.flush()
        os.fsync(self._file.fileno())
        for task in (*self._hashing, *self._syncing):
            task.result()
        return Digest(sha256=self._sha256.hexdigest(), size=self._size)


@contextmanager
def create(path: Path) -> Iterator[Sink]:
    with path.open("xb") as file, ThreadPoolExecutor(1) as hasher, ThreadPoolExecutor(1) as syncer:
        try:
            yield Sink(file, hasher, syncer)
        finally:
            syncer.shutdown(cancel_futures=True)
