"""Hydra's composition of conf/, without its global state, so that it also works inside another Hydra app."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convert.config.hydra_internals import config_loader
from convert.config.overrides import decoded
from convert.config.settings import Preset, Sampling, Settings
from convert.errors import ConvertError, first_line


@dataclass
class Schema(Settings):
    """`model` stays missing until somebody chooses one, which tells their choice from the default."""

    default_model: Preset = field(default=MISSING)


ConfigStore.instance().store(name="convert_settings", node=Schema)


def compose(overrides: Sequence[str]) -> Settings:
    with explained():
        return to_settings(config_loader().load_configuration("config", list(overrides), RunMode.RUN))


def to_settings(config: DictConfig) -> Settings:
    with explained():
        names_model = not OmegaConf.is_missing(config, "model")
        unused = ("hydra", "default_model" if names_model else "model")
        ours = OmegaConf.masked_copy(config, [str(key) for key in config if key not in unused])
        values: Any = decoded(OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))
    preset, sample = values.pop("model" if names_model else "default_model"), values.pop("sample")
    return Settings(**values, model=Preset(**preset), sample=Sampling(**sample), names_model=names_model)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error.__context__
        message = first_line(error) + (f": {first_line(cause)}" if cause else "")
        if "hydra/launcher" in message:
            message += "\nThe joblib and submitit launchers are extras: pip install '.[joblib]' or '.[submitit]'."
        raise ConvertError(message) from error
