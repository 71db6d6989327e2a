"""What a conversion reports."""

from dataclasses import dataclass, field
from pathlib import Path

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
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)
