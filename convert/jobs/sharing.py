"""No two jobs of a sweep may write one folder."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from convert.artifact.recipe import Recipe
from convert.config.jobs import Job
from convert.config.settings import Settings
from convert.errors import ConvertError, report
from convert.files.jsonfile import Json
from convert.jobs.result import FAILED

REMEDY = "Drop one of them, or give each its own `out`."


def refuse_shared_folders(jobs: Sequence[Job]) -> None:
    if clashes := list(_clashes(jobs)):
        raise report("These jobs would share a folder, so none was started:", clashes, REMEDY)


def fail_overwritten(outcomes: Sequence[Json]) -> None:
    """dtype=source names its folder only once the source is read, too late for a refusal."""
    for one, other in combinations([outcome for outcome in outcomes if outcome["files"]], 2):
        if Path(one["folder"]).resolve() == Path(other["folder"]).resolve() and one["files"] != other["files"]:
            for outcome in (one, other):
                outcome.update(status=FAILED, reason=f"{one['job']} and {other['job']} wrote one folder. {REMEDY}")


def _clashes(jobs: Sequence[Job]) -> Iterator[str]:
    placed = [(job.label, job.settings, _folder(job.settings)) for job in jobs if job.settings]
    for (label, settings, folder), (other_label, other, other_folder) in combinations(placed, 2):
        if folder and folder == other_folder and not _differ_only_in_sample(settings, other):
            yield f"{label} and {other_label}: {folder}"


def _differ_only_in_sample(one: Settings, other: Settings) -> bool:
    """Such jobs take several samples of one artifact."""
    return one != other and replace(one, sample=other.sample) == other


def _folder(settings: Settings) -> Path | None:
    try:
        recipe = Recipe(settings, in_sweep=True)
        with closing(recipe.digests):
            return recipe.destination(settings.dtype).path.resolve()
    except (ConvertError, OSError):
        return None  # The job will meet the same error, and report it.
