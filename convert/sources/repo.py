"""The interface to a model's files, and its implementation for a folder or a weights file on the disk."""

import copy
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path, PurePath

from convert.errors import ConvertError
from convert.files import paths
from convert.files.digests import Digests, FileState, file_state
from convert.files.disk import Json, json_bytes, read_json

TEMPLATES = "additional_chat_templates"
# The files in subfolders that a repo lists: chat templates, and any distributed checkpoint but an optimizer's.
SUBFOLDER_GLOBS = (f"{TEMPLATES}/*", "*/.metadata", "*/*.distcp")
OPTIMIZER_FOLDER = re.compile(r"optim(izer)?(_\w+)?")
# A model that is given by one of these generic file names is named after its folder.
STANDARD_FILE = re.compile(
    r"(model|pytorch_model|adapter_model|adapters)\.(safetensors|bin)(\.index\.json)?"
    r"|(config|generation_config|adapter_config|manifest)\.json|\.metadata"
)


def name_from_file(file: str) -> str | None:
    """Return the name that a file gives its model, or None if the file has a standard name."""
    if STANDARD_FILE.fullmatch(file):
        return None
    if file.endswith(".index.json"):
        return Path(file.removesuffix(".index.json")).stem
    return file


def is_listed(path: PurePath) -> bool:
    """Return whether a repo lists the file that has this path within its folder."""
    if len(path.parts) == 1:
        return True
    if len(path.parts) != 2 or OPTIMIZER_FOLDER.fullmatch(path.parent.name):
        return False
    return any(map(path.match, SUBFOLDER_GLOBS))


class Repo(ABC):
    name: str  # Safe to publish: never an absolute path.
    address: str  # Unique among repos.
    is_published = True  # False for a local folder, which can hold anything and change at any time.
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
        """Return a value that changes whenever one of the used files does."""

    def fetch(self, name: str, advance: Callable[[int], None] = lambda _: None) -> Path:
        """Return a file's path, after downloading it if need be. `advance` is told of each batch of bytes."""
        return self.folder / name

    def check(self, names: Collection[str], digests: Digests) -> None:  # noqa: B027
        """Raise if a file differs from its publisher's hash, or has changed since it was listed."""

    def only(self, names: Collection[str]) -> "Repo":
        """Return a copy of the repo that lists only these files."""
        part = copy.copy(self)
        part.sizes = {name: size for name, size in self.sizes.items() if name in names}
        return part

    def reads_from(self, folder: Path) -> bool:
        return self.folder == folder.resolve()

    def absent(self, names: Collection[str]) -> list[str]:
        """Return the names of the files that are not on the disk."""
        return [name for name in names if not paths.is_file(self.folder / name)]

    def json(self, name: str) -> Json:
        """Return a JSON file's contents, or an empty dict if the repo has no such file."""
        if name not in self.sizes:
            return {}
        return read_json(self.fetch(name))


class LocalRepo(Repo):
    is_published = False

    def __init__(self, path: Path) -> None:
        if paths.is_dir(path):
            self.path = path.resolve()
            self._folder = self.path
            self.name = self.path.name
        else:
            # A link to a file is not followed: in the Hub's cache, the model's other files are beside the link.
            self.path = path.parent.resolve() / path.name
            self._folder = self.path.parent
            self.name = name_from_file(path.name) or self.path.parent.name or "model"
            if path.name != "config.json":
                self.chosen = path.name
        self.address = str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def folder(self) -> Path:
        return self._folder

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: state.size for name, state in self._listed.items()}

    @cached_property
    def _listed(self) -> dict[str, FileState]:
        """Each file's state before anything is read, so that `check` notices a later change."""
        found = sorted(self.folder.iterdir())
        for pattern in SUBFOLDER_GLOBS:
            found += sorted(self.folder.glob(pattern))
        names = [path.relative_to(self.folder) for path in found]
        states = {name.as_posix(): file_state(self.folder / name) for name in names if is_listed(name)}
        return {name: state for name, state in states.items() if state}

    def check(self, names: Collection[str], digests: Digests) -> None:
        if changed := [name for name in names if file_state(self.folder / name) != self._listed[name]]:
            raise ConvertError(
                f"{self.folder / changed[0]} changed while it was being converted, so nothing was published.\n"
                "Run again when it is no longer being written, or convert a copy."
            )

    def reads_from(self, folder: Path) -> bool:
        files = [self.chosen] if self.chosen else self.sizes
        linked = any((self.folder / name).resolve().parent == folder.resolve() for name in files)
        return linked or super().reads_from(folder)

    def identity(self, used: Callable[[], list[str]], digests: Digests) -> Json:
        files = digests.of(self.folder, sorted(used()))
        return {"sha256": hashlib.sha256(json_bytes(files)).hexdigest()}
