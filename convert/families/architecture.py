"""The model between two layouts: all that any of them can say, and tensors under the book's names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.inference.activations import usual_name
from convert.inference.decoder import Decoder
from convert.tensors import lazy
from convert.tensors.encodings import FLOAT32, Encoding
from convert.tensors.lazy import Lazy, Shape

EMBEDDING, HEAD, HEAD_BIAS = "tok_emb.weight", "out_head.weight", "out_head.bias"


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocab_size: int
    context_length: int
    emb_dim: int
    hidden_dim: int
    n_layers: int
    n_heads: int
    n_kv_groups: int
    head_dim: int
    epsilon: float
    activation: str
    qkv_bias: bool = False
    qk_norm: bool = False
    rope_base: float = 0
    rope_freq: Json | None = None  # Llama 3's scaling.
    rope_divisors: tuple[float, ...] = ()  # The same, as a GGUF file has it.
    n_experts: int = 0  # Each is an MLP of width hidden_dim.
    experts_per_token: int = 0
    normalises_experts: bool = True
    labels: tuple[str, ...] = ()  # A classifier's. A language model's head has a row for each token.
    head_bias: bool = False
    drop_rate: float = 0.0
    hf_dropout: Json = field(default_factory=dict)  # Hugging Face has a rate for each place.


Module = Callable[[Architecture], Decoder]


def shapes_of(module: Decoder) -> dict[str, Shape]:
    return {name: tuple(tensor.shape) for name, tensor in module.named_parameters()}


@dataclass(frozen=True)
class Model:
    module: Module
    spec: Architecture
    tensors: dict[str, Lazy]
    approximations: Json = field(default_factory=dict)  # Fields of `spec` that no longer say what the source does.
    encoding: Encoding = FLOAT32  # What its tensors will be rounded to,
    unrounded: tuple[str, ...] = ()  # except these, which a layout has computed from rounded ones.
    notes: tuple[str, ...] = ()

    @classmethod
    def blank(cls, module: Module, spec: Architecture) -> "Model":
        return cls(
            module, spec, {name: lazy.zeros(shape, torch.float32) for name, shape in shapes_of(module(spec)).items()}
        )

    @property
    def is_tied(self) -> bool:
        return self.tensors[HEAD] is self.tensors[EMBEDDING]

    def grown(self, **changes: Any) -> "Model":
        """The same function in a roomier architecture, with zeros for all that is new."""
        spec = replace(self.spec, **changes)
        if spec == self.spec:
            return self
        dtype = lazy.common_dtype(self.tensors.values())
        tensors = {
            name: lazy.padded(self.tensors[name], shape) if name in self.tensors else lazy.zeros(shape, dtype)
            for name, shape in shapes_of(self.module(spec)).items()
        }
        return replace(self, spec=spec, tensors=tensors)

    def without_head_bias(self) -> "Model":
        """No program has a language model whose head has a bias."""
        if not self.spec.head_bias:
            return self
        tensors = {name: tensor for name, tensor in self.tensors.items() if name != HEAD_BIAS}
        spec, approximations = replace(self.spec, head_bias=False), self.approximations | {"head_bias": False}
        return replace(self, spec=spec, tensors=tensors, approximations=approximations)

    def limited(self, program: str, key: str, activation: str, epsilon: float | None = None) -> "Model":
        """For a program that fixes these. A value that is merely near is an approximation."""
        own, changes = usual_name(self.spec.activation), dict[str, Any]()
        if own != activation:
            if (own, activation) != ("gelu", "gelu_new"):
                raise inexpressible(f'the activation {key}="{self.spec.activation}"', program)
            changes["activation"] = activation
        # Some configs hold the float32 nearest to the usual value.
        if epsilon and not math.isclose(self.spec.epsilon, epsilon, rel_tol=1e-6):
            changes["epsilon"] = epsilon
        return replace(self, spec=replace(self.spec, **changes), approximations=self.approximations | changes)


def inexpressible(feature: str, program: str) -> ConvertError:
    return ConvertError(f"This model has {feature}, which {program} cannot express.\nUse target=hf instead.")


def class_names(saved: object, count: int) -> tuple[str, ...]:
    """The saved ones if they fit the head, and otherwise transformers' defaults."""
    if isinstance(saved, list) and len(saved) == count and all(isinstance(name, str) for name in saved):
        return tuple(saved)
    return tuple(f"LABEL_{number}" for number in range(count))
