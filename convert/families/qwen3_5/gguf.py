"""Qwen3.5 in llama.cpp and Ollama."""

import math
from dataclasses import replace

from convert.families import qwen3
from convert.families.qwen3_5.common import (
    INTERVAL,
    MIXERS,
    first_deltanet,
    interval_of,
    linear_layers,
    rope_of,
    usual_epsilon,
    with_mixers,
)
from convert.files.disk import Json
from convert.layouts import fields, gguf
from convert.layouts.gguf import OllamaEngine
from convert.layouts.layout import KeyGroup
from convert.mapping.operations import TiledHeads
from convert.model.architecture import Architecture
from convert.model.attention import Attention
from convert.model.deltanet import L2_EPSILON, GatedDeltaNet

SECTIONS = "rope.dimension_sections"
GGUF_DELTANET_KEYS = {
    "ssm.group_count": "n_key_heads",
    "ssm.time_step_rank": "n_value_heads",
    "ssm.state_size": "key_dim",
    "ssm.conv_kernel": "kernel_size",
}


def read_gguf_mixers(config: Json, spec: Architecture) -> Architecture:
    return with_mixers(spec, linear_layers(config, spec), config, GGUF_DELTANET_KEYS)


def write_gguf_mixers(spec: Architecture) -> Json:
    """Older releases of llama.cpp have no key for the kind of each layer, so only the interval is written."""
    config = {INTERVAL: interval_of(spec)}
    if deltanet := first_deltanet(spec):
        config |= {key: getattr(deltanet, name) for key, name in GGUF_DELTANET_KEYS.items()}
        config["ssm.inner_size"] = deltanet.n_value_heads * deltanet.value_dim
    return config


def even_sections(spec: Architecture) -> list[int]:
    """Return the sizes of three even sections of RoPE's frequencies, and 0 for the fourth, which has no position."""
    frequencies = range(rope_of(spec).dims // 2)
    return [len(frequencies[section::3]) for section in range(3)] + [0]


def read_sections(config: Json, spec: Architecture) -> Architecture:
    if config.get(SECTIONS) != even_sections(spec):
        raise fields.unsupported(config, SECTIONS, "uneven sections of multimodal RoPE")
    return spec


GGUF_MIXERS = replace(
    MIXERS, keys=(INTERVAL, *GGUF_DELTANET_KEYS, "ssm.inner_size"), read=read_gguf_mixers, write=write_gguf_mixers
)
GGUF_SECTIONS = KeyGroup(
    sets=(), keys=(SECTIONS,), read=read_sections, write=lambda spec: {SECTIONS: even_sections(spec)}
)


def tiled_heads(mixer: Attention | GatedDeltaNet, has_row_for_each_value: bool) -> TiledHeads | None:
    """Return how llama.cpp orders a tensor's value heads, or None if that is as transformers does."""
    if not isinstance(mixer, GatedDeltaNet) or mixer.n_value_heads == mixer.n_key_heads:
        return None
    height = mixer.value_dim if has_row_for_each_value else 1
    return TiledHeads(mixer.n_key_heads, mixer.n_value_heads // mixer.n_key_heads, height)


def without_a_deltanet(spec: Architecture) -> str | None:
    """llama.cpp needs the ssm keys, which only a model with a Gated DeltaNet layer has."""
    if first_deltanet(spec):
        return None
    return f"full attention in its first layer (see layer_types and {INTERVAL})"


def ollamas_fault(spec: Architecture) -> str | None:
    """Ollama ignores YaRN's attention factor. It cannot be folded, since RoPE turns only a part of each head."""
    if not math.isclose(rope_of(spec).gain, 1, rel_tol=1e-6):
        return "ignore YaRN's attention factor"
    return None


GGUF = replace(
    qwen3.GGUF,
    name="qwen35",
    table="qwen3_5-gguf",
    wiring=replace(
        qwen3.GGUF.wiring.with_names(
            mlp_norm="post_attention_norm",
            delta_qkv="attn_qkv",
            delta_gate="attn_gate",
            write_strength="ssm_beta",
            decay_step="ssm_alpha",
            delta_output="ssm_out",
        ),
        values={
            "decay_bias": "ssm_dt.bias",
            "decay_rate": "ssm_a",
            "convolution": "ssm_conv1d.weight",
            "delta_norm_scale": "ssm_norm.weight",
        },
        value_heads="tiled",
        decay_rate="negated",
        has_flat_kernels=True,
    ),
    keys={key: name for key, name in qwen3.GGUF.keys.items() if name != "epsilon"},
    groups=(
        GGUF_MIXERS,
        gguf.rope_scaling(("linear", "yarn")),
        GGUF_SECTIONS,
        usual_epsilon("attention.layer_norm_rms_epsilon"),
    ),
    fixed={"epsilon": L2_EPSILON, "activation": "silu"},
    quantities={
        "value_heads": lambda mixer: tiled_heads(mixer, has_row_for_each_value=False),
        "values": lambda mixer: tiled_heads(mixer, has_row_for_each_value=True),
    },
    limits=(gguf.past_llama_cpps_sizes, without_a_deltanet),
    ollama_engine=OllamaEngine(splitting_rules=("qwen2", "qwen35"), fault=ollamas_fault),
)
