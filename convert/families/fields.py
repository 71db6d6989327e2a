"""Reads a config's values, within the stated limits."""

import json
import math

from convert.errors import ConvertError
from convert.files.jsonfile import Json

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


def other_epsilon(config: Json, key: str, fixed: float) -> Json:
    # Some configs hold the float32 nearest to the usual value.
    return {} if math.isclose(positive(config, key), fixed, rel_tol=1e-6) else {key: fixed}


def setting(config: Json, key: str) -> str:
    return f"The config's {key}={json.dumps(config.get(key))[:100]}"


def inexpressible(config: Json, key: str, feature: str, book_class: str) -> ConvertError:
    return ConvertError(
        f"{setting(config, key)} asks for {feature}, which the book's {book_class} cannot express.\n"
        "Run this model with transformers instead."
    )
