"""Hydra's composition of the configs, without its global state, so that it also works inside another Hydra app."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convert.config.hydra_internals import config_loader
from convert.config.search import PRIMARY, option_names
from convert.config.settings import Preset, Sampling, Settings
from convert.config.text import decoded
from convert.errors import ConvertError, first_line, unknown

REMEDIES = {
    "hydra/launcher": "The joblib and submitit launchers are extras: pip install '.[joblib]' or '.[submitit]'.",
    "not a subclass of Preset": "A file chooses a preset with: defaults: [{override /model: NAME}]",
    "Cannot find primary config": "Name its folder with --config-dir.",
}


@dataclass
class Schema(Settings):
    """`model` stays missing until somebody chooses one, which tells their choice from the default."""

    default_model: Preset = field(default=MISSING)


ConfigStore.instance().store(name="convert_settings", node=Schema)


def compose(overrides: Sequence[str], config_name: str = PRIMARY) -> Settings:
    config = load_config(overrides, config_name)
    if config.hydra.mode == RunMode.MULTIRUN:
        raise ConvertError("hydra.mode asks for a sweep. Add -m.")
    return to_settings(config)


def load_config(overrides: Sequence[str], config_name: str, mode: RunMode = RunMode.RUN) -> DictConfig:
    if mode == RunMode.RUN:
        overrides = with_base_model(overrides)
    setup_globals()  # ${now:...} and Hydra's other resolvers.
    try:
        with explained():
            config = config_loader().load_configuration(config_name, list(overrides), mode)
    except RecursionError as error:
        raise ConvertError("A config includes itself, directly or through another. Correct its `defaults`.") from error
    if OmegaConf.get_type(config) is not Schema:
        raise ConvertError(
            f"Your {config_name.removesuffix('.yaml')}.yaml must build on our config.yaml, under another name.\n"
            "Start it with `defaults: [config, _self_]`, and choose it with --config-name."
        )
    return config


def to_settings(config: DictConfig) -> Settings:
    with explained():
        ours = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        names_model = not OmegaConf.is_missing(ours, "model")
        if not names_model:
            ours.model = ours.default_model
        values: Any = decoded(OmegaConf.to_container(ours, resolve=True, throw_on_missing=True))
    del values["default_model"]
    nested = {"model": Preset(**values["model"]), "sample": Sampling(**values["sample"])}
    return Settings(**values | nested, names_model=names_model)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise ConvertError(f"A config is not valid YAML: {' '.join(str(error).split())[:500]}") from error
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ or error.__context__
        message = ": ".join(
            dict.fromkeys(
                first_line(part).rstrip(":")
                for part in (error, cause)
                if part and str(part) and "$KEY" not in str(part)
            )
        )
        remedies = [remedy for sign, remedy in REMEDIES.items() if sign in message]
        raise ConvertError("\n".join([decoded(message), *remedies])) from error


def with_base_model(overrides: Sequence[str]) -> list[str]:
    """A model= that is no preset, but a Hub id or a path, is a setting rather than a choice in the config group."""
    return list(map(_with_base_model, overrides))


def _with_base_model(override: str) -> str:
    group, _, value = override.lstrip("+").partition("=")
    name = decoded(value.strip("'"))
    if group != "model" or name in (names := option_names(group)):
        return override
    if "/" in name or (name and os.path.exists(name)):
        return f"base_model={value}"
    raise unknown(group, name, names)


def find_folders(config_dirs: Sequence[str], config_name: str, arguments: Sequence[str]) -> list[Path]:
    folders = [_folder(text) for text in config_dirs]
    with explained():
        listed = _searchpath(folders, config_name, arguments)
        if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
            raise ConvertError("hydra.searchpath must be a list of folders, as in 'hydra.searchpath=[mine]'.")
    return list(dict.fromkeys([*folders, *map(_folder, listed)]))


def _searchpath(folders: list[Path], config_name: str, arguments: Sequence[str]) -> Any:
    """As in Hydra, the command line's takes the place of the primary config's."""
    for argument in arguments:
        if re.match(r"\+*hydra\.searchpath=", argument):
            return OverridesParser.create().parse_override(argument).value()
    for folder in folders:
        if (primary := folder / f"{config_name.removesuffix('.yaml')}.yaml").is_file():
            listed = OmegaConf.select(OmegaConf.load(primary), "hydra.searchpath", default=[])
            return list(listed) if OmegaConf.is_list(listed) else listed
    return []


def _folder(text: str) -> Path:
    path = os.path.expanduser(text.removeprefix("file://"))
    if text.startswith("pkg://"):
        try:
            path = str(resources.files(text.removeprefix("pkg://").replace("/", ".")).joinpath("."))
        except ModuleNotFoundError as error:
            raise ConvertError(f"The config package {text} is not installed.") from error
    if not os.path.isdir(path):
        raise ConvertError(f"No such config folder: {text}")
    return Path(path).resolve()
