"""One job of a sweep, wherever the launcher runs it."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from convert.config.compose import to_settings
from convert.console.text import say
from convert.errors import describe
from convert.files.jsonfile import Json, json_bytes, read_json
from convert.jobs.result import FAILED, Result
from convert.jobs.runner import run_job


class SweepTask:
    """Leaves each outcome in a file, which survives a launcher that loses another job."""

    def __init__(self, scratch: Path, labels: list[str]) -> None:
        self._scratch, self._labels = scratch, labels

    def __call__(self, config: DictConfig) -> None:
        number, started = HydraConfig.get().job.num, time.perf_counter()
        say(f"[{number + 1}/{len(self._labels)}] {self._labels[number]}")
        try:
            with _interrupted_when_gone(self._scratch):
                result, reason = run_job(to_settings(config), in_sweep=True), None
        except Exception as error:
            result, reason = Result(FAILED, None), describe(error)
            say(f"Error: {reason}")
        outcome = _outcome(self._labels[number], result, reason, time.perf_counter() - started)
        (self._scratch / f"{number}.part").write_bytes(json_bytes(outcome))
        (self._scratch / f"{number}.part").rename(self._scratch / f"{number}.json")

    def outcomes(self, reason_if_lost: str | None) -> list[Json]:
        files = (self._scratch / f"{number}.json" for number in range(len(self._labels)))
        return [
            read_json(file) if file.exists() else _outcome(label, Result(FAILED, None), reason_if_lost, None)
            for file, label in zip(files, self._labels, strict=True)
        ]


@contextmanager
def _interrupted_when_gone(scratch: Path) -> Iterator[None]:
    """An interrupted sweep removes its folder, the one sign that reaches a job on another machine."""
    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.25):
            if not scratch.exists():
                os.kill(os.getpid(), signal.SIGINT)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        finished.set()


def _outcome(label: str, result: Result, reason: str | None, seconds: float | None) -> Json:
    return {
        "job": label,
        "status": result.status,
        "reason": reason,
        "folder": result.folder and str(result.folder),
        "size": result.size,
        "logit_error": (result.verification or {}).get("logit_error"),
        "seconds": seconds and round(seconds, 2),
        "sample": result.sample,
    }
