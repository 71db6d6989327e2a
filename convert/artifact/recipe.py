"""What an artifact is made from and where it goes, and whether one that exists is current. Imports no torch."""

import os
from collections.abc import Iterable
from pathlib import Path

from convert.artifact.destination import Destination
from convert.artifact.manifest import Manifest, read_manifest
from convert.artifact.naming import default_name, out_folder
from convert.config import preset_names
from convert.config.compose import compose
from convert.config.settings import DTYPES, Settings
from convert.errors import ConvertError
from convert.files.digests import Digests
from convert.files.jsonfile import Json
from convert.mapping.files import table_digest
from convert.sources.hub import HubRepo
from convert.sources.locate import locate
from convert.sources.repo import Repo
from convert.sources.source import Source
from convert.text.files import tokenizer_files

RECIPE_VERSION = 2  # Raise it with any fix that changes what a recipe writes, so that old artifacts are rebuilt.


class Recipe:
    def __init__(self, settings: Settings, in_sweep: bool) -> None:
        self.settings, self._in_sweep, self.digests = settings, in_sweep, Digests()
        preset = settings.model
        repo = HubRepo(preset.repo, preset.revision) if settings.uses_preset else None
        self.source = Source(repo or locate(settings.source or preset.repo, settings.revision))
        self.named_tokenizer = _tokenizer_repo(settings.tokenizer) if settings.tokenizer else None

    def source_files(self) -> list[str]:
        return list(dict.fromkeys([*tokenizer_files(self.source.repo), *self.source.files()]))

    def begin_hashing(self) -> None:
        self.digests.begin(self.source.repo.folder, self.source_files())

    def check_inputs(self) -> None:
        self.source.repo.check(self.source_files(), self.digests)
        if tokenizer := self.named_tokenizer:
            tokenizer.check(tokenizer_files(tokenizer), self.digests)

    def destination(self, dtype: str) -> Destination:
        """In a sweep, `out` holds every job's folder."""
        settings = self.settings
        path = out_folder(settings.out)
        if self._in_sweep or not settings.out:
            path /= default_name(settings, self.source.repo, self.named_tokenizer, dtype)
        for repo in (self.source.repo, self.named_tokenizer):
            if repo and path.exists() and repo.reads_from(path):
                raise ConvertError(f"out={path} is where the source is. Choose another folder.")
        return Destination(path)

    def earlier_destinations(self) -> list[Destination]:
        """Where an earlier run may have put this artifact. What dtype=source means is not known yet."""
        dtypes = DTYPES if self.settings.dtype == "source" else (self.settings.dtype,)
        candidates = {destination.path: destination for destination in map(self.destination, dtypes)}
        return [destination for destination in candidates.values() if destination.was_used()]

    def record(self, tables: Iterable[str], dtype: str) -> Json:
        """Everything that the artifact's files depend on."""
        tokenizer = self.named_tokenizer
        return self._choices(dtype) | {
            "tables": {name: table_digest(name) for name in tables},
            "source": self.source.repo.identity(self.source_files, self.digests),
            "tokenizer": tokenizer and tokenizer.identity(lambda: tokenizer_files(tokenizer), self.digests),
        }

    def _choices(self, dtype: str) -> Json:
        settings = self.settings
        return {
            "version": RECIPE_VERSION,
            "target": settings.target,
            "format": settings.format,
            "dtype": dtype,
            "n_heads": settings.n_heads,
            "approximate": settings.approximate,
            "max_shard_size": settings.shard_bytes,
        }

    def current_manifest(self, folder: Path) -> Manifest | None:
        """The manifest, if building again would give these same files."""
        manifest = None if self.settings.force else read_manifest(folder)
        if not manifest or (self.settings.verify and not manifest.verification):
            return None
        dtype = str(manifest.source.get("dtype")) if self.settings.dtype == "source" else self.settings.dtype
        if any(manifest.recipe.get(key) != value for key, value in self._choices(dtype).items()):
            return None
        self.digests.begin(folder, manifest.files)
        is_current = manifest.recipe == self.record(manifest.recipe.get("tables") or (), dtype)
        return manifest if is_current and not manifest.mismatches(folder, self.digests) else None


def preset_repo(name: str) -> Repo:
    preset = compose([f"model={name}"]).model
    return HubRepo(preset.repo, preset.revision)


def _tokenizer_repo(name: str) -> Repo:
    return preset_repo(name) if name in preset_names() and not os.path.exists(name) else locate(name)
