"""An artifact's folder, replaced in one step, by one run at a time, without losing anything of the user's.

Beside the folder, a run keeps a lock file and a work folder. In the work folder:
  partial/  is being written, and is all ours;
  spare/    is a complete artifact, about to be swapped in or just swapped out;
  aside/    is the old artifact, in the middle of a swap that takes more than one rename.
"""

import ctypes
import fcntl
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from convert.artifact.manifest import MANIFEST, Manifest, read_manifest
from convert.console.text import say
from convert.errors import ConvertError
from convert.files.digests import Digests
from convert.files.disk import replace_file, sync

LOCK_SUFFIX = ".convert-lock"


class Destination:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if self.path.exists() and not self.path.is_dir():
            raise ConvertError(f"out={path} is a file. Name a folder.")
        if Path.cwd().is_relative_to(self.path) or os.path.ismount(self.path):
            raise ConvertError(
                f"out={path} is the working directory, above it, or a mount point, and an artifact's folder "
                f"is swapped whole.\nName a folder inside it, such as out={path / 'model'}."
            )
        self._lock_file = self.path.with_name(f".{self.path.name}{LOCK_SUFFIX}")
        self._work = self.path.with_name(f".{self.path.name}.convert-work")

    def was_used(self) -> bool:
        return any(path.exists() for path in (self.path, self._work, self._lock_file))

    @contextmanager
    def held(self, wait: bool = True) -> Iterator[None]:
        """Waits for its turn, and clears up both after a killed run and after this one."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):
            yield  # An artifact on a read-only disk can still be up to date.
            return
        with _locked(self._lock_file, wait):
            self._tidy()
            try:
                yield
            finally:
                self._tidy()

    def guard(self, new_names: Collection[str], force: bool, digests: Digests) -> None:
        """Refuses to replace anything that may be the user's."""
        manifest = read_manifest(self.path)
        ours = _own_names(manifest)
        taken = [name for name in {*new_names, *ours} if os.path.lexists(self.path / name)]
        if foreign := sorted(name for name in taken if name not in ours or (self.path / name).is_dir()):
            raise ConvertError(
                f"{self.path} already holds {', '.join(foreign)}, which no manifest of ours lists.\n"
                "Such files are never replaced, even with force=true. Move them, or choose another out=."
            )
        folders = [self.path, *self.path.iterdir()] if self.path.exists() else []
        for folder in (path for path in folders if path.is_dir() and not path.is_symlink()):
            if not os.access(folder, os.W_OK) or os.path.ismount(folder):
                raise ConvertError(
                    f"{folder} is read-only or a mount point, so it could not be carried over to the new artifact.\n"
                    "Make it writable, move it away, or choose another out=."
                )
        mismatches = manifest.mismatches(self.path, digests) if manifest and not force else {}
        if changed := [name for name, state in mismatches.items() if state == "changed"]:
            raise ConvertError(
                f"{', '.join(changed)} in {self.path} changed after it was written; it may be your own work.\n"
                "Choose another out=, or pass force=true to replace it."
            )

    def staging(self) -> Path:
        (self._work / "partial").mkdir(parents=True)
        return self._work / "partial"

    def publish(self) -> None:
        partial, spare = self._work / "partial", self._work / "spare"
        for path in (*partial.iterdir(), partial):
            sync(path)
        partial.rename(spare)
        if self.path.exists():
            shutil.copymode(self.path, spare)
            if not _exchange(spare, self.path):
                self.path.rename(self._work / "aside")
                spare.rename(self.path)
        self._tidy()

    def update_manifest(self, manifest: Manifest) -> None:
        replace_file(self.path / MANIFEST, manifest.to_bytes(), scratch=self.staging() / MANIFEST)

    def _tidy(self) -> None:
        if not self._work.exists():
            return
        for complete in (self._work / "spare", self._work / "aside"):
            if complete.exists() and self.path.exists():
                self._retire(complete)
            elif complete.exists():
                complete.rename(self.path)
        sync(self.path.parent)
        shutil.rmtree(self._work)

    def _retire(self, old: Path) -> None:
        """Hands the user's files to the new folder, then deletes ours."""
        ours = _own_names(read_manifest(old))
        for entry in [entry for entry in old.iterdir() if entry.name not in ours]:
            kept = self.path / entry.name
            while os.path.lexists(kept):
                kept = kept.with_name(f"{kept.name}.recovered")
            try:
                entry.rename(kept)
            except OSError as error:
                raise ConvertError(f"{error}\nYour files are safe in {old}. Move them to {self.path}.") from error
        sync(self.path)
        sync(self.path.parent)
        old.rename(self._work / f"{old.name}-retired")


def clear_abandoned(parent: Path) -> None:
    """Clears up after killed runs on any folder in `parent`, and leaves running ones alone."""
    for lock_file in parent.glob(f".*{LOCK_SUFFIX}"):
        name = lock_file.name[1:].removesuffix(LOCK_SUFFIX)
        with suppress(OSError, ConvertError), Destination(parent / name).held(wait=False):
            pass


def _own_names(manifest: Manifest | None) -> set[str]:
    return {MANIFEST, *manifest.files} if manifest else set()


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders atomically, where the system can: Linux on a local file system."""
    current_directory, rename_exchange = -100, 2
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = current_directory, bytes(first), current_directory, bytes(second), rename_exchange
    return renameat2 is not None and renameat2(*arguments) == 0


@contextmanager
def _locked(path: Path, wait: bool) -> Iterator[None]:
    """The kernel drops the lock if we are killed. Unlike filelock's, the file does not stay behind."""
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if not wait:
                    raise
                say("Waiting for another run that is using the same folder.")
                fcntl.flock(file, fcntl.LOCK_EX)
            try:
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:  # The last holder removed the file that we waited on.
                continue
            try:
                yield
            finally:
                path.unlink()
            return
