"""llama.cpp."""

from dataclasses import dataclass, replace

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts.layout import Layout, matrix_shape
from convert.model import rope
from convert.model.architecture import Architecture, Structure
from convert.model.weights import Model
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Tensors

ARCHITECTURE = "general.architecture"
DIVISORS = "rope_freqs.weight"  # Llama 3's RoPE scaling, as what each frequency is divided by.
MAX_LAYERS = 512
KEYS = {
    "vocab_size": "vocab_size",
    "context_length": "context_length",
    "embedding_length": "emb_dim",
    "feed_forward_length": "hidden_dim",
    "block_count": "n_layers",
    "attention.head_count": "n_heads",
}


def rope_divisors(model: Model) -> dict[str, Lazy]:
    spec = model.spec
    plain, scaled = (rope.frequencies(spec.head_dim, spec.rope_base, scaling) for scaling in (None, spec.rope_scaling))
    return {DIVISORS: lazy.stored((plain / scaled).float())} if spec.rope_scaling else {}


@dataclass(frozen=True, kw_only=True)
class GGUFLayout(Layout):
    """Its keys are those of the metadata, without the architecture's name in front."""

    program = "llama.cpp"

    def may_own(self, saved: Json) -> bool:
        return saved.get(ARCHITECTURE) == self.name

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        prefix = f"{self.name}."
        config = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
        if unknown := super().unknown_keys(config):
            raise ConvertError(f"The GGUF file has {prefix}{unknown[0]}, which is not supported.")
        if DIVISORS in tensors:
            config[DIVISORS] = tensors[DIVISORS].whole().tolist()
        return config | {"vocab_size": matrix_shape(tensors, "token_embd.weight")[0]}

    def architecture(self, config: Json, structure: Structure) -> Architecture:
        scaling = {"rope_type": "divisors", "divisors": config[DIVISORS]} if DIVISORS in config else None
        return replace(super().architecture(config, structure), rope_scaling=scaling)

    def nearest(self, spec: Architecture) -> Architecture:
        return replace(super().nearest(spec), labels=(), n_layers=min(spec.n_layers, MAX_LAYERS))

    def config(self, spec: Architecture, is_tied: bool) -> Json:
        own = super().config(spec, is_tied)
        return {ARCHITECTURE: self.name} | {f"{self.name}.{key}": value for key, value in own.items()}
