"""A repo's folder in huggingface_hub's cache, and the listings that we keep of it among the assets.

The client's own cached listing has no sha256 for large files, and reading it imports the HTTP client, which would
double a rerun's time. Its resolve_revision moves a branch's ref before the new commit is downloaded.
"""

import json
import re
import uuid
from contextlib import suppress
from pathlib import Path

from convert.files import paths
from convert.files.disk import Json, json_bytes, replace_file

HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class RepoCache:
    def __init__(self, folder: Path, assets: Path) -> None:
        self.folder = folder
        self._listings = assets / "checkpoint-convert" / folder.name.removeprefix("models--") / "listings"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def ref(self, revision: str) -> str | None:
        path = self.folder / "refs" / revision
        return path.read_text().strip() if paths.is_file(path) else None

    def keep_ref(self, revision: str, commit: str) -> None:
        if paths.is_dir(self.snapshot(commit)):  # To the Hub's tools, a ref without its snapshot is corruption.
            with suppress(OSError):  # A read-only cache.
                _write(self.folder / "refs" / revision, commit.encode(), self.folder)

    def listing(self, commit: str) -> Json | None:
        return _read_listing(self._listings / f"{commit}.json")

    def keep_listing(self, commit: str, listing: Json) -> None:
        if _has_every_hash(listing):
            with suppress(OSError):  # A read-only cache only costs the next run a request.
                _write(self._listings / f"{commit}.json", json_bytes(listing), self._listings)


def open_cache(repo_id: str) -> RepoCache:
    from huggingface_hub import constants  # Its `cached_assets_path` would import the HTTP client.

    root = Path(constants.HF_HUB_CACHE).expanduser().resolve()
    assets = Path(constants.HF_ASSETS_CACHE).expanduser().resolve()
    return RepoCache(root / f"models--{repo_id.replace('/', '--')}", assets)


def blob_hash(path: Path) -> str:
    """Return the Hub's hash of a cached file, which is its blob's name, or "" if the file is no link to a blob."""
    if not path.is_symlink():
        return ""
    name = path.readlink().name
    return name if HASH.fullmatch(name) else ""


def _has_every_hash(listing: Json) -> bool:
    """Return whether the listing has real hashes. Without access to a gated repo, the Hub gives asterisks."""
    return all(isinstance(entry, dict) and HASH.fullmatch(str(entry.get("hash"))) for entry in listing.values())


def _read_listing(path: Path) -> Json | None:
    try:
        listing = json.loads(path.read_bytes())
    except (OSError, ValueError):  # The Hub can be asked again.
        return None
    if isinstance(listing, dict) and _has_every_hash(listing):
        return listing
    return None


def _write(path: Path, content: bytes, scratch_folder: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path, content, scratch=scratch_folder / f".{uuid.uuid4().hex}")
