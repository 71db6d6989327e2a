"""All that is used of Hydra's private API. Its public one keeps global state, and exits on an error."""

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.types import Override

from convert.config import CONF


def config_loader() -> ConfigLoader:
    return ConfigLoaderImpl(create_config_search_path(f"file://{CONF}"))


def sweeper() -> Hydra:
    return Hydra("convert", config_loader())


def jobs_of(overrides: list[Override]) -> list[list[str]]:
    """Each job's overrides, in the order in which the sweeper runs them."""
    (jobs,) = BasicSweeper.split_arguments(overrides, max_batch_size=None)
    return jobs
