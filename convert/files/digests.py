"""File hashes, computed in the background and once for each state of a file."""

import hashlib
import mmap
import threading
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple, TypedDict

from convert.files import hash_cache, paths

# Pieces are large because after each one the thread has to win the GIL back from the one that is importing torch.
PIECE_BYTES = 64 * 2**20


class Digest(TypedDict):
    sha256: str
    size: int


class FileState(NamedTuple):
    """Tells, within one run, whether a file has been written to or replaced."""

    size: int
    place: tuple[int, int]
    times: tuple[int, int]


def file_state(path: Path) -> FileState | None:
    """Return the state of a regular file, or None for any other path."""
    if not paths.is_file(path):
        return None
    stat = path.stat()
    return FileState(stat.st_size, (stat.st_dev, stat.st_ino), (stat.st_mtime_ns, stat.st_ctime_ns))


class Digests:
    """Hashes files on background threads, and hashes a file again only if it has changed."""

    def __init__(self, recalls: bool = False) -> None:
        """With `recalls`, the sha256 of a large file is looked up in `hash_cache` first."""
        self._recalls = recalls
        self._pool = ThreadPoolExecutor(4)
        self._closed = threading.Event()
        self._started: dict[FileState | Path, Future[Digest]] = {}

    def begin(self, folder: Path, names: Iterable[str]) -> None:
        """Start hashing those of these files that exist."""
        for name in names:
            if paths.is_file(folder / name):
                self._start(folder / name)

    def of(self, folder: Path, names: Iterable[str]) -> dict[str, Digest]:
        """Return the digest of each file, by name."""
        started = {name: self._start(folder / name) for name in names}
        return {name: digest.result() for name, digest in started.items()}

    def close(self) -> None:
        """Stop all hashing that is still under way."""
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)

    def _start(self, path: Path) -> Future[Digest]:
        state = file_state(path) or path
        if state not in self._started:
            self._started[state] = self._pool.submit(self._hash, path)
        return self._started[state]

    def _hash(self, path: Path) -> Digest:
        state_before = file_state(path)
        size = path.stat().st_size
        if not self._recalls or size < hash_cache.SMALLEST_BYTES:
            return Digest(sha256=self._hexdigest(hashlib.sha256(), path), size=size)
        fingerprint = self._hexdigest(hash_cache.new_fingerprint(), path)
        sha256 = hash_cache.recall(fingerprint, size)
        if sha256 is None:
            sha256 = self._hexdigest(hashlib.sha256(), path)
            if not self._closed.is_set() and file_state(path) == state_before:
                hash_cache.remember(fingerprint, size, sha256)
        return Digest(sha256=sha256, size=size)

    def _hexdigest(self, hasher: hash_cache.Hasher, path: Path) -> str:
        with closing(_pieces(path)) as pieces:
            for piece in pieces:
                if self._closed.is_set():
                    break
                hasher.update(piece)
        return hasher.hexdigest()


def _pieces(path: Path) -> Generator[bytes | memoryview, None, None]:
    if path.stat().st_size < hash_cache.SMALLEST_BYTES:
        yield path.read_bytes()
        return
    # The file is mapped, because copying it would take longer than computing its fingerprint.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as memory:
        for start in range(0, len(memory), PIECE_BYTES):
            with memoryview(memory)[start : start + PIECE_BYTES] as piece:
                yield piece
