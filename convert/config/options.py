"""The command line's options, under the names that Hydra gives them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NoReturn

from convert.config.search import PRIMARY
from convert.errors import ConvertError


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConvertError(f"{message}. --help lists the options.")


def parse_options(arguments: list[str]) -> Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--help", "-h", action="store_true")
    parser.add_argument("--version", action="store_true")
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--config-dir", "-cd", action="append", default=[])
    parser.add_argument("--config-name", "-cn", default=PRIMARY)
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"])
    parser.add_argument("--resolve", action="store_true")  # Hydra's users add it to --cfg, which here always does.
    return parser.parse_intermixed_args(arguments)


def config_folders(options: Namespace) -> list[Path]:
    if not options.config_dir and not any("hydra.searchpath" in setting for setting in options.settings):
        return []  # Without importing Hydra, which --help does not need.
    from convert.config.folders import find_folders

    return find_folders(options.config_dir, options.config_name, options.settings)
