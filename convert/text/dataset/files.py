"""Checks the file named in eval_text= or calibration=, and reads it an example at a time. Imports no torch."""

import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from convert.errors import ConvertError
from convert.files import paths
from convert.text.dataset.examples import BadRow, Chat, Example, Passage, example_of

PASSAGE_CHARACTERS = 4096
READ_CHARACTERS = 2**16
MAX_ROW_CHARACTERS = 2**23
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

LAST_WORD = re.compile(r"(?<=\S) \S*\Z")
START_OF_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
BETWEEN_LINES = re.compile(r"[\s\ufeff]*")  # Files that were joined with cat keep their byte order marks.
BETWEEN_ENTRIES = re.compile(r"[\s,\[\]]*")  # A JSON list's brackets and commas.


@dataclass(frozen=True)
class DataFile:
    setting: str  # "eval_text" or "calibration".
    typed: str
    path: Path

    def __str__(self) -> str:
        return f"{self.setting}={self.typed}"


def unread_file(setting: str, typed: str) -> DataFile:
    """Return the file that a setting names, without reading it."""
    file = DataFile(setting, typed, Path(os.path.expanduser(typed)))
    if not paths.is_file(file.path):
        raise ConvertError(f"{file} is not a file.")
    return file


def data_file(setting: str, typed: str) -> DataFile:
    """Return the file that a setting names. All of it is read now, so that a bad row stops the job early."""
    file = unread_file(setting, typed)
    has_text = False
    for example in examples(file):
        if isinstance(example, Chat) or example.text.strip():
            has_text = True
    if not has_text:
        raise ConvertError(f"{file} holds no text.")
    return file


def examples(file: DataFile, advance: Callable[[int], None] = lambda _: None) -> Iterator[Example]:
    """Yield the chats and passages of a text, a JSONL file or a JSON list. `advance` gets the bytes read."""
    with open(file.path, encoding="utf-8-sig") as stream:
        try:
            start = stream.read(PASSAGE_CHARACTERS)
            stream.seek(0)
            if file.path.suffix.lower() in JSON_SUFFIXES or START_OF_JSON.match(start):
                is_list = start.lstrip().startswith("[")
                pieces = _pieces(stream, READ_CHARACTERS, advance)
                rows = _rows(file, pieces, BETWEEN_ENTRIES if is_list else BETWEEN_LINES)
                yield from _json_examples(file, rows)
            else:
                yield from _passages(_pieces(stream, PASSAGE_CHARACTERS, advance))
        except UnicodeError as error:
            raise ConvertError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


def _pieces(stream: TextIO, size: int, advance: Callable[[int], None]) -> Iterator[str]:
    """Yield the stream's text, `size` characters at a time."""
    position = 0
    while piece := stream.read(size):
        if "\0" in piece:  # UTF-16 without a byte order mark.
            raise UnicodeError
        yield piece
        reached = stream.buffer.tell()
        advance(reached - position)
        position = reached


def _passages(pieces: Iterator[str]) -> Iterator[Passage]:
    """Yield one text in passages, each cut before a space."""
    rest = ""
    is_continuation = False
    for piece in pieces:
        last_word = LAST_WORD.search(piece)
        cut = last_word.start() if last_word else len(piece)
        yield Passage(rest + piece[:cut], is_continuation)
        rest = piece[cut:]
        is_continuation = True
    if rest:
        yield Passage(rest, is_continuation)


def _json_examples(file: DataFile, rows: Iterator[tuple[int, Any]]) -> Iterator[Example]:
    """Yield each row's example. A long `text` is cut into passages."""
    for number, (line, row) in enumerate(rows, start=1):
        origin = f"{file}, line {line}"
        if number > line:  # Several rows share a line, as in a JSON list without line breaks.
            origin += f" (row {number})"
        try:
            json.dumps(row, ensure_ascii=False).encode()  # Fails on text that no tokenizer takes.
            example = example_of(row, origin)
        except UnicodeEncodeError as error:
            raise ConvertError(f"{origin} has half of a Unicode surrogate pair.") from error
        except BadRow as error:
            raise ConvertError(f"{origin} {error}.") from error
        if isinstance(example, Passage) and example.prompt is None and len(example.text) > PASSAGE_CHARACTERS:
            starts = range(0, len(example.text), PASSAGE_CHARACTERS)
            yield from _passages(example.text[start : start + PASSAGE_CHARACTERS] for start in starts)
        else:
            yield example


def _rows(file: DataFile, pieces: Iterator[str], between_rows: re.Pattern[str]) -> Iterator[tuple[int, Any]]:
    """Yield each row of JSON with the line on which it starts, holding little more than one row in memory."""
    decoder = json.JSONDecoder()
    text = ""
    line = 1
    while True:
        gap = between_rows.match(text)
        assert gap
        line += gap.group().count("\n")
        text = text[gap.end() :]
        try:
            row, end = decoder.raw_decode(text)
        except (ValueError, RecursionError) as error:
            if len(text) > MAX_ROW_CHARACTERS:
                limit = f"{MAX_ROW_CHARACTERS:,} characters"
                raise ConvertError(f"{file}, line {line} is not valid JSON, or is longer than {limit}.") from error
            if piece := next(pieces, ""):  # The row may go on in the next piece.
                text += piece
                continue
            if not text:
                return
            raise ConvertError(f"{file}, line {line} is not valid JSON ({_json_fault(error)}).") from error
        yield line, row
        line += text.count("\n", 0, end)
        text = text[end:]


def _json_fault(error: Exception) -> str:
    """Return why the decoder failed, without its position, which counts from the row's start."""
    if isinstance(error, json.JSONDecodeError):
        return error.msg.removesuffix(" at")
    return "too large a number or too deep a nesting"
