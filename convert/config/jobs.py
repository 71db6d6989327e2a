"""From the overrides to jobs, each composed before any of them starts: to run them, or to show them for --cfg."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from convert.config.compose import explained, load_config, to_settings, with_base_model
from convert.config.hydra_internals import config_loader, jobs_of
from convert.config.settings import Settings
from convert.config.text import decoded
from convert.errors import ConvertError, without_secrets

NAMING = ("model", "source", "experiment")


@dataclass(frozen=True)
class Job:
    label: str
    overrides: list[str]
    settings: Settings | None
    refusal: str | None = None  # Why it has no settings.


def sweep_config(overrides: Sequence[str], config_name: str) -> DictConfig:
    """What the launcher is made from. It needs no preset, and an unknown one must fail only its own jobs."""
    return load_config([text for text in overrides if not text.startswith("model=")], config_name, RunMode.MULTIRUN)


def sweep_jobs(config: DictConfig, overrides: Sequence[str]) -> list[Job]:
    with explained():
        params = [f"{name}={values}" for name, values in (config.hydra.sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(config_loader=config_loader())
        parsed = [
            override for override in parser.parse_overrides([*params, *overrides]) if not override.is_hydra_override()
        ]
        naming = {*NAMING, *(override.key_or_group for override in parsed if override.is_sweep_override())}
        jobs = [_job(config, label(job, naming), job) for job in jobs_of(parsed)]
    if not jobs:
        raise ConvertError("The sweep has no jobs: a glob matches nothing. --help lists what is on the search path.")
    return jobs


def label(overrides: Sequence[str], naming: Collection[str] = NAMING) -> str:
    """The settings that tell a job from others."""
    pairs = (override.lstrip("+").partition("=")[::2] for override in overrides)
    words = (f"{name}={value}".replace("'", "") for name, value in pairs if name in naming)
    return without_secrets(decoded(" ".join(words))) or "defaults"


def _job(config: DictConfig, name: str, overrides: list[str]) -> Job:
    try:
        composed = load_config([*config.hydra.overrides.hydra, *overrides], config.hydra.job.config_name)
        return Job(name, with_base_model(overrides), to_settings(composed))
    except ConvertError as error:
        if str(error).startswith("Error merging override"):  # A fault of the command line, not of one job.
            raise
        return Job(name, overrides, None, str(error))


def composed_yaml(part: str, overrides: Sequence[str], config_name: str, is_sweep: bool) -> str:
    """One document for each job."""
    jobs = [list(overrides)]
    if is_sweep:
        config = sweep_config(overrides, config_name)
        jobs = [[*config.hydra.overrides.hydra, *job.overrides] for job in sweep_jobs(config, overrides)]
    return yaml.safe_dump_all([_document(part, job, config_name) for job in jobs], sort_keys=False, allow_unicode=True)


def _document(part: str, overrides: Sequence[str], config_name: str) -> dict[str, Any]:
    config = load_config(overrides, config_name)
    hydra = {} if part == "job" else {"hydra": decoded(OmegaConf.to_container(config.hydra, enum_to_str=True))}
    return hydra if part == "hydra" else hydra | to_settings(config).for_log()
