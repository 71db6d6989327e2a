"""One job of a sweep, wherever the launcher runs it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from convert.config.jobs import Job
from convert.config.search import searching, user_folders
from convert.console.text import say
from convert.files.disk import Json, json_bytes, read_json
from convert.jobs.prefetch import Prefetcher
from convert.jobs.result import failure
from convert.jobs.runner import attempt


class SweepTask:
    """Leaves each outcome in a file, which survives a launcher that loses another job."""

    def __init__(self, scratch: Path, jobs: list[Job], prefetcher: Prefetcher | None) -> None:
        # A worker is another process, so the search path travels with the task.
        self._scratch, self._jobs, self._folders = scratch, jobs, user_folders()
        self._prefetcher = prefetcher

    def __call__(self, _: DictConfig) -> None:
        """Runs the settings that were checked before the sweep began, not the launcher's later composition."""
        number = HydraConfig.get().job.num
        job = self._jobs[number]
        assert job.settings
        say(f"[{number + 1}/{len(self._jobs)}] {job.label}")
        with searching(self._folders), _interrupted_when_gone(self._scratch):
            if self._prefetcher:
                self._prefetcher.wait_for(number)
            outcome = attempt(job.label, job.settings, in_sweep=True)
        (self._scratch / f"{number}.part").write_bytes(json_bytes(outcome))
        (self._scratch / f"{number}.part").replace(self._scratch / f"{number}.json")

    def outcomes(self, reason_if_lost: str | None) -> list[Json]:
        files = (self._scratch / f"{number}.json" for number in range(len(self._jobs)))
        return [
            read_json(file)
            if file.exists()
            else failure(job.label, reason_if_lost, job.settings.for_log() if job.settings else None)
            for file, job in zip(files, self._jobs, strict=True)
        ]


@contextmanager
def _interrupted_when_gone(scratch: Path) -> Iterator[None]:
    """An interrupted sweep removes its folder, the one sign that reaches a job on another machine."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.25):
            if not scratch.exists():
                signal.raise_signal(signal.SIGINT)
                finished.wait(5)  # Then again: Python drops an interrupt that lands in a finaliser.

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
