"""Reads a config's values, within the stated limits."""

import json
from collections.abc import Mapping

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.inference.activations import ACTIVATIONS

MAX_LAYERS = 1024
MAX_WIDTH = 2**18
MAX_TOKENS = 2**24  # Both the vocabulary and the context.


def size(config: Json, key: str, limit: int = MAX_WIDTH) -> int:
    value = config.get(key)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not int or not 1 <= value <= limit:
        raise ConvertError(f"{setting(config, key)} must be a whole number from 1 to the limit of {limit:,}.")
    return value


def positive(config: Json, key: str) -> float:
    value = config.get(key)
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e30:
        raise ConvertError(f"{setting(config, key)} must be a positive number.")
    return float(value)


def flag(config: Json, key: str) -> bool:
    if config[key] not in (True, False, None):
        raise ConvertError(f"{setting(config, key)} must be true or false, without quotes.")
    return bool(config[key])


def divisor(config: Json, key: str, of: str) -> int:
    if size(config, of) % size(config, key):
        raise ConvertError(f"{setting(config, key)} must divide {of}={config[of]}.")
    return size(config, key)


def setting(config: Json, key: str) -> str:
    return f"The config's {key}={json.dumps(config.get(key))[:100]}"


def activation(config: Json, key: str) -> str:
    if not isinstance(config[key], str) or config[key] not in ACTIVATIONS:
        raise unsupported(config, key, f"an activation other than {', '.join(ACTIVATIONS)}")
    return config[key]


def rate(config: Json, key: str) -> float:
    """Dropout, which plays no part in what a model computes: a malformed one counts as none."""
    value = config.get(key)
    return value if isinstance(value, float) and 0 <= value < 1 else 0.0


def refuse(config: Json, features: Mapping[str, str]) -> None:
    for key, feature in features.items():
        if config.get(key):
            raise unsupported(config, key, feature)


def unsupported(config: Json, key: str, feature: str) -> ConvertError:
    return ConvertError(
        f"{setting(config, key)} asks for {feature}, which is not supported.\n"
        "Run this model with the program that it was made for."
    )
