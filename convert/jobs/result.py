"""What a job or a sweep reports: to Python, to scripts and in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from convert.artifact.manifest import COSTS, cost_text
from convert.console.text import columns, size_text
from convert.files.digests import Digest
from convert.files.disk import Json

BUILT, UP_TO_DATE, PLANNED, FAILED = "built", "up to date", "planned", "failed"


@dataclass(frozen=True)
class Result:
    status: str
    folder: Path | None
    size: int | None = None
    verification: Json | None = None
    sample: str | None = None
    no_sample_because: str | None = None
    assumed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
    files: dict[str, Digest] | None = None


def outcome(job: str | None, result: Result, reason: str | None, seconds: float | None, settings: Json | None) -> Json:
    """The object that scripts read."""
    return {
        "job": job,
        "status": result.status,
        "reason": reason,
        "folder": result.folder and str(result.folder),
        "size": result.size,
        "logit_error": (result.verification or {}).get("logit_error"),
        "kl": (result.verification or {}).get("rounding", {}).get("kl"),
        "seconds": seconds and round(seconds, 2),
        "sample": result.sample,
        "settings": settings,
        "files": result.files,
    }


def failure(job: str | None, reason: str | None, settings: Json | None = None) -> Json:
    return outcome(job, Result(FAILED, None), reason, None, settings)


def summary(result: Result) -> str:
    return "\n".join(columns(list(_rows(result))))


def _rows(result: Result) -> Iterator[tuple[str, str]]:
    size = f" ({size_text(result.size)})" if result.size else ""
    yield result.status.capitalize(), f"{result.folder or 'nothing was written'}{size}"
    if result.status == PLANNED:
        return
    if check := result.verification:
        error = f"relative error {check['relative_error']:.1e}, within the tolerance of {check['tolerance']:.0e}"
        yield "Verified", f"{error}; on {check['device']}"
        if compared := check.get("compared"):
            yield "Compared", "; ".join(compared)
        yield from ((cause.capitalize(), cost_text(check[cause])) for cause in COSTS if cause in check)
    else:
        yield "Not verified", "verify=false"
    for assumption in result.assumed:
        yield "Assumed", assumption
    for thing in result.left_out:
        yield "Left out", thing
    for note in result.notes:
        yield "Note", note
    if result.no_sample_because:
        yield "No sample", result.no_sample_because
    yield "Seconds", ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in result.seconds.items())


def sweep_table(outcomes: Sequence[Json]) -> str:
    rows = [["Job", "Status", "Size", "KL", "Logit error", "Seconds", "Folder or reason"]]
    for outcome in outcomes:
        size, error, seconds = outcome["size"], outcome["logit_error"], outcome["seconds"]
        rows.append(
            [
                outcome["job"],
                outcome["status"],
                "-" if size is None else size_text(size),
                "-" if outcome["kl"] is None else f"{outcome['kl']:.2g}",
                "-" if error is None or outcome["kl"] is not None else f"{error:.1e}",  # It leaves rounding out.
                "-" if seconds is None else f"{seconds:.1f}",
                (outcome["reason"] or outcome["folder"] or "-").splitlines()[0],
            ]
        )
    return "\n".join(columns(rows))
