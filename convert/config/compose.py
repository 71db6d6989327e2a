"""Compose the settings with Hydra, without its global state, so that it also works inside another Hydra app."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from convert.config.hydra_internals import config_loader
from convert.config.search import CONF, PRIMARY, SCHEMA, option_names
from convert.config.settings import Preset, Sampling, Settings
from convert.config.text import decoded, encoded
from convert.errors import ConvertError, first_line, unknown
from convert.files import paths

PRESET_KEY = re.compile(r"^([+~]*)model\.")  # As in model.revision=main.
COMPOSED_PRESET_KEY = re.compile(r"[+~]*(default_)?model\.")  # The same, after `for_schema`.
MODEL_IDENTITY = ("repo", "revision", "config")  # The keys of a preset that decide which model it gives.


@dataclass
class Schema(Settings):
    """The composed config. `model` stays missing until the user chooses one, and `default_model` is used instead."""

    default_model: Preset = field(default=MISSING)


ConfigStore.instance().store(name=SCHEMA, node=Schema)


def compose(overrides: Sequence[str], config_name: str = PRIMARY) -> Settings:
    """Return the settings of one job."""
    config = load_config(for_schema(overrides, config_name), config_name)
    if config.hydra.mode == RunMode.MULTIRUN:
        raise ConvertError("hydra.mode asks for a sweep. Add -m.")
    return to_settings(config)


def load_config(overrides: Sequence[str], config_name: str, mode: RunMode = RunMode.RUN) -> DictConfig:
    """Return Hydra's composed config. A job's overrides must have been through `for_schema`."""
    setup_globals()  # Registers ${now:...} and Hydra's other resolvers.
    try:
        with explained(config_name):
            config = config_loader().load_configuration(config_name, list(overrides), mode)
    except RecursionError as error:
        raise ConvertError("A config includes itself, directly or through another. Correct its `defaults`.") from error
    if OmegaConf.get_type(config) is not Schema:
        raise ConvertError(
            f"Your {config_name.removesuffix('.yaml')}.yaml must build on our config.yaml, under another name.\n"
            "Start it with `defaults: [config, _self_]`, and choose it with --config-name."
        )
    return config


def for_schema(overrides: Sequence[str], config_name: str) -> list[str]:
    """Return one job's overrides with the keys that `Schema` has for them."""
    overrides = [_model_or_base_model(_reset_nested(override)) for override in overrides]
    if not any(PRESET_KEY.match(override) for override in overrides):
        return overrides
    if OmegaConf.is_missing(load_config(group_overrides(overrides), config_name), "model"):
        return [PRESET_KEY.sub(r"\1default_model.", override) for override in overrides]
    return overrides


def group_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that choose a config file, without those that set a value."""
    chosen = []
    for override in overrides:
        key = re.split("[=@]", override.lstrip("+~"))[0]
        if key.startswith("hydra/") or option_names(key):
            chosen.append(override)
    return chosen


def _model_or_base_model(override: str) -> str:
    """Turn model= into base_model= if it names a Hub id or a path, which is no option of the config group."""
    key, _, value = override.lstrip("+").partition("=")
    if key != "model":
        return override
    name = decoded(value.strip("'"))
    presets = option_names("model")
    if name in presets:
        return override
    if "/" in name or os.path.exists(name):
        return f"base_model={value}"
    raise unknown("model", name, presets)


def _reset_nested(override: str) -> str:
    """Turn ~sample.seed into an assignment of its default, as OmegaConf cannot delete a nested dataclass's field."""
    if override in ("~model.revision", "~model.license"):
        return f"{override[1:]}=null"
    if not override.startswith("~sample."):
        return override
    name = override.removeprefix("~sample.")
    sampling = defaults()["sample"]
    if name not in sampling:
        return override
    if sampling[name] is None:
        return f"sample.{name}=null"
    if isinstance(sampling[name], str):
        return f"sample.{name}='{encoded(sampling[name])}'"
    return f"sample.{name}={sampling[name]}"


def defaults() -> dict[str, Any]:
    """Return the content of our config.yaml."""
    content: dict[str, Any] = yaml.safe_load((CONF / f"{PRIMARY}.yaml").read_bytes())
    return content


def to_settings(config: DictConfig) -> Settings:
    """Resolve a composed config. A deleted setting takes its default, and an added key serves only interpolations."""
    with explained():
        job = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        names_model = not OmegaConf.is_missing(job, "model")
        if not names_model:
            job.model = job.default_model
        values: Any = decoded(OmegaConf.to_container(job, resolve=True, throw_on_missing=True))

    values["names_model"] = names_model
    values["match_names"] = {}
    values["model"] = Preset(**_fields_of(Preset, values["model"]))
    values["preset_changes"] = _preset_changes(config, values["model"])
    if any(setting.name not in values for setting in fields(Settings)):
        values = defaults() | values
    values["sample"] = Sampling(**_fields_of(Sampling, values["sample"]))
    settings = Settings(**_fields_of(Settings, values))

    changes_default = any(
        override.lstrip("+~").startswith("default_model.") for override in config.hydra.overrides.task
    )
    if changes_default and settings.source is not None:
        raise ConvertError(
            "model.KEY= changes a preset, and this job uses none. Add model=PRESET, or use revision= or license=."
        )
    return settings


def _preset_changes(config: DictConfig, preset: Preset) -> dict[str, Any]:
    """Return the values by which model.KEY= overrides make the preset give another model than its file does."""
    overrides = list(config.hydra.overrides.task)
    others = [override for override in overrides if not COMPOSED_PRESET_KEY.match(override)]
    if others == overrides:
        return {}
    unchanged = load_config([*config.hydra.overrides.hydra, *others], config.hydra.job.config_name)
    group = "default_model" if OmegaConf.is_missing(unchanged, "model") else "model"
    with explained():
        in_file = decoded(OmegaConf.to_container(unchanged[group], resolve=True))
    return {key: getattr(preset, key) for key in MODEL_IDENTITY if getattr(preset, key) != in_file[key]}


def _fields_of(schema: type, values: dict[str, Any]) -> dict[str, Any]:
    return {known.name: values[known.name] for known in fields(schema)}


@contextmanager
def explained(config_name: str = PRIMARY) -> Iterator[None]:
    """Turn the errors of YAML, OmegaConf and Hydra into a ConvertError."""
    try:
        yield
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        reason = " ".join(str(error).split())
        raise ConvertError(f"A config is not valid YAML: {reason[:500]}") from error
    except MissingConfigException as error:
        message = _message(error)
        missing = error.missing_cfg_file or ""
        if missing.startswith("hydra/launcher/"):
            message += "\nThe joblib and submitit launchers are extras: pip install '.[joblib]' or '.[submitit]'."
        elif missing.removesuffix(".yaml") == config_name.removesuffix(".yaml"):
            message += "\nName its folder with --config-dir."
        raise ConvertError(message) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise ConvertError(_message(error)) from error


def _message(error: Exception) -> str:
    """Return the first lines of the error and of its cause, as one line."""
    lines = []
    for part in (error, error.__cause__ or error.__context__):
        if part is None or not str(part) or "$KEY" in str(part):  # OmegaConf's unfilled template says nothing.
            continue
        line = first_line(part).rstrip(":")
        if line not in lines:
            lines.append(line)
    message = ": ".join(lines).replace("default_model.", "model.")  # The user typed the latter.
    return str(decoded(message))


def find_folders(config_dirs: Sequence[str], config_name: str, arguments: Sequence[str]) -> list[Path]:
    """Return the folders of --config-dir, then those of hydra.searchpath."""
    folders = [_folder(text) for text in config_dirs]
    with explained():
        listed = _searchpath(folders, config_name, arguments)
    if not isinstance(listed, list) or not all(isinstance(text, str) for text in listed):
        raise ConvertError("hydra.searchpath must be a list of folders, as in 'hydra.searchpath=[mine]'.")
    folders += [_folder(text) for text in listed]
    return list(dict.fromkeys(folders))


def _searchpath(folders: list[Path], config_name: str, arguments: Sequence[str]) -> Any:
    """Return hydra.searchpath from the command line, or else from the primary config."""
    for argument in arguments:
        if re.match(r"\+*hydra\.searchpath=", argument):
            return OverridesParser.create().parse_override(argument).value()
    for folder in folders:
        primary = folder / f"{config_name.removesuffix('.yaml')}.yaml"
        if paths.is_file(primary):
            listed = OmegaConf.select(OmegaConf.load(primary), "hydra.searchpath", default=[])
            return list(listed) if OmegaConf.is_list(listed) else listed
    return []


def _folder(text: str) -> Path:
    """Return the folder that a path, a file:// URL or a pkg:// URL names."""
    if text.startswith("pkg://"):
        package = text.removeprefix("pkg://").replace("/", ".")
        try:
            path = str(resources.files(package).joinpath("."))
        except ModuleNotFoundError as error:
            raise ConvertError(f"The config package {text} is not installed.") from error
    else:
        path = os.path.expanduser(text.removeprefix("file://"))
    if not os.path.isdir(path):
        raise ConvertError(f"No such config folder: {text}")
    return Path(path).resolve()
