"""A set of files, on the disk or on the Hub."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from convert.files.digests import Digests
from convert.files.jsonfile import Json, read_json

TEMPLATES = "additional_chat_templates"  # The one subfolder whose files a repo lists.


class Repo(ABC):
    name: str  # Fit to share: never an absolute path.
    address: str  # Tells it from every other repo.
    is_published = True  # Rather than a folder of the user's, which can hold anything and change at any time.
    chosen: str | None = None  # The weights file, if the user named one.

    @property
    @abstractmethod
    def folder(self) -> Path:
        """Where the files are, or will be once fetched."""

    @cached_property
    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Every file's size, by name."""

    @abstractmethod
    def identity(self, used: Callable[[], list[str]], digests: Digests) -> Json:
        """Changes whenever one of the used files does."""

    def fetch(self, name: str, advance: Callable[[int], None] = lambda _: None) -> Path:
        return self.folder / name

    def check(self, names: Collection[str], digests: Digests) -> None:  # noqa: B027
        """Hold files against their publisher's hashes, or against their state when they were listed."""

    def only(self, names: Collection[str]) -> "Repo":
        part = copy.copy(self)
        part.sizes = {name: size for name, size in self.sizes.items() if name in names}
        return part

    def reads_from(self, folder: Path) -> bool:
        return self.folder == folder.resolve()

    def absent(self, names: Collection[str]) -> list[str]:
        return [name for name in names if not (self.folder / name).is_file()]

    def json(self, name: str) -> Json:
        return read_json(self.fetch(name)) if name in self.sizes else {}
