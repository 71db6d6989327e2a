"""From what people type to Hydra's override grammar.

That grammar trips on commas, quotes and accents, and expands ${x}. So text travels through it percent-encoded.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any
from urllib.parse import quote, unquote

from convert.config import preset_names
from convert.config.settings import Sampling, Settings
from convert.errors import ConvertError, unknown

NAMES = [field.name for field in fields(Settings)] + [f"sample.{field.name}" for field in fields(Sampling)]
NAMES = [name for name in NAMES if name not in ("sample", "names_model")]
SWEPT_TEXT = ("source", "revision", "adapter")
TEXT = (*SWEPT_TEXT, "tokenizer", "chat_template", "license", "out", "max_shard_size", "sample.prompt")
MARK = "%typed:"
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
    if name in TEXT:
        if value == "null" and name != "sample.prompt":
            return f"{name}=null"
        return f"{name}={','.join(map(_encoded, _texts(name, value, sweep)))}"
    if sweep and re.fullmatch(r"(range|glob|choice)\(.*\)", value):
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


def decoded(value: Any) -> Any:
    """A composed config, or a part of one, with its text as it was typed."""
    if isinstance(value, dict):
        return {key: decoded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [decoded(inner) for inner in value]
    if isinstance(value, str) and value.startswith(MARK):
        return unquote(value.removeprefix(MARK), errors="surrogateescape")
    return value


def _for_hydra(argument: str, sweep: bool) -> str:
    if "hydra.job.chdir" in argument and not argument.lower().endswith("=false"):
        raise ConvertError("hydra.job.chdir would put artifacts in a temporary folder. Use out= instead.")
    if not sweep and re.match(r"\W*hydra[./](launcher|sweeper|mode)", argument):
        raise ConvertError(f"{argument} applies only to a sweep. Add -m.")
    return argument


def _known(name: str) -> str:
    if name in NAMES:
        return name
    if f"sample.{name}" in NAMES:
        raise ConvertError(f"Unknown setting {name!r}. Did you mean sample.{name}?")
    raise unknown("setting", name, NAMES)


def _texts(name: str, value: str, sweep: bool) -> list[str]:
    if re.fullmatch(QUOTED, value) or (sweep and re.fullmatch(f"(?:{QUOTED})(?:,(?:{QUOTED}))+", value)):
        return [quoted[1:-1] for quoted in re.findall(QUOTED, value)]
    if sweep and name in SWEPT_TEXT and not os.path.exists(os.path.expanduser(value)):
        return value.split(",")
    return [value]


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
    return f"'{MARK}{quote(text, errors='surrogateescape')}'"


def _word(name: str, word: str) -> str:
    if name == "model":
        presets = {preset.lower(): preset for preset in preset_names()}
        if word.lower() not in presets:
            hint = " For a Hub id or a path, use source=." if "/" in word else ""
            raise ConvertError(f"{unknown('model', word, presets)}{hint}")
        return presets[word.lower()]
    if not re.fullmatch(r"[\w.:+-]+", word, re.ASCII):
        raise ConvertError(f"{word!r} is not a value for {name}. --help lists the settings.")
    return "null" if word.lower() == "none" else word
