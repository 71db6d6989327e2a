"""GPT-2 as llama.cpp reads it."""

from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor

from convert.families import fields
from convert.families.architecture import Architecture, Model, inexpressible
from convert.families.attention import fused_attention
from convert.families.gguf import GGUF, PROGRAM, SIZES
from convert.families.gpt2.sizes import gpt2_architecture
from convert.families.layout import in_each_layer
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors.lazy import Shape


class GGUFGPT2(GGUF):
    name, table = "gpt2", "gpt2-gguf"
    sizes: ClassVar = SIZES | {"Attention.LAYERNORM_EPS": "epsilon"}

    def architecture(self, config: Json) -> Architecture:
        own = self.own(config)
        return gpt2_architecture(
            own,
            ("vocab_size", "context_length", "embedding_length", "attention.head_count", "block_count"),
            hidden_dim=fields.size(own, "feed_forward_length"),
            epsilon=fields.positive(own, "attention.layer_norm_epsilon"),
        )

    def fit(self, model: Model) -> Model:
        if model.spec.labels:
            raise inexpressible("a classifier head", PROGRAM)
        return model.without_head_bias().limited(PROGRAM, "activation_function", "gelu_new").grown(qkv_bias=True)

    def shapes(self, model: Model) -> dict[str, Shape]:
        spec, width, hidden = model.spec, model.spec.emb_dim, model.spec.hidden_dim
        layers: dict[str, Shape] = {
            "attn_norm": (width,),
            "attn_qkv": (3 * width, width),
            "attn_output": (width, width),
            "ffn_norm": (width,),
            "ffn_up": (hidden, width),
            "ffn_down": (width, hidden),
        }
        layers = in_each_layer(spec.n_layers, "blk", layers) | {"output_norm": (width,)}
        return {
            "token_embd.weight": (spec.vocab_size, width),
            "position_embd.weight": (spec.context_length, width),
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[:1] for name, shape in layers.items()},
            **({} if model.is_tied else {"output.weight": (spec.vocab_size, width)}),
        }

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        def norm(x: Tensor, layer: str) -> Tensor:
            return w.layer_norm(x, f"{layer}.weight", f"{layer}.bias", config["gpt2.attention.layer_norm_epsilon"])

        x = w.embed("token_embd.weight", ids) + w.place("position_embd.weight", positions)
        yield x
        for block in (f"blk.{layer}" for layer in range(config["gpt2.block_count"])):
            qkv = w.linear(norm(x, f"{block}.attn_norm"), f"{block}.attn_qkv", bias=True)
            mixed = fused_attention(qkv, config["gpt2.attention.head_count"])
            x = x + w.linear(mixed, f"{block}.attn_output", bias=True)
            hidden = w.linear(norm(x, f"{block}.ffn_norm"), f"{block}.ffn_up", bias=True)
            x = x + w.linear(w.activate(hidden, "gelu_new"), f"{block}.ffn_down", bias=True)
            yield x
        yield w.logits(norm(x, "output_norm"), self.head(w))
