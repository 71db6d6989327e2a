"""Many jobs through Hydra's own sweeper and launchers, with one outcome each, whatever happens to the others."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from convert.config.compose import config_loader, explained, to_settings
from convert.config.overrides import decoded
from convert.console.text import say
from convert.errors import describe, first_line, without_secrets
from convert.jsonfile import Json, json_bytes, read_json
from convert.result import FAILED, Result
from convert.runner import run_job


def run_sweep(overrides: list[str]) -> list[Json]:
    version.setbase("1.3")
    hydra = Hydra("convert", config_loader())
    with explained():
        launcher = hydra.compose_config("config", overrides, RunMode.MULTIRUN).hydra.runtime.choices["hydra/launcher"]
        labels = _labels(overrides, hydra)
    # A cluster's nodes share the working directory with us, but not /tmp.
    scratch = Path(tempfile.mkdtemp(prefix=".sweep-", dir="." if "submitit" in launcher else None)).resolve()
    lost = None
    try:
        try:
            where = f"hydra.sweep.dir={_quoted(scratch)}"
            hydra.multirun("config", _Task(scratch, labels), [where, *overrides])
        except Exception as error:  # The launcher itself failed, or a worker was killed.
            lost = f"The launcher returned no result: {first_line(error)}\nIts files are in {scratch}."
        files = [scratch / f"{number}.json" for number in range(len(labels))]
        return [
            read_json(file) if file.exists() else _outcome(label, Result(FAILED, None), lost, None)
            for file, label in zip(files, labels, strict=True)
        ]
    finally:
        if not lost:
            shutil.rmtree(scratch, ignore_errors=True)


@dataclass(frozen=True)
class _Task:
    """Leaves its outcome in a file, which survives a launcher that loses another job."""

    scratch: Path
    labels: list[str]

    def __call__(self, config: DictConfig) -> None:
        number, started = HydraConfig.get().job.num, time.perf_counter()
        say(f"[{number + 1}/{len(self.labels)}] {self.labels[number]}")
        try:
            result, reason = run_job(to_settings(config), in_sweep=True), None
        except Exception as error:
            result, reason = Result(FAILED, None), describe(error)
            say(f"Error: {reason}")
        outcome = _outcome(self.labels[number], result, reason, time.perf_counter() - started)
        (self.scratch / f"{number}.part").write_bytes(json_bytes(outcome))
        (self.scratch / f"{number}.part").rename(self.scratch / f"{number}.json")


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


def _labels(overrides: list[str], hydra: Hydra) -> list[str]:
    """For each job, in the sweeper's order, the settings that tell it from the others."""
    parser = OverridesParser.create(config_loader=hydra.config_loader)
    parsed = parser.parse_overrides(overrides)
    naming = {
        "model",
        "source",
        *(override.key_or_group for override in parsed if override.is_sweep_override()),
    }
    (jobs,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    return [_label([o for o in parser.parse_overrides(job) if o.key_or_group in naming]) for job in jobs]


def _label(overrides: Sequence[Override]) -> str:
    words = (f"{override.key_or_group}={decoded(override.value())}" for override in overrides)
    return without_secrets(" ".join(words)) or "defaults"


def _quoted(path: Path) -> str:
    return QuotedString(str(path).replace("${", r"\${"), Quote.single).with_quotes()
