"""Qwen3.5 in transformers.

The three sections of multimodal RoPE all get the same position in a text, so for text it is plain RoPE.
"""

from dataclasses import replace

from convert.families import qwen3
from convert.families.qwen3_5.common import (
    INTERVAL,
    LINEAR,
    MIXERS,
    ROTARY_SHARE,
    interval_of,
    rope_of,
    rotary_share,
    write_mixers,
)
from convert.files.disk import Json
from convert.layouts import hf_rope, windows
from convert.layouts.layout import KeyGroup
from convert.model.architecture import Architecture


def write_hf_mixers(spec: Architecture) -> Json:
    """Also state the interval, if the layers follow one. Other programs read it in place of layer_types."""
    config = write_mixers(spec)
    interval = interval_of(spec)
    if [kind == LINEAR for kind in config["layer_types"]] == windows.all_but_every(interval, spec.n_layers):
        config[INTERVAL] = interval
    return config


def read_hf_rope(config: Json, spec: Architecture) -> Architecture:
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    parameters = {"rope_theta": config.get("rope_theta", 10_000.0), ROTARY_SHARE: config.get(ROTARY_SHARE, 0.25)}
    parameters |= hf_rope.parameters_in(config, key)
    if hf_rope.TRAINED_CONTEXT in config:  # In transformers, the top-level key wins.
        parameters[hf_rope.TRAINED_CONTEXT] = config[hf_rope.TRAINED_CONTEXT]
    dims = hf_rope.rotary_dims(parameters, spec.main_attention.head_dim)
    rope = hf_rope.read_rope(config, key, parameters | {ROTARY_SHARE: 1}, dims, hf_rope.USUAL_TYPES)
    spec = spec.with_attention(lambda _, attention: replace(attention, rope=rope))
    mrope = {name: value for name, value in parameters.items() if name.startswith("mrope_")}
    return hf_rope.with_yarns_context(replace(spec, hf_mrope=mrope))


def write_hf_rope(spec: Architecture) -> Json:
    rope = rope_of(spec)
    parameters = hf_rope.scaling_parameters(rope) or {"rope_type": "default"}
    parameters |= {"rope_theta": rope.base, ROTARY_SHARE: rotary_share(spec)}
    return {"rope_parameters": parameters | spec.hf_mrope}


HF_MIXERS = replace(MIXERS, write=write_hf_mixers)
HF_ROPE = KeyGroup(sets=("rope", "gain"), keys=hf_rope.KEYS, read=read_hf_rope, write=write_hf_rope)
HF = replace(
    qwen3.HF,
    name="Qwen3_5ForCausalLM",
    model_type="qwen3_5_text",
    table="qwen3_5",
    tokenizer_class="Qwen3_5Tokenizer",
    wiring=replace(
        qwen3.HF.wiring.with_names(
            delta_qkv="linear_attn.in_proj_qkv",
            delta_gate="linear_attn.in_proj_z",
            write_strength="linear_attn.in_proj_b",
            decay_step="linear_attn.in_proj_a",
            delta_output="linear_attn.out_proj",
        ),
        values={
            "decay_bias": "linear_attn.dt_bias",
            "decay_rate": "linear_attn.A_log",
            "convolution": "linear_attn.conv1d.weight",
            "delta_norm_scale": "linear_attn.norm.weight",
        },
        norm_offset=1,
    ),
    groups=(HF_MIXERS, HF_ROPE),
    defaults={
        "vocab_size": 248320,
        "max_position_embeddings": 32768,
        "hidden_size": 4096,
        "intermediate_size": 12288,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 32,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "linear_conv_kernel_dim": 4,
        "attention_dropout": 0.0,
        "tie_word_embeddings": False,
    },
)
