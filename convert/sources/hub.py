"""A Hub repo at one commit, in huggingface_hub's own cache.

The client is imported only to make a request, and a commit's listing is kept, so a warm run makes none.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from convert.errors import ConvertError
from convert.files.digests import Digests
from convert.files.disk import replace_file
from convert.files.jsonfile import Json, json_bytes, read_json
from convert.sources.repo import Repo

SHA256_LENGTH, GIT_SHA1_LENGTH = 64, 40


class Unreachable(ConvertError):
    """The Hub gave no answer, so what the cache holds may stand in."""


class HubRepo(Repo):
    def __init__(self, repo_id: str, revision: str | None, subfolder: str = "", chosen: str | None = None):
        self.repo_id, self.revision, self.subfolder = repo_id, revision or "main", PurePosixPath(subfolder)
        self.name, self.chosen = str(repo_id / self.subfolder / (chosen or "")), chosen
        self._listed_from_cache = False
        self.address = f"{self.name}@{self.revision}"

    def __str__(self) -> str:
        return self.name

    @cached_property
    def cache(self) -> Path:
        from huggingface_hub import constants

        return Path(constants.HF_HUB_CACHE, f"models--{self.repo_id.replace('/', '--')}").expanduser().resolve()

    @cached_property
    def commit(self) -> str:
        if re.fullmatch("[0-9a-f]{40}", self.revision):
            return self.revision
        from convert.sources import hub_client

        ref = self._ref
        try:
            commit = hub_client.resolve(self.repo_id, self.revision)
        except Unreachable:
            if ref.is_file():
                return ref.read_text().strip()
            raise
        if not ref.exists():  # Otherwise it moves in `check`, once the new commit is there to use offline.
            _remember(ref, commit.encode())
        return commit

    @property
    def _ref(self) -> Path:
        return self.cache / "refs" / self.revision

    @property
    def folder(self) -> Path:
        return self.cache / "snapshots" / self.commit / self.subfolder

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: entry["size"] for name, entry in self._entries.items()}

    @cached_property
    def _entries(self) -> Json:
        paths = {PurePosixPath(path): entry for path, entry in self._listing().items()}
        return {path.name: entry for path, entry in paths.items() if path.parent == self.subfolder}

    def _listing(self) -> Json:
        kept = self.cache / "listings" / f"{self.commit}.json"
        if kept.is_file():
            return read_json(kept)
        from convert.sources import hub_client

        try:
            listing = hub_client.list_files(self.repo_id, self.commit)
        except Unreachable:
            # Another program filled the cache. It names each blob by the Hub's hash of it.
            files = [path for path in self.folder.glob("*") if path.is_file()]
            if not any(path.suffix in (".safetensors", ".bin", ".pth") for path in files):
                raise
            self._listed_from_cache = True
            return {
                str(self.subfolder / path.name): {
                    "size": path.stat().st_size,
                    "hash": path.readlink().name if path.is_symlink() else "",
                }
                for path in files
            }
        _remember(kept, json_bytes(listing))
        return listing

    def identity(self, used: Callable[[], list[str]], digests: Digests) -> Json:
        # The cache may lack files that the commit has, so the next online run has to build again.
        partial = {"cached_files": sorted(used())} if self._listed_from_cache else {}
        return {"repo": self.name, "commit": self.commit, **partial}

    def fetch(self, name: str, advance: Callable[[int], None] = lambda _: None) -> Path:
        path, expected = self.folder / name, self._entries[name]["hash"]
        if not path.is_file():
            from convert.sources import hub_client

            hub_client.download(self.repo_id, self.commit, str(self.subfolder / name), advance)
            for abandoned in self.cache.glob(f"blobs/{expected}.*.incomplete"):  # By runs that were killed.
                abandoned.unlink(missing_ok=True)
        if len(expected) == GIT_SHA1_LENGTH:  # The Hub has only git's hash for a small file.
            content = path.read_bytes()
            self._require(name, "git hash", hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest())
        return path

    def check(self, names: Collection[str], digests: Digests) -> None:
        large = [self.folder / name for name in names if len(self._entries[name]["hash"]) == SHA256_LENGTH]
        for name, digest in digests.of(path for path in large if path.is_file()).items():
            self._require(name, "sha256", digest["sha256"])
        if self.revision != self.commit and not self.absent(names):
            _remember(self._ref, self.commit.encode())

    def _require(self, name: str, kind: str, found: str) -> None:
        path, expected = self.folder / name, self._entries[name]["hash"]
        if found == expected:
            return
        for bad in (path.resolve(), path):
            if bad.is_relative_to(self.cache.parent):
                bad.unlink(missing_ok=True)
        raise ConvertError(
            f"{name} of {self} is corrupt: its {kind} is {found}, and the Hub's is {expected}.\n"
            "It has been removed from the cache. Run again to download it afresh."
        )

    def header(self, name: str) -> dict[str, tuple[str, list[int]]]:
        """A safetensors file's dtypes and shapes, without downloading it."""
        from convert.sources import hub_client

        return hub_client.header(self.repo_id, self.commit, str(self.subfolder / name))


def _remember(path: Path, content: bytes) -> None:
    with suppress(OSError):  # A read-only cache only costs the next run a request.
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content, scratch=path.with_name(f".{uuid.uuid4().hex}"))
