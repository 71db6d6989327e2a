"""File hashes, computed in the background and once for each state of a file."""

import hashlib
import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypedDict


class Digest(TypedDict):
    sha256: str
    size: int


class FileState(NamedTuple):
    """Tells, within one run, whether a file has been written to or replaced."""

    size: int
    place: tuple[int, int]
    times: tuple[int, int]


def file_state(path: Path) -> FileState | None:
    """None for anything but a file."""
    if not path.is_file():
        return None
    stat = path.stat()
    return FileState(stat.st_size, (stat.st_dev, stat.st_ino), (stat.st_mtime_ns, stat.st_ctime_ns))


class Digests:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(4)
        self._closed = threading.Event()
        self._started: dict[FileState | Path, Future[Digest]] = {}

    def begin(self, folder: Path, names: Iterable[str]) -> None:
        """Get ahead on those of these files that exist."""
        for name in names:
            if (folder / name).is_file():
                self._start(folder / name)

    def _start(self, path: Path) -> Future[Digest]:
        state = file_state(path) or path
        if state not in self._started:
            self._started[state] = self._pool.submit(self._hash, path)
        return self._started[state]

    def of(self, folder: Path, names: Iterable[str]) -> dict[str, Digest]:
        started = {name: self._start(folder / name) for name in names}
        return {name: digest.result() for name, digest in started.items()}

    def close(self) -> None:
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)

    def _hash(self, path: Path) -> Digest:
        # Large reads: each one has to win the GIL back from a main thread that is importing torch.
        sha256, buffer = hashlib.sha256(), memoryview(bytearray(min(path.stat().st_size + 1, 16 * 2**20)))
        with path.open("rb", buffering=0) as file:
            while not self._closed.is_set() and (count := file.readinto(buffer)):
                sha256.update(buffer[:count])
            return Digest(sha256=sha256.hexdigest(), size=file.tell())
