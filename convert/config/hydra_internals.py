"""All that is used of Hydra's private API. Its public one keeps global state, and exits on an error."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import yaml
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext
from omegaconf import DictConfig

from convert.config.search import CONF, user_folders
from convert.config.text import restore_text

USER = "user"


class _TextKeepingRepository(ConfigRepository):
    def load_config(self, config_path: str) -> ConfigResult | None:
        found = super().load_config(config_path)
        if found and found.provider == USER and isinstance(found.config, DictConfig):
            file = Path(found.path.removeprefix("file://"), f"{config_path.removesuffix('.yaml')}.yaml")
            restore_text(found.config, yaml.load(file.read_bytes(), yaml.BaseLoader) or {})
            # Hydra misses a header after a byte-order mark or a "---". An experiment needs none.
            header = re.search(r"^#\s*@package\s+(\S+)", file.read_text("utf-8-sig"), re.MULTILINE)
            usual = "_global_" if config_path.startswith("experiment/") else None
            found.header["package"] = header[1] if header else usual
        return found


def config_loader() -> ConfigLoader:
    path = create_config_search_path(f"file://{CONF}")
    for folder in user_folders():
        path.prepend(USER, f"file://{folder}", anchor=SearchPathQuery(provider="main"))
    loader = ConfigLoaderImpl(path)
    loader.repository = _TextKeepingRepository(path)
    return loader


def jobs_of(overrides: list[Override]) -> list[list[str]]:
    """Each job's overrides."""
    (jobs,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
    return jobs


def launch(config: DictConfig, task: Callable[[DictConfig], None], jobs: Sequence[Sequence[str]]) -> None:
    """What Hydra's sweeper does, except that it would give up on every job when one does not compose."""
    callbacks, name = Callbacks(config), config.hydra.job.config_name
    callbacks.on_multirun_start(config=config, config_name=name)
    context = HydraContext(config_loader=config_loader(), callbacks=callbacks)
    launcher = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task, config=config)
    for job in launcher.launch(jobs, initial_job_idx=0):
        _ = job.return_value  # Raises what the job raised.
    callbacks.on_multirun_end(config=config, config_name=name)
