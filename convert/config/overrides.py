"""From what people type to options, under the names that Hydra gives them, and to its override grammar."""

import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from convert.config.search import PRIMARY, option_names, preset_names
from convert.config.settings import Sampling, Settings
from convert.config.text import SWEPT_TEXT, TEXT, encoded
from convert.errors import ConvertError, unknown

NAMES = [field.name for field in fields(Settings)] + [f"sample.{field.name}" for field in fields(Sampling)]
NAMES = [name for name in NAMES if name not in ("sample", "names_model", "base_model")]
QUOTED = r"""'[^']*'|"[^"]*\""""


def from_command_line(argument: str, sweep: bool) -> str:
    if re.match(r"[+~]*hydra[./]", argument):
        return _for_hydra(argument, sweep)
    name, equals, value = argument.partition("=")
    if not equals:
        hint = f"model={argument}" if argument.lower() in preset_names() else "name=value; --help lists them"
        raise ConvertError(f"{argument!r} is not a setting. Write {hint}.")
    name = _known(name.lstrip("+"))
    if name == "labels" and value != "null":
        return _labels(_items(value))
    if name == "model" and not sweep and os.path.exists(os.path.expanduser(value)):
        return f"model={_word(name, value)}"
    if name in TEXT:
        return f"{name}={','.join(_texts(name, value, sweep))}"
    if re.fullmatch(r"(range|glob|choice)\(.*\)", value):
        if not sweep:
            raise ConvertError(f"{argument} names several values. Add -m to convert each of them.")
        return f"{name}={value}"
    words = [word.strip(" '\"") for word in value.split(",")]
    if len(words) > 1 and not sweep:
        raise ConvertError(f"{argument} names several values. Add -m to convert each of them.")
    return f"{name}={','.join(_word(name, word) for word in dict.fromkeys(words))}"


def from_python(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from from_python(value, f"{prefix}{key}.")
        elif (name := _known(prefix + key)) in TEXT and value is not None:
            yield f"{name}={_encoded(str(value))}"
        elif name == "labels" and value is not None:
            yield _labels(_items(value) if isinstance(value, str) or not isinstance(value, Iterable) else value)
        else:
            yield f"{name}={_word(name, str(value).removeprefix('torch.'))}"


def _for_hydra(argument: str, sweep: bool) -> str:
    if "hydra.job.chdir" in argument and not argument.lower().endswith("=false"):
        raise ConvertError("hydra.job.chdir would put artifacts in a temporary folder. Use out= instead.")
    if not sweep and re.match(r"\W*hydra[./](launcher|sweeper|mode)", argument):
        raise ConvertError(f"{argument} applies only to a sweep. Add -m.")
    return argument


def _known(name: str) -> str:
    if name in NAMES:
        return name
    if name == "experiment" or (name not in ("", "mapping") and option_names(name)):
        return f"+{name}"  # A config group of the user's.
    if f"sample.{name}" in NAMES:
        raise ConvertError(f"Unknown setting {name!r}. Did you mean sample.{name}?")
    raise unknown("setting", name, [*NAMES, "experiment"])


def _texts(name: str, value: str, sweep: bool) -> list[str]:
    if re.fullmatch(QUOTED, value) or (sweep and re.fullmatch(f"(?:{QUOTED})(?:,(?:{QUOTED}))+", value)):
        return [_encoded(quoted[1:-1]) for quoted in re.findall(QUOTED, value)]
    is_list = sweep and name in SWEPT_TEXT and not os.path.exists(os.path.expanduser(value))
    texts = value.split(",") if is_list else [value]
    return ["null" if text == "null" and name != "sample.prompt" else _encoded(text) for text in texts]


def _items(value: object) -> list[str]:
    listed = _unquoted(str(value).strip())
    if not re.fullmatch(r"\[[^][]*\]", re.sub(QUOTED, "", listed)):
        raise ConvertError(f"labels={value} is not one list. Write labels=[ham,spam].")
    return [_unquoted(text) for text in re.findall(rf"\s*({QUOTED}|[^,]*?)\s*,", f"{listed[1:-1]},")]


def _labels(labels: Iterable[object]) -> str:
    return f"labels=[{','.join(_encoded(str(label)) for label in labels)}]"


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(QUOTED, text) else text


def _encoded(text: str) -> str:
    return f"'{encoded(text)}'"


def _option(group: str, word: str) -> str:
    options = option_names(group)
    if word in options:
        return f"'{word}'" if re.search(r"[^\w.-]", word, re.ASCII) else word
    if same := [option for option in options if option.lower() == word.lower()]:
        return _option(group, same[0])
    if group == "model":
        return _encoded(word)  # Refused when its job is composed, so that a sweep's other jobs run.
    if not options:
        raise ConvertError(f"No {group}/{word}.yaml was found. Name the folder that holds {group}/ with --config-dir.")
    raise unknown(group, word, options)


def _word(name: str, word: str) -> str:
    if name == "model" or name.startswith("+"):
        return _option(name.lstrip("+"), word)
    if not re.fullmatch(r"[\w.:+-]+", word, re.ASCII):
        raise ConvertError(f"{word!r} is not a value for {name}. --help lists the settings.")
    return "null" if word.lower() == "none" else word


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
    from convert.config.compose import find_folders

    return find_folders(options.config_dir, options.config_name, options.settings)
