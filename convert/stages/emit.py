"""The one stage that moves weights: a bounded block at a time, into files whose layout is already known."""

import gc
import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from convert.artifact.destination import Destination
from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.files.digests import Digest
from convert.files.disk import require_space
from convert.files.jsonfile import Json
from convert.formats import stream
from convert.formats.sink import create
from convert.formats.stored import Stored
from convert.sources.checkpoint import read_raw
from convert.sources.local import LocalRepo
from convert.sources.repo import Repo
from convert.sources.source import Source
from convert.stages.plan import Plan
from convert.targets.target import Contents
from convert.tensors.memory import release_freed_memory


@dataclass
class Written:
    """An artifact's files, read back once for both verification and the sample."""

    folder: Path
    files: dict[str, Digest]
    notes: list[str] = field(default_factory=list)

    @cached_property
    def repo(self) -> Repo:
        return LocalRepo(self.folder).only(self.files)

    @cached_property
    def stored(self) -> Stored:
        return read_raw(Source(self.repo))

    def unmap(self) -> None:
        """Windows moves no file that is still mapped."""
        if vars(self).pop("stored", None) and sys.platform == "win32":
            gc.collect()


def check_output(
    recipe: Recipe, plan: Plan, contents: Contents, destination: Destination, downloads: int = 0
) -> tuple[Json, dict[str, bytes]]:
    """The weights file's metadata and the files beside it, unless they cannot be made or have no place."""
    metadata = plan.fitted.target.metadata(contents)
    small_files = plan.index() | plan.fitted.target.files(contents, metadata)
    recipe.guard(destination, [*plan.shards, *small_files])
    size = plan.size + sum(map(len, small_files.values()))
    require_space([(recipe.source.repo.folder, downloads), (destination.path, size)])
    return metadata, small_files


def emit(recipe: Recipe, plan: Plan, contents: Contents, destination: Destination, progress: Progress) -> Written:
    metadata, small_files = check_output(recipe, plan, contents, destination)
    is_read_back = recipe.settings.verify or recipe.settings.sample.max_new_tokens > 0
    release_freed_memory()
    folder, files = destination.staging(), {}
    with progress.stage("emit", plan.size) as advance, stream.prepared(plan.payload, advance) as blocks:
        for name, tensors in plan.shards.items():
            with create(folder / name, is_read_back) as sink:
                plan.format.write(sink, tensors, blocks, metadata)
                files[name] = sink.finish()
        for name, content in small_files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
    return Written(folder, files | recipe.digests.of(folder, small_files), plan.fitted.target.notes(contents, metadata))
