"""A model's parameters, named by what they do and not by what any program calls them."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from convert.tensors.lazy import Shape


class Slot(NamedTuple):
    """Which parameter is meant: a role such as "query" or "head", with its layer and its expert if it has them."""

    role: str
    layer: int | None = None
    expert: int | None = None


@dataclass(frozen=True)
class Parameter:
    kind: Literal["matrix", "embedding", "norm", "values"]  # "values" is any other small tensor.
    shape: Shape  # A matrix is outputs by inputs.
    has_bias: bool = False  # A norm's bias is its shift.
    input_norm: str | None = None  # The role of the norm whose output this matrix multiplies.
    keeps_float32: bool = False  # llama.cpp wants this matrix in float32, whatever the file's dtype.
    is_trained: bool = True  # If not, torch holds it as a buffer.


type Parameters = dict[Slot, Parameter]
