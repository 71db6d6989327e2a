"""What each program takes from its config. It is stated apart from the layouts' reading, which it checks."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from convert.files.disk import Json
from convert.layouts.book import BookLayout
from convert.layouts.gguf import DIVISORS, GGUFLayout
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.layout import Layout
from convert.model.rope import TRAINED_CONTEXT, frequencies, yarn_gain


@dataclass(frozen=True)
class Attention:
    frequencies: Tensor | None = None  # RoPE's.
    rope_gain: float = 1
    query_gain: float = 1
    query_scalar: float | None = None  # Scores are divided by its root, or else by the head size's.
    window: int | None = None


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
        return _llama_cpp(config, layout.fixed, layout.name)
    if isinstance(layout, HuggingFaceLayout):
        return _transformers_gpt2(config) if layout.wiring.positions else _transformers(config, layout.model_type)
    return _nanogpt(config, layout.fixed)


def _book(config: Json, fixed: Json, has_rope: bool) -> Hyperparameters:
    attention = Attention()
    if has_rope:
        scaling = config.get("rope_freq")
        scaling = scaling and scaling | {"rope_type": "llama3", TRAINED_CONTEXT: scaling["original_context_length"]}
        head_dim = config.get("head_dim") or config["emb_dim"] // config["n_heads"]
        scalar = config.get("query_pre_attn_scalar")
        attention = Attention(frequencies(head_dim, config["rope_base"], scaling), query_scalar=scalar)
    layers = [attention] * config["n_layers"]
    if config.get("layer_types"):
        local = _local(attention, config["rope_local_base"], config["sliding_window"])
        layers = [local if kind == "sliding_attention" else attention for kind in config["layer_types"]]
    return Hyperparameters(
        layers=layers,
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


def _transformers(config: Json, model_type: str) -> Hyperparameters:
    count, older, newer = (
        int(config["num_hidden_layers"]),
        config.get("rope_scaling"),
        config.get("rope_parameters") or {},
    )
    if model_type == "gemma3_text":
        full = _transformers_attention(config, (newer.get("full_attention") or {}) | (older or {}))
        full = replace(full, query_scalar=config["query_pre_attn_scalar"])
        base = (newer.get("sliding_attention") or {}).get("rope_theta") or config["rope_local_base_freq"]
        local, period = _local(full, base, config["sliding_window"]), config.get("sliding_window_pattern", 6)
        layers = [local if (layer + 1) % period else full for layer in range(count)]
        if config.get("layer_types"):
            layers = [local if kind == "sliding_attention" else full for kind in config["layer_types"]]
    else:
        window = config["sliding_window"] if model_type == "mistral" else None
        layers = [replace(_transformers_attention(config, older or newer), window=window)] * count
    return Hyperparameters(
        layers=layers,
        n_heads=config["num_attention_heads"],
        n_kv_heads=config.get("num_key_value_heads") or config["num_attention_heads"],
        epsilon=config["rms_norm_eps"],
        activation=config["hidden_activation" if model_type == "gemma3_text" else "hidden_act"],
        n_experts=config.get("num_experts", 0),
        experts_per_token=config.get("num_experts_per_tok", 0),
        normalises_experts=config.get("norm_topk_prob", False),
    )


def _transformers_attention(config: Json, rope: Json) -> Attention:
    kind = rope.get("rope_type", rope.get("type", "default"))
    trained = (rope | config).get(TRAINED_CONTEXT, config["max_position_embeddings"])
    scaling = None if kind == "default" else rope | {"rope_type": kind, TRAINED_CONTEXT: trained}
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    gain = yarn_gain(rope["factor"]) if kind == "yarn" else 1
    if kind == "yarn" and rope.get("mscale") and rope.get("mscale_all_dim"):
        gain = yarn_gain(rope["factor"], rope["mscale"]) / yarn_gain(rope["factor"], rope["mscale_all_dim"])
    gain = rope.get("attention_factor") or gain if kind == "yarn" else gain
    return Attention(frequencies(head_dim, (config | rope)["rope_theta"], scaling), gain)


def _local(full: Attention, base: float, window: int) -> Attention:
    assert full.frequencies is not None
    return replace(full, frequencies=frequencies(2 * len(full.frequencies), base), rope_gain=1, window=window)


def _llama_cpp(config: Json, fixed: Json, architecture: str) -> Hyperparameters:
    attention, count = Attention(), config["block_count"]
    usual_width = config["embedding_length"] // config["attention.head_count"]
    if "rope.freq_base" in config:
        kind, factor = config.get("rope.scaling.type", "none"), config.get("rope.scaling.factor")
        trained = config.get("rope.scaling.original_context_length")
        scaling = None if kind == "none" else {"rope_type": kind, "factor": factor, TRAINED_CONTEXT: trained}
        rates = frequencies(config.get("rope.dimension_count", usual_width), config["rope.freq_base"], scaling)
        gain = config.get("rope.scaling.attn_factor", 1) * (
            yarn_gain(config["rope.scaling.factor"]) if kind == "yarn" else 1
        )
        attention = Attention(rates / torch.tensor(config.get(DIVISORS, 1), dtype=torch.float64), gain)
    layers = [attention] * count
    if architecture == "gemma3":
        full = replace(attention, query_scalar=usual_width if count == 62 else None)
        local = _local(full, config["rope.freq_base_swa"], config["attention.sliding_window"])
        layers = [local if (layer + 1) % 6 else full for layer in range(count)]
    return Hyperparameters(
        layers=layers,
        n_heads=config["attention.head_count"],
        n_kv_heads=config.get("attention.head_count_kv") or config["attention.head_count"],
        epsilon=config.get("attention.layer_norm_epsilon") or config["attention.layer_norm_rms_epsilon"],
        activation=fixed["activation"],
        n_experts=config.get("expert_count", 0),
        experts_per_token=config.get("expert_used_count", 0),
    )


def _nanogpt(config: Json, fixed: Json) -> Hyperparameters:
    return Hyperparameters(
        layers=[Attention()] * int(config["n_layer"]),
        n_heads=config["n_head"],
        n_kv_heads=config["n_head"],
        epsilon=fixed["epsilon"],
        activation=fixed["activation"],
    )
