"""The user's config folders, from --config-dir and hydra.searchpath."""

import os
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from convert.config.compose import explained
from convert.errors import ConvertError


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
