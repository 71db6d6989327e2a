"""JSON objects on disk."""

import json
from pathlib import Path
from typing import Any

from convert.errors import ConvertError, first_line

Json = dict[str, Any]
MAX_BYTES = 128 * 2**20


def read_json(path: Path) -> Json:
    if path.stat().st_size > MAX_BYTES:
        raise ConvertError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB for a JSON file.")
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ConvertError(f"{path} is not valid JSON: {first_line(error)}. Repair it or download it again.") from error
    if not isinstance(content, dict):
        raise ConvertError(f"{path} must hold a JSON object, in braces.")
    return content


def json_bytes(content: Json) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()
