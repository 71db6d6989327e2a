"""One job of a sweep, wherever the launcher runs it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from convert.artifact.destination import clear_abandoned
from convert.artifact.output import out_folder
from convert.config.jobs import Job
from convert.config.search import searching, user_folders
from convert.console.progress import Progress, end_abandoned_bar
from convert.console.text import say
from convert.files import paths
from convert.files.disk import Json, json_bytes, read_json
from convert.jobs.prefetch import Prefetcher
from convert.jobs.result import failure
from convert.jobs.runner import attempt
from convert.jobs.worker import Worker, WorkerDied

# This process's worker, by its sweep's scratch folder. It is kept here since joblib copies the task for each job.
_WORKERS: dict[Path, Worker] = {}


class JobRunner:
    """Runs a sweep's jobs by their number, in a worker process."""

    def __init__(self, jobs: list[Job], prefetcher: Prefetcher | None) -> None:
        self._jobs = jobs
        self._folders = user_folders()  # The worker is another process, so the search path travels with the runner.
        self._prefetcher = prefetcher

    def __call__(self, number: int) -> Json:
        job = self._jobs[number]
        assert job.settings
        progress = Progress()
        with searching(self._folders):
            if self._prefetcher:
                self._prefetcher.wait_for(number, progress)
            return attempt(job.label, job.settings, in_sweep=True, progress=progress)

    def close(self) -> None:
        if self._prefetcher:
            self._prefetcher.close()


class SweepTask:
    """The function that the launcher calls. It saves each outcome to a file, which survives a launcher's failure.

    The job itself runs in a worker process, because the system ends a process whose memory-mapped source is truncated.
    """

    def __init__(self, scratch: Path, jobs: list[Job], prefetcher: Prefetcher | None) -> None:
        self._scratch = scratch
        self._jobs = jobs
        self._runner = JobRunner(jobs, prefetcher)

    def __call__(self, _: DictConfig) -> None:
        """Runs the settings that were checked before the sweep began, not the launcher's later composition."""
        number = HydraConfig.get().job.num
        job = self._jobs[number]
        say(f"[{number + 1}/{len(self._jobs)}] {job.label}")
        if self._scratch not in _WORKERS:
            _WORKERS[self._scratch] = Worker(self._runner)
        try:
            with _interrupted_when_gone(self._scratch):
                outcome = _WORKERS[self._scratch].call(number)
        except WorkerDied as death:
            outcome = _after_crash(job, death.status)
        unfinished = self._scratch / f"{number}.part"
        unfinished.write_bytes(json_bytes(outcome))
        unfinished.replace(self._outcome_file(number))

    def close(self) -> None:
        """Stop this process's worker. A worker that a launcher's process started ends when that process does."""
        if worker := _WORKERS.pop(self._scratch, None):
            worker.close()

    def _outcome_file(self, number: int) -> Path:
        return self._scratch / f"{number}.json"

    def outcomes(self, reason_if_lost: str | None) -> list[Json]:
        """Return each job's outcome. A job that left no file has failed."""
        outcomes = []
        for number, job in enumerate(self._jobs):
            file = self._outcome_file(number)
            if paths.exists(file):
                outcomes.append(read_json(file))
            else:
                settings = job.settings.for_log() if job.settings else None
                outcomes.append(failure(job.label, reason_if_lost, settings))
        return outcomes


def _after_crash(job: Job, status: int) -> Json:
    """Report a job whose worker died, remove what it had staged, and return its outcome."""
    assert job.settings
    reason = _crash_reason(status)
    end_abandoned_bar()
    say(f"Error: {reason}")
    clear_abandoned(out_folder(job.settings.out))
    return failure(job.label, reason, job.settings.for_log())


def _crash_reason(status: int) -> str:
    signal_names = {-number: number.name for number in signal.Signals}
    name = signal_names.get(status)
    if name == "SIGBUS":
        return (
            "A file was truncated while the job read it (SIGBUS), as when a trainer saves over its checkpoint.\n"
            "Run again when it is no longer being written, or convert a copy. If nothing wrote to it, check the disk."
        )
    if name == "SIGKILL":
        return "The job was killed (SIGKILL), as happens when memory runs out.\nFree some memory, or run fewer at once."
    cause = name or f"exit status {status}"
    return f"The job's process crashed ({cause}).\nRun the job alone, and please report it if it crashes again."


@contextmanager
def _interrupted_when_gone(scratch: Path) -> Iterator[None]:
    """Interrupt this job if `scratch` is removed. That is how an interrupted sweep stops a job on another machine."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.25):
            if not paths.exists(scratch):
                signal.raise_signal(signal.SIGINT)
                finished.wait(5)  # Then again: Python drops an interrupt that lands in a finaliser.

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
