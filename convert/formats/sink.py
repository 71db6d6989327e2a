"""Streamed writing: blocks prepared on all cores, into a file that only grows and is hashed and synced as it does."""

import hashlib
import mmap
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import islice
from pathlib import Path

import numpy as np

from convert.files import hash_cache
from convert.files.digests import Digest
from convert.tensors.encodings import Encoded
from convert.tensors.workers import block_workers

BUFFER_BYTES, BUFFERS = 4 * 2**20, 6
ALIGNMENT = 64
QUEUE_LENGTH = 8
SYNC_EVERY_BYTES = 256 * 2**20


class Sink:
    """Gathers what it is given into page-aligned buffers, which one thread hashes while another writes them."""

    def __init__(
        self, file: FileIO, threads: list[ThreadPoolExecutor], hashes: bool, begin_sync: Callable[[], None]
    ) -> None:
        self._file, (self._hasher, self._writer), self._begin_sync = file, threads, begin_sync
        self._hashes, self._sha256, self._fingerprint = hashes, hashlib.sha256(), hash_cache.new_fingerprint()
        self._in_use: deque[tuple[memoryview, list[Future[None]]]] = deque()
        self._buffer, self._size = _new_buffer(), 0

    def write(self, data: bytes | memoryview) -> int:
        rest = memoryview(data)
        while rest:
            start = self._size % BUFFER_BYTES
            count = min(len(rest), BUFFER_BYTES - start)
            # NumPy lets other threads run while it copies.
            np.frombuffer(self._buffer, np.uint8)[start : start + count] = np.frombuffer(rest[:count], np.uint8)
            self._size, rest = self._size + count, rest[count:]
            if start + count == BUFFER_BYTES:
                self._send(self._buffer)
                self._buffer = self._oldest() if len(self._in_use) >= BUFFERS else _new_buffer()
        return len(data)

    def tell(self) -> int:
        return self._size

    def flush(self) -> None:
        """zipfile asks for it. All is written by `finish`."""

    def finish(self) -> Digest | None:
        self._send(self._buffer[: self._size % BUFFER_BYTES])
        while self._in_use:
            self._oldest()
        self._begin_sync()
        if not self._hashes:
            return None
        if self._size >= hash_cache.SMALLEST_BYTES:
            hash_cache.remember(self._fingerprint.hexdigest(), self._size, self._sha256.hexdigest())
        return Digest(sha256=self._sha256.hexdigest(), size=self._size)

    def _send(self, data: memoryview) -> None:
        work = [self._writer.submit(self._put, data)]
        if self._hashes:
            work.append(self._hasher.submit(self._sha256.update, data))
            self._fingerprint.update(data)
        self._in_use.append((data, work))
        if self._size % SYNC_EVERY_BYTES == 0:
            self._begin_sync()

    def _oldest(self) -> memoryview:
        buffer, work = self._in_use.popleft()
        for part in work:
            part.result()
        return buffer

    def _put(self, data: memoryview) -> None:
        if len(data) < BUFFER_BYTES:  # Past the page cache, only whole pages can be written.
            _bypass_cache(self._file, False)
        while data:
            data = data[self._file.write(data) :]


@contextmanager
def create(path: Path, is_read_back: bool, begin_sync: Callable[[Path], None]) -> Iterator[Sink]:
    """Filling the page cache costs a core, and pays only if the file is read again. Its hash can then wait, too."""
    with FileIO(path, "x") as file:
        threads = [ThreadPoolExecutor(1) for _ in range(2)]
        _bypass_cache(file, not is_read_back)
        try:
            yield Sink(file, threads, hashes=not is_read_back, begin_sync=lambda: begin_sync(path))
        finally:
            for thread in threads:
                thread.shutdown(cancel_futures=True)


def _new_buffer() -> memoryview:
    return memoryview(mmap.mmap(-1, BUFFER_BYTES, access=mmap.ACCESS_COPY))


def _bypass_cache(file: FileIO, wanted: bool) -> None:
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # Not every file system can.
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT if wanted else 0)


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
