"""The file of eval_text=, read a passage at a time."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from convert.errors import ConvertError

PASSAGE_LETTERS = 4096
LAST_WORD = re.compile(r"(?<=\S) \S*\Z")


def eval_file(typed: str) -> Path:
    """Refuses now what would otherwise fail after the conversion."""
    if not (path := Path(os.path.expanduser(typed))).is_file():
        raise ConvertError(f"eval_text={typed} is not a file.")
    if not sum(bool(passage.strip()) for passage in passages(typed, lambda _: None)):
        raise ConvertError(f"eval_text={typed} holds no text.")
    return path


def passages(typed: str, advance: Callable[[int], None]) -> Iterator[str]:
    """They part before a space, where a tokenizer would. `advance` gets the bytes of each, once it has been used."""
    with open(os.path.expanduser(typed), encoding="utf-8-sig") as file:
        rest = ""
        try:
            while text := file.read(PASSAGE_LETTERS):
                if "\0" in text:
                    raise UnicodeError
                cut = found.start() if (found := LAST_WORD.search(text)) else len(text)
                yield rest + text[:cut]
                rest = text[cut:]
                advance(len(text.encode()))
        except UnicodeError as error:
            raise ConvertError(f"eval_text={typed} is not UTF-8 text. Save it as UTF-8.") from error
        yield rest
