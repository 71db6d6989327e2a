"""A folder, or a weights file with its neighbours."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from convert.files.digests import Digests
from convert.files.jsonfile import Json, json_bytes
from convert.sources.repo import Repo


class LocalRepo(Repo):
    def __init__(self, path: Path) -> None:
        # A file's own link is kept: in the Hub's cache, its neighbours are beside the link.
        self.path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        self.name, self.address = self.path.name, str(self.path)
        self.chosen = None if path.is_dir() or path.suffix == ".json" else path.name

    def __str__(self) -> str:
        return str(self.path)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in sorted(self.folder.iterdir()) if path.is_file()}

    def reads_from(self, folder: Path) -> bool:
        files = [self.chosen] if self.chosen else self.sizes
        linked = any((self.folder / name).resolve().parent == folder.resolve() for name in files)
        return linked or super().reads_from(folder)

    def identity(self, used: Callable[[], list[str]], digests: Digests) -> Json:
        files = digests.of(self.folder / name for name in sorted(used()))
        return {"sha256": hashlib.sha256(json_bytes(files)).hexdigest()}
