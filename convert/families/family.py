"""What the pipeline asks of a model family."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import ClassVar

from torch import Tensor

from convert.files.jsonfile import Json
from convert.inference.decoder import Decoder
from convert.tensors.lazy import Shape

Tensors = Mapping[str, Tensor]


def layer_count(tensors: Tensors) -> int:
    found = (re.match(r"\w+\.(\d{1,9})\.", name) for name in tensors)
    return 1 + max((int(layer[1]) for layer in found if layer), default=0)


class Family(ABC):
    name: ClassVar[str]  # Hugging Face's model_type, and the table's file name.
    book_class: ClassVar[str]
    book_modules: ClassVar[dict[str, str]]  # Where in llms_from_scratch that class is, by target.
    hf_defaults: ClassVar[Json]  # What transformers assumes where a config is silent.
    config_has_dtype: ClassVar[bool] = False

    @abstractmethod
    def from_hf(self, hf: Json) -> Json:
        """The book's config for a Hugging Face one. Refuses what the book's class cannot express."""

    @abstractmethod
    def to_hf(self, config: Json) -> Json:
        """The Hugging Face config for one of the book's."""

    @abstractmethod
    def from_book(self, tensors: Tensors, saved: Json, n_heads: int | None) -> Json:
        """The book's config for a state dict of its class, and for its own config.json, if it has one."""

    @abstractmethod
    def nearest(self, hf: Json) -> Json:
        """Settings that the book's class can only approximate, with the values that it uses instead."""

    @abstractmethod
    def model(self, config: Json) -> Decoder:
        """Our module with the book's state-dict keys, without storage."""

    @abstractmethod
    def reference(self, weights: Tensors, hf: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        """The embeddings, each layer's output, then the logits, straight from the Hugging Face layout."""

    def complete(self, hf: Json, tensors: Tensors, n_heads: int | None) -> Json:
        """A Hugging Face config with nothing left to its default."""
        return self.hf_defaults | hf

    def quantities(self, hf: Json, layer: int) -> dict[str, float]:
        """The numbers that the table's operations name."""
        return {}

    def restated(self, tensors: Tensors) -> Tensors:
        """A state dict of any of the book's classes under our module's keys, without using the table."""
        either = tensors["tok_emb.weight" if "tok_emb.weight" in tensors else "out_head.weight"]
        return {"tok_emb.weight": either, "out_head.weight": either, **tensors}

    def stock_tokenizer(self, config: Json) -> str | None:
        """The preset whose tokenizer the book uses for a model of this config."""
        return None

    def shapes(self, config: Json) -> dict[str, Shape]:
        return {name: tuple(tensor.shape) for name, tensor in self.model(config).named_parameters()}
