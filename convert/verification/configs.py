"""What each program takes from its config. It is stated apart from the layouts' reading, which it checks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from convert.files.disk import Json
from convert.layouts.book import BookLayout
from convert.layouts.gguf import DIVISORS, GGUFLayout
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.layout import Layout
from convert.model.rope import TRAINED_CONTEXT, frequencies


@dataclass(frozen=True)
class Attention:
    frequencies: Tensor | None = None  # RoPE's.
    query_gain: float = 1


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    layers: list[Attention]
    n_heads: int
    n_kv_heads: int
    epsilon: float
    activation: str
    n_experts: int = 0
    experts_per_token: int = 0
    normalises_experts: bool = True
    uses_head_bias: bool = True


def hyperparameters(layout: Layout, config: Json) -> Hyperparameters:
    if isinstance(layout, BookLayout):
        return _book(config, layout.fixed, has_rope=not layout.wiring.positions)
    if isinstance(layout, GGUFLayout):
        return _llama_cpp(config, layout.fixed)
    if isinstance(layout, HuggingFaceLayout):
        return _transformers_gpt2(config) if layout.wiring.positions else _transformers(config)
    return _nanogpt(config, layout.fixed)


def _book(config: Json, fixed: Json, has_rope: bool) -> Hyperparameters:
    attention = Attention()
    if has_rope:
        scaling = config.get("rope_freq")
        scaling = scaling and scaling | {"rope_type": "llama3", TRAINED_CONTEXT: scaling["original_context_length"]}
        head_dim = config.get("head_dim") or config["emb_dim"] // config["n_heads"]
        attention = Attention(frequencies(head_dim, config["rope_base"], scaling))
    return Hyperparameters(
        layers=[attention] * config["n_layers"],
        n_heads=config["n_heads"],
        n_kv_heads=config.get("n_kv_groups") or config["n_heads"],
        epsilon=fixed["epsilon"],
        activation=fixed["activation"],
        n_experts=config.get("num_experts", 0),
        experts_per_token=config.get("num_experts_per_tok", 0),
    )


def _transformers_gpt2(config: Json) -> Hyperparameters:
    gain = 1.0 if config["scale_attn_weights"] else math.sqrt(config["n_embd"] // config["n_head"])
    divisors = (
        layer + 1 if config["scale_attn_by_inverse_layer_idx"] else 1 for layer in range(int(config["n_layer"]))
    )
    return Hyperparameters(
        layers=[Attention(query_gain=gain / divisor) for divisor in divisors],
        n_heads=config["n_head"],
        n_kv_heads=config["n_head"],
        epsilon=config["layer_norm_epsilon"],
        activation=config["activation_function"],
    )


def _transformers(config: Json) -> Hyperparameters:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind = rope.get("rope_type", rope.get("type", "default"))
    trained = (rope | config).get(TRAINED_CONTEXT, config["max_position_embeddings"])
    scaling = None if kind == "default" else rope | {"rope_type": kind, TRAINED_CONTEXT: trained}
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    attention = Attention(frequencies(head_dim, (config | rope)["rope_theta"], scaling))
    return Hyperparameters(
        layers=[attention] * int(config["num_hidden_layers"]),
        n_heads=config["num_attention_heads"],
        n_kv_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
        epsilon=config["rms_norm_eps"],
        activation=config["hidden_act"],
        n_experts=config.get("num_experts", 0),
        experts_per_token=config.get("num_experts_per_tok", 0),
        normalises_experts=config.get("norm_topk_prob", False),
    )


def _llama_cpp(config: Json, fixed: Json) -> Hyperparameters:
    attention = Attention()
    if "rope.freq_base" in config:
        usual_width = config["embedding_length"] // config["attention.head_count"]
        plain = frequencies(config.get("rope.dimension_count", usual_width), config["rope.freq_base"])
        attention = Attention(plain / torch.tensor(config.get(DIVISORS, 1), dtype=torch.float64))
    return Hyperparameters(
        layers=[attention] * config["block_count"],
        n_heads=config["attention.head_count"],
        n_kv_heads=config.get("attention.head_count_kv") or config["attention.head_count"],
        epsilon=config.get("attention.layer_norm_epsilon") or config["attention.layer_norm_rms_epsilon"],
        activation=fixed["activation"],
    )


def _nanogpt(config: Json, fixed: Json) -> Hyperparameters:
    return Hyperparameters(
        layers=[Attention()] * int(config["n_layer"]),
        n_heads=config["n_head"],
        n_kv_heads=config["n_head"],
        epsilon=fixed["epsilon"],
        activation=fixed["activation"],
    )
