"""Run a sweep through Hydra's launchers. Each job gets an outcome, whatever happens to the others."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from hydra import version
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig

from convert.artifact.destination import clear_abandoned
from convert.artifact.inputs import Inputs
from convert.artifact.output import Output, out_folder
from convert.config.hydra_internals import launch
from convert.config.jobs import Job, sweep_config, sweep_jobs
from convert.config.settings import Settings
from convert.console.text import say
from convert.errors import ConvertError, first_line, report
from convert.files.disk import Json
from convert.jobs.prefetch import Prefetcher
from convert.jobs.result import FAILED, failure
from convert.jobs.sweep_task import SweepTask

REMEDY = "Drop one of them, or give each its own `out`."
KILLED_JOB_SECONDS = 2  # How long a job that its launcher killed may take to end.


def run_sweep(overrides: list[str], config_name: str) -> list[Json]:
    """Run every job that the overrides describe, and return their outcomes in order."""
    version.setbase("1.3")
    config = sweep_config(overrides, config_name)
    jobs = sweep_jobs(config, overrides)
    refuse_shared_folders(jobs)
    valid = [job for job in jobs if job.settings]
    for job in jobs:
        if job.refusal:
            say(f"Error in {job.label}: {job.refusal}")
    launched = iter(_launch(config, valid) if valid else [])
    outcomes = []
    for job in jobs:
        if job.settings:
            outcomes.append(next(launched))
        else:
            outcomes.append(failure(job.label, job.refusal))
    fail_overwritten(outcomes)
    return outcomes


def _launch(config: DictConfig, jobs: list[Job]) -> list[Json]:
    launcher = config.hydra.runtime.choices["hydra/launcher"]
    on_cluster = "submitit" in launcher  # Its nodes share the working directory with us, but not /tmp.
    scratch = Path(tempfile.mkdtemp(prefix=".sweep-", dir="." if on_cluster else None)).resolve()
    _set_sweep_dir(config, scratch)
    prefetcher = Prefetcher(jobs) if launcher == "basic" else None  # The others run several jobs at once.
    task = SweepTask(scratch, jobs, prefetcher)
    launcher_error = None
    has_finished = False
    try:
        try:
            launch(config, task, [job.overrides for job in jobs])
            has_finished = True
        except Exception as error:  # The launcher itself failed, or a worker was killed.
            launcher_error = f"The launcher returned no result: {first_line(error)}\nIts files are in {scratch}."
        return task.outcomes(launcher_error)
    finally:
        task.close()
        if not launcher_error:
            shutil.rmtree(scratch, ignore_errors=True)
        wait_seconds = 0 if has_finished else KILLED_JOB_SECONDS
        for out in {job.settings.out for job in jobs if job.settings and not job.settings.dry_run}:
            clear_abandoned(out_folder(out), wait_seconds)  # joblib kills its workers when it is interrupted.


def _set_sweep_dir(config: DictConfig, scratch: Path) -> None:
    """Have the launcher keep its files in `scratch`, unless the user set hydra.sweep.dir."""
    overrides = config.hydra.overrides.hydra
    if any("hydra.sweep.dir=" in override for override in overrides):
        return
    escaped = str(scratch).replace("${", r"\${")
    quoted = QuotedString(escaped, Quote.single).with_quotes()
    # The launcher reads the config, but each of its jobs is composed anew from the overrides.
    config.hydra.sweep.dir = escaped
    overrides.append(f"hydra.sweep.dir={quoted}")


def refuse_shared_folders(jobs: Sequence[Job]) -> None:
    if clashes := list(_clashes(jobs)):
        raise report("These jobs would share a folder, so none was started:", clashes, REMEDY)


def fail_overwritten(outcomes: Sequence[Json]) -> None:
    """Mark as failed any two jobs that wrote different files to one folder.

    With dtype=source, a folder's name is known only once the source is read, which is too late for a refusal.
    """
    by_folder = defaultdict(list)
    for outcome in outcomes:
        if outcome["files"]:
            by_folder[Path(outcome["folder"]).resolve()].append(outcome)
    for sharing in by_folder.values():
        for one, other in combinations(sharing, 2):
            if one["files"] != other["files"]:
                reason = f"{one['job']} and {other['job']} wrote one folder. {REMEDY}"
                one.update(status=FAILED, reason=reason)
                other.update(status=FAILED, reason=reason)


def _clashes(jobs: Sequence[Job]) -> Iterator[str]:
    """Yield a line for each pair of jobs that would write different artifacts to one folder."""
    by_folder = defaultdict(list)
    for job in jobs:
        if job.settings and (folder := _folder(job.settings)):
            by_folder[folder].append((job.label, job.settings))
    for folder, sharing in by_folder.items():
        for (label, settings), (other_label, other) in combinations(sharing, 2):
            if not _share_an_artifact(settings, other):
                yield f"{label} and {other_label}: {folder}"


def _share_an_artifact(one: Settings, other: Settings) -> bool:
    """Return whether two jobs differ only in their sample or their max_kl, on which the files do not depend."""
    return one != other and replace(one, sample=other.sample, max_kl=other.max_kl) == other


def _folder(settings: Settings) -> Path | None:
    try:
        with Inputs(settings) as inputs:
            return Output(inputs, in_sweep=True).destination(settings.dtype).path.resolve()
    except (ConvertError, OSError):
        return None  # The job will meet the same error, and report it.
