"""--cfg: the composed config as YAML, with its text as it was typed."""

from collections.abc import Sequence
from typing import Any

import yaml
from omegaconf import OmegaConf

from convert.config.compose import load_config, to_settings
from convert.config.jobs import sweep_config, sweep_jobs
from convert.config.text import decoded


def shown(part: str, overrides: Sequence[str], config_name: str, is_sweep: bool) -> str:
    """One document for each job."""
    jobs = [list(overrides)]
    if is_sweep:
        config = sweep_config(overrides, config_name)
        jobs = [[*config.hydra.overrides.hydra, *job.overrides] for job in sweep_jobs(config, overrides)]
    return yaml.safe_dump_all([_document(part, job, config_name) for job in jobs], sort_keys=False, allow_unicode=True)


def _document(part: str, overrides: Sequence[str], config_name: str) -> dict[str, Any]:
    config = load_config(overrides, config_name)
    hydra = {} if part == "job" else {"hydra": decoded(OmegaConf.to_container(config.hydra, enum_to_str=True))}
    return hydra if part == "hydra" else hydra | to_settings(config).shown()
