"""A layout is one way of storing a family: its names, its config, and the forward pass that reads them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

from torch import Tensor

from convert.errors import ConvertError
from convert.families.architecture import EMBEDDING, HEAD, Architecture, Model
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape

Tensors = Mapping[str, Lazy]


class Layout(ABC):
    table: str  # Its file in conf/mapping.
    block_parts: ClassVar[str] = ""  # A pattern for the names within one of its blocks.
    body: ClassVar[str] = ""  # What its program puts before every name but the head's.
    quantities: ClassVar[Mapping[str, Callable[[Json, int], float]]] = {}  # For the table's ops, by config and layer.
    embedding_and_head: ClassVar[tuple[str, str]] = EMBEDDING, HEAD
    not_a_source: ClassVar[str | None] = None  # Why it can be loaded and compared, but not converted.
    heads_key: ClassVar[str | None] = None  # Where n_heads= goes, if that is all that bare weights lack.

    @abstractmethod
    def matches(self, tensors: Tensors, saved: Json) -> bool: ...

    def name_for(self, name: str) -> str:
        """What the layout's own program would take this saved name for."""
        return name

    def named(self, tensors: Tensors) -> Tensors:
        return lazy.renamed(tensors, self.name_for)

    def is_transposed(self, name: str) -> bool:
        """Is this layer's matrix stored as inputs by outputs?"""
        return False

    def ties(self, config: Json) -> bool:
        """May the head be left out, for the embedding to serve as both?"""
        return True

    def shown(self, tensors: Tensors) -> Json:
        """The part of the config that the weights show."""
        return {}

    def borrowed(self, hf_config: Json, spec: Architecture) -> Json:
        """A preset's config in this layout's spelling."""
        return {}

    def objection(self, saved: Json, tensors: Tensors) -> str | None:
        """Why a config that lies beside these weights is not theirs."""
        return None

    @abstractmethod
    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        """The layout's own config, with nothing left to a default."""

    @abstractmethod
    def architecture(self, config: Json) -> Architecture:
        """Refuses, by name, whatever the config says that we do not honour."""

    def left_out(self, saved: Json) -> list[str]:
        """Keys of a saved config that are not understood."""
        return []

    def implied(self, config: Json, tensors: Tensors, expected: Mapping[str, Shape]) -> dict[str, Lazy]:
        """The head and the embedding are one tensor if they are equal, or if only one was saved."""
        pair = [tensors[name] for name in (EMBEDDING, HEAD) if name in tensors]
        is_tied = lazy.equal(*pair) if len(pair) == 2 else pair and self.ties(config)
        return {EMBEDDING: pair[0], HEAD: pair[0]} if is_tied else {}

    @abstractmethod
    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        """The embeddings, each layer's output, then the logits, as the layout's own program computes them.

        It must learn nothing from the table or from `architecture`: it is what checks them.
        """


class WritableLayout(Layout):
    repeats_tied_head: ClassVar[bool] = False

    @abstractmethod
    def fit(self, model: Model) -> Model:
        """The model within this layout's limits. Refuses one that cannot be brought there."""

    @abstractmethod
    def config(self, model: Model) -> Json: ...

    @abstractmethod
    def shapes(self, model: Model) -> dict[str, Shape]:
        """What the layout's own program expects, stated without the table."""

    def buffers(self, model: Model) -> dict[str, Lazy]:
        """What it expects beside the weights."""
        return {}


def find(pattern: str, tensors: Tensors) -> str | None:
    return next(filter(re.compile(pattern).search, tensors), None)


def refuse_tensors(tensors: Tensors, features: Mapping[str, str]) -> None:
    for pattern, feature in features.items():
        if name := find(pattern, tensors):
            raise ConvertError(f"{name} shows that this checkpoint has {feature}")


def layer_count(tensors: Tensors) -> int:
    found = (re.match(r"\w+\.(\d{1,9})\.", name) for name in tensors)
    return 1 + max((int(layer[1]) for layer in found if layer), default=0)


def matrix_shape(tensors: Tensors, *names: str) -> Shape:
    """Of the first of these that is there."""
    shape = next((tensors[name].shape for name in names if name in tensors), ())
    if len(shape) != 2:
        raise ConvertError(f"{names[0]} is missing or is not a matrix. Save the model's whole state dict.")
    return shape


def in_each_layer(count: int, prefix: str, shapes: Mapping[str, Shape]) -> dict[str, Shape]:
    return {f"{prefix}.{layer}.{name}": shape for layer in range(count) for name, shape in shapes.items()}
