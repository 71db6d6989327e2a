"""A layout's tensor names by role. A wiring is written by hand and never derived from a table, which it checks."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from convert.model.parameters import Parameter, Parameters, Slot
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape, Tensors

EMBEDDING_SLOT = Slot("embedding")
HEAD_SLOT = Slot("head")


@dataclass(frozen=True)
class Location:
    """Where a layout stores one parameter."""

    slot: Slot
    parameter: Parameter
    module: str
    weight: str  # The name of its tensor.
    bias: str | None
    rows: slice  # Its own rows in that tensor, which may fuse several parameters.
    index: int | None  # Its place in that tensor, if that is a stack of experts.
    is_transposed: bool

    def view(self, tensors: Tensors) -> Lazy:
        """Return the parameter's own part of its tensor. A matrix comes as outputs by inputs."""
        tensor = tensors[self.weight]
        if self.index is not None:
            tensor = lazy.item(tensor, self.index)
        if self.is_transposed:
            tensor = lazy.transposed(tensor)
        return lazy.rows(tensor, self.rows.start, self.rows.stop)


type Locations = dict[Slot, Location]


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The names are those of modules, without ".weight".

    Roles that share a name are fused into one tensor, in the order of the description's parameters. An expert's name
    holds "{expert}", or else names a stack of all the layer's experts.
    """

    outer: Mapping[str, str]  # The roles outside the layers.
    blocks: str  # The list of layers.
    block: Mapping[str, str]  # The roles within a layer.
    values: Mapping[str, str] = field(default_factory=dict)  # A layer's other small tensors, by their whole names.
    norm_scale: str = "weight"
    norm_shift: str = "bias"
    norm_offset: float = 0  # What the program adds to each norm's scale.
    is_transposed: bool = False  # The layers' matrices are stored as inputs by outputs.
    rope_pairs: Literal["halves", "neighbours"] = "halves"  # Which two values of a head RoPE turns together.
    # Gated DeltaNet: whether the value heads of one key head lie together, or all key heads take turns.
    value_heads: Literal["grouped", "tiled"] = "grouped"
    decay_rate: Literal["logarithm", "negated"] = "logarithm"  # Stored as log(rate), or as -rate.
    has_flat_kernels: bool = False  # A convolution's kernel is stored without its middle dimension, which is 1.

    @property
    def embedding(self) -> str:
        return self.outer["embedding"]

    @property
    def head(self) -> str:
        return self.outer["head"]

    def with_names(self, **names: str) -> "Wiring":
        """Return this wiring with these roles within a layer added or renamed."""
        return replace(self, block={**self.block, **names})

    def transposes(self, name: str) -> bool:
        """Return whether the matrix of this name is stored as inputs by outputs."""
        return self.is_transposed and name.startswith(f"{self.blocks}.")

    def locate(self, parameters: Parameters) -> Locations:
        """Return where each of these parameters is stored."""
        locations = {}
        rows_taken: Counter[tuple[str, int | None]] = Counter()
        for slot, parameter in parameters.items():
            pattern = self._pattern(slot)
            module = pattern.format(expert=slot.expert)
            is_in_stack = slot.expert is not None and "{expert}" not in pattern
            index = slot.expert if is_in_stack else None
            start = rows_taken[module, index]
            stop = start + parameter.shape[0]
            rows_taken[module, index] = stop
            weight, bias = self.tensor_names(module, is_norm=parameter.kind == "norm")
            if parameter.kind == "values":
                weight = module
            if self.has_flat_kernels and len(parameter.shape) == 3:
                parameter = replace(parameter, shape=(parameter.shape[0], parameter.shape[2]))
            locations[slot] = Location(
                slot=slot,
                parameter=parameter,
                module=module,
                weight=weight,
                bias=bias if parameter.has_bias else None,
                rows=slice(start, stop),
                index=index,
                is_transposed=parameter.kind == "matrix" and self.transposes(module),
            )
        return locations

    def tensor_names(self, module: str, is_norm: bool) -> tuple[str, str]:
        """Return the names of a module's weight and of its bias."""
        if is_norm:
            return f"{module}.{self.norm_scale}", f"{module}.{self.norm_shift}"
        return f"{module}.weight", f"{module}.bias"

    def _pattern(self, slot: Slot) -> str:
        if slot.layer is None:
            return self.outer[slot.role]
        name = self.values.get(slot.role) or self.block[slot.role]
        return f"{self.blocks}.{slot.layer}.{name}"


def stored_shapes(locations: Locations) -> dict[str, Shape]:
    """Return the shape of each tensor. The last parameter in a fused or stacked tensor tells its whole size."""
    shapes = {}
    for location in locations.values():
        height = location.rows.stop
        shape = (height, *location.parameter.shape[1:])
        if location.is_transposed:
            shape = shape[::-1]
        if location.index is not None:
            shape = (location.index + 1, *shape)
        shapes[location.weight] = shape
        if location.bias:
            shapes[location.bias] = (height,)
    return shapes


def with_ties(locations: Locations, saved: Container[str]) -> Locations:
    """Point the head and the embedding at one tensor, if only one of the two was saved."""
    head = locations[HEAD_SLOT]
    embedding = locations[EMBEDDING_SLOT]
    if head.weight not in saved:
        return locations | {HEAD_SLOT: replace(head, weight=embedding.weight)}
    if embedding.weight not in saved:
        return locations | {EMBEDDING_SLOT: replace(embedding, weight=head.weight)}
    return locations
