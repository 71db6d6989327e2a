"""How a tokenizer can be of no use: it is absent, of another kind, or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from convert.errors import ConvertError, first_line
from convert.text.files import Files


class NoTokenizer(Exception):
    """Why text cannot be turned into this model's ids."""


class OtherKind(NoTokenizer):
    """There is a tokenizer, which travels, but only transformers reads it."""


class Unportable(NoTokenizer):
    """There is a tokenizer, which no other program can run."""


def damaged(files: Files, name: str, reason: str) -> ConvertError:
    return ConvertError(
        f"{files.names.get(name, name)} in {files.repo} cannot be read: {reason}.\n"
        "Repair it or download it again, or name another tokenizer with tokenizer=."
    )


def is_about_the_data(error: Exception) -> bool:
    """tokenizers rejects data with a bare Exception. Its AttributeError or TypeError is a fault of ours."""
    return type(error) is Exception or isinstance(error, ValueError | RecursionError)


@contextmanager
def parsing(files: Files, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_about_the_data(error):
            raise damaged(files, name, first_line(error)) from error
        raise
