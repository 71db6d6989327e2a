"""What the pipeline asks of a model family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from convert.families.architecture import Module
from convert.families.layout import Layout


@dataclass(frozen=True)
class Family:
    name: str  # Hugging Face's model_type.
    module: Module
    layouts: Mapping[str, Layout]  # In the order in which they are tried on a source.
    book_class: str
    book_modules: tuple[str, str]  # Where in llms_from_scratch that class is: the plain one, and the one with a cache.
    hf_keys: Mapping[str, str]  # What Hugging Face's configs call the things that may be approximated.
    stock_tokenizer: Callable[[int], str | None] = lambda _: None  # The book's preset for a vocabulary's size.
