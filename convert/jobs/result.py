"""What a conversion reports."""

from dataclasses import dataclass, field
from pathlib import Path

from convert.files.digests import Digest
from convert.files.jsonfile import Json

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
        "seconds": seconds and round(seconds, 2),
        "sample": result.sample,
        "settings": settings,
        "files": result.files,
    }


def failure(job: str | None, reason: str | None, settings: Json | None = None) -> Json:
    return outcome(job, Result(FAILED, None), reason, None, settings)
