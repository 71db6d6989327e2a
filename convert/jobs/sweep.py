"""Many jobs through Hydra's own sweeper and launchers, with one outcome each, whatever happens to the others."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hydra import version
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode

from convert.artifact.destination import clear_abandoned
from convert.artifact.naming import out_folder
from convert.config.compose import explained
from convert.config.hydra_internals import config_loader, jobs_of, sweeper
from convert.config.overrides import decoded
from convert.errors import first_line, without_secrets
from convert.files.jsonfile import Json
from convert.jobs.sweep_task import SweepTask


def run_sweep(overrides: list[str]) -> list[Json]:
    version.setbase("1.3")
    hydra = sweeper()
    with explained():
        config, labels = hydra.compose_config("config", overrides, RunMode.MULTIRUN), _labels(overrides)
    # A cluster's nodes share the working directory with us, but not /tmp.
    on_cluster = "submitit" in config.hydra.runtime.choices["hydra/launcher"]
    scratch = Path(tempfile.mkdtemp(prefix=".sweep-", dir="." if on_cluster else None)).resolve()
    task, lost = SweepTask(scratch, labels), None
    try:
        with explained():
            try:
                hydra.multirun("config", task, [f"hydra.sweep.dir={_quoted(scratch)}", *overrides])
            except ConfigCompositionException:
                raise
            except Exception as error:  # The launcher itself failed, or a worker was killed.
                lost = f"The launcher returned no result: {first_line(error)}\nIts files are in {scratch}."
        return task.outcomes(lost)
    finally:
        if not lost:
            shutil.rmtree(scratch, ignore_errors=True)
        if not config.dry_run:
            clear_abandoned(out_folder(decoded(config.out)))  # joblib kills its workers when it is interrupted.


def _labels(overrides: list[str]) -> list[str]:
    """For each job, in the sweeper's order, the settings that tell it from the others."""
    parser = OverridesParser.create(config_loader=config_loader())
    parsed = parser.parse_overrides(overrides)
    naming = {
        "model",
        "source",
        *(override.key_or_group for override in parsed if override.is_sweep_override()),
    }
    return [_label([o for o in parser.parse_overrides(job) if o.key_or_group in naming]) for job in jobs_of(parsed)]


def _label(overrides: Sequence[Override]) -> str:
    words = (f"{override.key_or_group}={decoded(override.value())}" for override in overrides)
    return without_secrets(" ".join(words)) or "defaults"


def _quoted(path: Path) -> str:
    return QuotedString(str(path).replace("${", r"\${"), Quote.single).with_quotes()
