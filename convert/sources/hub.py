"""A Hub repo at one commit, in huggingface_hub's own cache.

The client is imported only to make a request, and a commit's listing is kept, so a warm run makes none.
"""

import hashlib
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path, PurePosixPath

from convert.errors import ConvertError
from convert.files import paths
from convert.files.digests import Digests
from convert.files.disk import Json
from convert.sources.hub_cache import HASH, RepoCache, blob_hash, open_cache
from convert.sources.repo import Repo, is_listed, name_from_file

SHA256_LENGTH = 64
LARGEST_IN_GIT = 64 * 2**20  # The Hub keeps larger files outside git, under their plain sha256.


class HubRepo(Repo):
    def __init__(self, repo_id: str, revision: str | None, subfolder: str = "", chosen: str | None = None):
        self.repo_id = repo_id
        self.revision = revision or "main"
        self.subfolder = PurePosixPath(subfolder)
        self.chosen = chosen
        folder = repo_id / self.subfolder
        self.name = str(folder)
        self._path = str(folder)
        if chosen:
            self._path = str(folder / chosen)
            if model_name := name_from_file(chosen):
                self.name = str(folder / model_name)
        self._listed_from_cache = False
        self.address = f"{self._path}@{self.revision}"

    def __str__(self) -> str:
        return self._path

    @cached_property
    def _cache(self) -> RepoCache:
        return open_cache(self.repo_id)

    @property
    def cache(self) -> Path:
        return self._cache.folder

    @cached_property
    def commit(self) -> str:
        """The commit that the revision names. If the Hub cannot be reached, the one that it last named."""
        if HASH.fullmatch(self.revision):
            return self.revision
        from convert.sources import hub_client, hub_faults

        try:
            return hub_client.resolve(self.repo_id, self.revision)
        except hub_faults.Unreachable:
            if last := self._cache.ref(self.revision):
                return last
            raise

    @property
    def folder(self) -> Path:
        return self._cache.snapshot(self.commit) / self.subfolder

    @cached_property
    def sizes(self) -> dict[str, int]:
        return {name: entry["size"] for name, entry in self._entries.items()}

    @cached_property
    def _entries(self) -> Json:
        """The size and hash of each file in the subfolder, by its name there."""
        entries = {}
        for name, entry in self._listing().items():
            path = PurePosixPath(name)
            if self.subfolder in path.parents and is_listed(path.relative_to(self.subfolder)):
                entries[str(path.relative_to(self.subfolder))] = entry
        return entries

    def _listing(self) -> Json:
        """Return the size and hash of each file of the commit, by its path in the repo."""
        if kept := self._cache.listing(self.commit):
            return kept
        from convert.sources import hub_client, hub_faults

        try:
            listing = hub_client.list_files(self.repo_id, self.commit)
        except hub_faults.Unreachable:
            # Another program may have filled the cache.
            files = [path for path in self.folder.rglob("*") if paths.is_file(path)]
            if not any(self._is_weights(path) for path in files):
                raise
            self._listed_from_cache = True
            snapshot = self._cache.snapshot(self.commit)
            return {path.relative_to(snapshot).as_posix(): {"size": path.stat().st_size, "hash": ""} for path in files}
        self._cache.keep_listing(self.commit, listing)
        return listing

    def _is_weights(self, path: Path) -> bool:
        if path.parent != self.folder:
            return False
        return path.suffix in (".safetensors", ".bin", ".pth") or path.name == self.chosen

    def identity(self, used: Callable[[], list[str]], digests: Digests) -> Json:
        identity: Json = {"repo": self._path, "commit": self.commit}
        if self._listed_from_cache:
            # The cache may lack files that the commit has, so the next online run has to build again.
            identity["cached_files"] = sorted(used())
        return identity

    def fetch(self, name: str, advance: Callable[[int], None] = lambda _: None) -> Path:
        path = self.folder / name
        if not paths.is_file(path):
            from convert.sources import hub_client

            size = self._entries[name]["size"]
            hub_client.download(self.repo_id, self.commit, str(self.subfolder / name), size, advance)
            for abandoned in self.cache.glob(f"blobs/{self._hash(name)}.*.incomplete"):  # By runs that were killed.
                abandoned.unlink(missing_ok=True)
        if self._may_be_in_git(name):
            self._check_small(name)
        if self.revision != self.commit and not self._cache.ref(self.revision):
            # An existing ref is moved only by `check`, once the new commit's files are all there.
            self._cache.keep_ref(self.revision, self.commit)
        return path

    def check(self, names: Collection[str], digests: Digests) -> None:
        present = [name for name in names if paths.is_file(self.folder / name)]
        digests.begin(self.folder, present)
        for name in present:
            if self._may_be_in_git(name):
                self._check_small(name)
            elif len(self._hash(name)) == SHA256_LENGTH:
                self._require_hash(name, digests.of(self.folder, [name])[name]["sha256"])
        if self.revision != self.commit and not self.absent(names):
            self._cache.keep_ref(self.revision, self.commit)

    def _hash(self, name: str) -> str:
        """Return the Hub's hash of a file, or "" if it is unknown. A gated repo lists asterisks for hashes."""
        listed = self._entries[name]["hash"]
        return listed if HASH.fullmatch(listed) else blob_hash(self.folder / name)

    def _may_be_in_git(self, name: str) -> bool:
        """Return whether the file's hash may be git's blob id, which is as long as a commit's."""
        return len(self._hash(name)) == len(self.commit) and self._entries[name]["size"] <= LARGEST_IN_GIT

    def _check_small(self, name: str) -> None:
        content = (self.folder / name).read_bytes()
        # Where git uses SHA-256, its hashes look like the plain ones of the files kept outside it.
        if hashlib.sha256(content).hexdigest() == self._hash(name):
            return
        git_hash = hashlib.sha256 if len(self.commit) == SHA256_LENGTH else hashlib.sha1
        blob = b"blob %d\0" % len(content) + content
        self._require_hash(name, git_hash(blob).hexdigest())

    def _require_hash(self, name: str, found: str) -> None:
        """Remove the file from the cache and raise, unless its hash is the Hub's."""
        path = self.folder / name
        expected = self._hash(name)
        if found == expected:
            return
        for bad in (path.resolve(), path):
            if bad.is_relative_to(self.cache.parent):
                bad.unlink(missing_ok=True)
        raise ConvertError(
            f"{name} of {self} is corrupt: its hash is {found}, and the Hub's is {expected}.\n"
            "It has been removed from the cache. Run again to download it afresh."
        )

    def header(self, name: str) -> dict[str, tuple[str, list[int]]]:
        """Return a safetensors file's dtypes and shapes, without downloading it."""
        from convert.sources import hub_client

        return hub_client.header(self.repo_id, self.commit, str(self.subfolder / name))
