"""The one stage that moves weights: a bounded block at a time, into files whose layout is already known."""

import gc
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from convert.allocator import release_freed_memory
from convert.artifact.destination import Destination
from convert.artifact.output import Output
from convert.artifact.plan import Plan
from convert.console.progress import Progress
from convert.files.digests import Digest
from convert.files.disk import require_space
from convert.formats.sink import create, prepared
from convert.formats.stored import Stored
from convert.sources.checkpoint import read_raw
from convert.sources.repo import LocalRepo, Repo
from convert.sources.source import Source


@dataclass
class Written:
    """An artifact's files, read back once for both verification and the sample."""

    folder: Path
    files: Mapping[str, Digest | None]  # None where the hash is still being computed.
    _stored: Stored | None = field(default=None, init=False)
    _lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def unhashed(self) -> list[str]:
        return [name for name, digest in self.files.items() if digest is None]

    @cached_property
    def repo(self) -> Repo:
        return LocalRepo(self.folder).only(self.files)

    @property
    def stored(self) -> Stored:
        with self._lock:  # Verification and the sample ask at the same moment, each from its own thread.
            if self._stored is None:
                self._stored = read_raw(Source(self.repo))
            return self._stored

    def unmap(self) -> None:
        """Drop the memory maps of the weights, because Windows cannot move a file that is mapped."""
        was_mapped = self._stored is not None
        self._stored = None
        if was_mapped and sys.platform == "win32":
            gc.collect()


def check_destination(plan: Plan, output: Output, destination: Destination) -> None:
    """Refuse a destination that lacks room, or where the artifact's files would clash with the user's."""
    inputs = output.inputs
    output.guard(destination, [*plan.shards, *plan.small_files])
    size = plan.size + sum(map(len, plan.small_files.values()))
    require_space([(inputs.source.repo.folder, inputs.download_size()), (destination.path, size)])


def emit(plan: Plan, output: Output, destination: Destination, progress: Progress) -> Written:
    """Write the plan's files to the destination's staging folder."""
    inputs = output.inputs
    check_destination(plan, output, destination)
    is_read_back = inputs.settings.verify or inputs.settings.sample.max_new_tokens > 0
    release_freed_memory()
    folder = destination.staging()
    files = {}
    with progress.stage("emit", plan.size) as advance, prepared(plan.payload, advance) as blocks:
        for name, tensors in plan.shards.items():
            with create(folder / name, is_read_back, destination.begin_sync) as sink:
                plan.format.write(sink, tensors, blocks, plan.metadata)
                files[name] = sink.finish()
        for name, content in plan.small_files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
    release_freed_memory()
    inputs.digests.begin(folder, [name for name, digest in files.items() if digest is None])
    return Written(folder, files | dict.fromkeys(plan.small_files))
