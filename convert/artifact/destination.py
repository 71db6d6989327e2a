"""An artifact's folder, written by one run at a time, without losing anything of the user's.

A new folder is built beside its place. One that exists is never moved, since a program may be working in it, and is
rebuilt from within, since its parent may be read-only or on another disk.
"""

import os
import time
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from convert.artifact.manifest import MANIFEST, Manifest, is_file_name, read_manifest
from convert.artifact.workspace import Workspace
from convert.console.text import say
from convert.errors import ConvertError
from convert.files import paths
from convert.files.digests import Digests
from convert.files.disk import replace_file, sync_file
from convert.files.lock import locked

HIDDEN = ".convert-"
ANY_LOCK_FILE = f".*{HIDDEN}lock"


class Destination:
    """The folder to publish in. Its lock file and workspaces are hidden beside it or, if it exists, inside it."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if any(part.is_symlink() for part in (self.path, *self.path.parents)):  # Only a loop stays unresolved.
            raise ConvertError(f"out={path} leads through a symbolic link that points to itself. Name a folder.")
        if paths.exists(self.path) and not paths.is_dir(self.path):
            raise ConvertError(f"out={path} is a file. Name a folder.")
        # A site is a path prefix, with which the names of the lock file and the workspaces begin.
        self._beside = self.path.parent / f".{self.path.name}{HIDDEN}"
        self._inside = self.path / HIDDEN
        self._site = self._beside
        self._held: list[Path] = []
        self._syncs: list[Future[None]] = []

    def was_used(self) -> bool:
        """Return whether an earlier run may have left something here."""
        return paths.exists(self.path) or paths.exists(_lock_file(self._beside))

    @contextmanager
    def held(self, wait: bool = True) -> Iterator[None]:
        """Lock the folder. Clear a killed run's workspace on entry, and this run's on exit."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            # Take both locks: another run may have begun before the folder existed, or be able to write only inside it.
            self._hold(self._beside, stack, wait)
            self._site = self._beside
            if paths.exists(self.path):
                self._site = self._inside
                self._hold(self._inside, stack, wait)
            self._syncer = ThreadPoolExecutor(1)
            stack.callback(self._syncer.shutdown, cancel_futures=True)
            yield

    def _hold(self, site: Path, stack: ExitStack, wait: bool) -> None:
        is_locked = stack.enter_context(locked(_lock_file(site), wait))
        if not is_locked:  # Not an error yet: on a read-only disk, the artifact can still be up to date.
            return
        self._held.append(site)
        stack.callback(self._held.remove, site)
        self._clear(site)
        stack.callback(self._clear, site)

    def _clear(self, site: Path) -> None:
        for workspace in Workspace.find(site, self.path):
            try:
                workspace.clear()
            except OSError as error:  # As when another program has one of its files open, on Windows or NFS.
                say(f"Could not clear {workspace.root}: {error}. The next run tries again.")

    def guard(self, new_names: Collection[str], force: bool, digests: Digests) -> None:
        """Refuses to replace anything that may be the user's."""
        for name in new_names:
            if not is_file_name(name):
                raise ConvertError(f"An artifact cannot hold a file named {name!r}. Rename it in the source.")
        manifest = read_manifest(self.path)
        ours = {MANIFEST, *manifest.files} if manifest else set()
        if foreign := _in_the_way(self.path, {*new_names, *ours}, ours):
            raise ConvertError(
                f"{self.path} already holds {', '.join(foreign)}, which no manifest of ours lists.\n"
                "Such files are never replaced, even with force=true. Move them, or choose another out=."
            )
        if force or not manifest:
            return
        mismatches = manifest.mismatches(self.path, digests)
        changed = [name for name, state in mismatches.items() if state == "changed"]
        if changed:
            raise ConvertError(
                f"{', '.join(changed)} in {self.path} changed after it was written; it may be your own work.\n"
                "Choose another out=, or pass force=true to replace it."
            )

    def staging(self) -> Path:
        """Create and return an empty folder in which to write the new artifact and its manifest."""
        if self._site not in self._held:
            lock_file = _lock_file(self._site)
            raise ConvertError(f"Cannot write {lock_file}.\nMake its folder writable, or choose another out=.")
        self._workspace = Workspace.create(self._site, self.path)
        return self._workspace.partial

    def begin_sync(self, staged: Path) -> None:
        """Start an fsync in the background, so that a slow disk works while the run does. `publish` waits for it."""
        self._syncs.append(self._syncer.submit(sync_file, staged))

    def publish(self) -> None:
        """Move the staged artifact into its place. Call `guard` just before."""
        self._workspace.publish(self._syncs)

    def update_manifest(self, manifest: Manifest) -> None:
        replace_file(self.path / MANIFEST, manifest.to_bytes(), scratch=self.staging() / MANIFEST)


def clear_abandoned(parent: Path, wait_seconds: float = 0) -> None:
    """Clear up after killed runs on any folder in `parent`, and leave running ones alone.

    Wait up to `wait_seconds` for the locks, since a killed process holds its lock until its memory has been freed.
    """
    deadline = time.monotonic() + wait_seconds
    while True:
        for lock_file in parent.glob(ANY_LOCK_FILE):
            name = lock_file.name[1:].removesuffix(f"{HIDDEN}lock")
            with suppress(OSError, ConvertError), Destination(parent / name).held(wait=False):
                pass
        if time.monotonic() >= deadline or not any(parent.glob(ANY_LOCK_FILE)):
            return
        time.sleep(0.05)


def _lock_file(site: Path) -> Path:
    return Path(f"{site}lock")


def _in_the_way(folder: Path, names: set[str], ours: set[str]) -> list[str]:
    """Return the user's files and folders that have one of these names, or stand where they need a real subfolder."""
    obstacles = [name for name in names if name not in ours or paths.is_dir(folder / name)]
    subfolders = {name.partition("/")[0] for name in names if "/" in name}
    for name in subfolders:
        path = folder / name
        if path.is_symlink() or not paths.is_dir(path):
            obstacles.append(name)
    return sorted(name for name in obstacles if os.path.lexists(folder / name))
