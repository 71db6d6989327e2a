"""The hidden folder in which one run builds an artifact, and the moves that publish it.

  partial/   is the new artifact;
  replaced/  takes the old artifact's files, when the new one goes into a folder that exists.

There, the old files move out, the manifest is replaced, and the new files move in. So at every moment the folder's
manifest lists all that is ours in it, and tells which files a publication that was cut short still lacks.
"""

import glob
import os
import secrets
import shutil
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from convert.artifact.manifest import MANIFEST, listed_files
from convert.errors import ConvertError
from convert.files import paths
from convert.files.disk import sync_file, sync_folder


@dataclass(frozen=True)
class Workspace:
    root: Path
    folder: Path  # Where the artifact is published.

    @classmethod
    def create(cls, prefix: Path, folder: Path) -> "Workspace":
        # A name of its own, so that runs which cannot lock still never write into one file.
        workspace = cls(Path(f"{prefix}{secrets.token_hex(4)}"), folder)
        workspace.partial.mkdir(parents=True)
        return workspace

    @classmethod
    def find(cls, prefix: Path, folder: Path) -> list["Workspace"]:
        """Return the workspaces whose names begin with the prefix."""
        return [cls(root, folder) for root in prefix.parent.glob(glob.escape(prefix.name) + "[0-9a-f]" * 8)]

    @property
    def partial(self) -> Path:
        return self.root / "partial"

    @property
    def replaced(self) -> Path:
        return self.root / "replaced"

    def publish(self, syncs_begun: list[Future[None]]) -> None:
        """Flush the new artifact to the disk, and move it into its folder."""
        old = listed_files(self.folder)
        new = listed_files(self.partial)
        assert new, "The staged artifact has no valid manifest."
        stamps = {name: _stamp(self.folder / name) for name in (*old, *new, MANIFEST)}
        for sync in syncs_begun:
            sync.result()  # A disk reports a write error only once, so the fsync below would miss it.
        for name in (*new, MANIFEST):
            sync_file(self.partial / name)
        _sync_folders(self.partial, new)
        # Syncing takes seconds, in which a program may save under one of our names.
        if saved := [name for name, stamp in stamps.items() if _stamp(self.folder / name) != stamp]:
            raise _saved_meanwhile(saved, self.folder)
        if paths.exists(self.folder):
            self._replace_files(old, new)
        else:
            self.partial.rename(self.folder)
            sync_folder(self.folder.parent)

    def _replace_files(self, old: list[str], new: list[str]) -> None:
        self.replaced.mkdir()
        _move(old, self.folder, self.replaced)
        (self.partial / MANIFEST).replace(self.folder / MANIFEST)
        sync_folder(self.folder)
        _move(new, self.partial, self.folder)
        if saved := [name for name in new if paths.exists(self.partial / name)]:
            raise _saved_meanwhile(saved, self.folder)

    def clear(self) -> None:
        """Remove the workspace, after undoing or finishing a publication that was cut short."""
        if paths.exists(self.replaced):
            if paths.exists(self.partial / MANIFEST):  # The old manifest is still in place, so the old files go back.
                source = self.replaced
            else:
                source = self.partial
            _move(listed_files(self.folder), source, self.folder)
            shutil.rmtree(self.replaced)  # First, since the choice above needs partial/ as it is.
        shutil.rmtree(self.root)


def _move(names: list[str], source: Path, target: Path) -> None:
    """Move files between two folders. Skip a file that is missing, or whose name is taken in the target."""
    moved = []
    for name in names:
        if paths.is_file(source / name) and not os.path.lexists(target / name):
            (target / name).parent.mkdir(exist_ok=True)
            (source / name).rename(target / name)
            moved.append(name)
    _sync_folders(target, moved)


def _sync_folders(root: Path, names: list[str]) -> None:
    for folder in {root, *((root / name).parent for name in names)}:
        sync_folder(folder)


def _stamp(path: Path) -> tuple[int, int, int] | None:
    """Return what changes when a file is saved: its inode, size and modification time."""
    if not os.path.lexists(path):
        return None
    stat = path.lstat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def _saved_meanwhile(names: list[str], folder: Path) -> ConvertError:
    return ConvertError(
        f"Another program saved {', '.join(names)} in {folder} just now, and its work is kept.\n"
        "Move it, or choose another out=."
    )
