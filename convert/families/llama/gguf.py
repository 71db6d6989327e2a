"""Llama and Qwen3 as llama.cpp reads them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from convert.families import fields
from convert.families.architecture import Architecture, Model, inexpressible
from convert.families.attention import attention, heads_of
from convert.families.gguf import GGUF, PROGRAM, SIZES
from convert.families.layout import Tensors, in_each_layer
from convert.families.llama.module import frequencies
from convert.families.llama.rope import plain_frequencies, rotated
from convert.families.llama.sizes import llama_architecture
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape

DIVISORS = "rope_freqs.weight"  # Llama 3's RoPE scaling, as what each frequency is divided by.
KEYS = (
    *("vocab_size", "context_length", "embedding_length", "attention.head_count"),
    *("block_count", "feed_forward_length", "attention.head_count_kv"),
)


class GGUFLlama(GGUF):
    name, table = "llama", "llama-gguf"
    is_qwen = False
    quantities: ClassVar = {"head_dim": lambda config, _: config["llama.rope.dimension_count"]}
    sizes: ClassVar = SIZES | {
        "Attention.HEAD_COUNT_KV": "n_kv_groups",
        "Attention.KEY_LENGTH": "head_dim",
        "Attention.VALUE_LENGTH": "head_dim",
        "Attention.LAYERNORM_RMS_EPS": "epsilon",
        "Rope.DIMENSION_COUNT": "head_dim",
        "Rope.FREQ_BASE": "rope_base",
    }

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        divisors = tuple(tensors[DIVISORS].whole().tolist()) if DIVISORS in tensors else ()
        return super().complete(saved, tensors, n_heads) | {DIVISORS: divisors}

    def architecture(self, config: Json) -> Architecture:
        own = self.own(config)
        return llama_architecture(
            own | {"head_dim": own.get("attention.key_length")},
            KEYS,
            epsilon=fields.positive(own, "attention.layer_norm_rms_epsilon"),
            activation="silu",
            qk_norm=self.is_qwen,
            rope_base=fields.positive(own, "rope.freq_base"),
            rope_divisors=config[DIVISORS],
        )

    def fit(self, model: Model) -> Model:
        if self.is_qwen and model.spec.rope_freq:
            raise inexpressible("the RoPE type llama3", f"{PROGRAM}'s Qwen3")
        return model.limited(PROGRAM, "hidden_act", "silu")

    def shapes(self, model: Model) -> dict[str, Shape]:
        spec, width, hidden = model.spec, model.spec.emb_dim, model.spec.hidden_dim
        queries, keys = spec.n_heads * spec.head_dim, spec.n_kv_groups * spec.head_dim
        layers: dict[str, Shape] = {
            **dict.fromkeys(("attn_norm", "ffn_norm"), (width,)),
            **dict.fromkeys(("attn_q_norm", "attn_k_norm") if self.is_qwen else (), (spec.head_dim,)),
            "attn_q": (queries, width),
            **dict.fromkeys(("attn_k", "attn_v"), (keys, width)),
            "attn_output": (width, queries),
            **dict.fromkeys(("ffn_gate", "ffn_up"), (hidden, width)),
            "ffn_down": (width, hidden),
        }
        layers = in_each_layer(spec.n_layers, "blk", layers) | {"output_norm": (width,)}
        layers |= dict.fromkeys(["token_embd"] if model.is_tied else ["token_embd", "output"], (spec.vocab_size, width))
        layers |= {"rope_freqs": (spec.head_dim // 2,)} if spec.rope_freq else {}
        return {f"{name}.weight": shape for name, shape in layers.items()}

    def buffers(self, model: Model) -> dict[str, Lazy]:
        divisors = frequencies(replace(model.spec, rope_freq=None)) / frequencies(model.spec)
        return {DIVISORS: lazy.stored(divisors.float())} if model.spec.rope_freq else {}

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        own = self.own(config)
        rates = plain_frequencies(own["rope.freq_base"], own["rope.dimension_count"])
        if DIVISORS in w.tensors:
            rates = [rate / by for rate, by in zip(rates, w.tensors[DIVISORS].whole().tolist(), strict=True)]

        def norm(x: Tensor, layer: str) -> Tensor:
            return w.rms_norm(x, f"{layer}.weight", own["attention.layer_norm_rms_epsilon"])

        def placed(x: Tensor, layer: str, head_count: int) -> Tensor:
            x = heads_of(w.linear(x, layer), head_count)
            # For Llama, llama.cpp turns neighbouring values together; for Qwen3, the two halves of a head.
            x = norm(x, f"{layer}_norm") if self.is_qwen else torch.cat([x[..., 0::2], x[..., 1::2]], dim=-1)
            return rotated(x, positions, rates)

        x = w.embed("token_embd.weight", ids)
        yield x
        for block in (f"blk.{layer}" for layer in range(own["block_count"])):
            normed = norm(x, f"{block}.attn_norm")
            query = placed(normed, f"{block}.attn_q", own["attention.head_count"])
            keys = placed(normed, f"{block}.attn_k", own["attention.head_count_kv"])
            values = heads_of(w.linear(normed, f"{block}.attn_v"), own["attention.head_count_kv"])
            x = x + w.linear(attention(query, keys, values), f"{block}.attn_output")
            normed = norm(x, f"{block}.ffn_norm")
            x = x + w.gated(normed, "silu", f"{block}.ffn_gate", f"{block}.ffn_up", f"{block}.ffn_down")
            yield x
        yield w.logits(norm(x, "output_norm"), self.head(w))


class GGUFQwen3(GGUFLlama):
    name, table = "qwen3", "qwen3-gguf"
    is_qwen = True
    quantities: ClassVar = {}
