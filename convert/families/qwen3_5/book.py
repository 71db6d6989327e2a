"""Qwen3.5 in the book's Qwen3_5Model."""

from dataclasses import replace

from convert.families import llama, qwen3
from convert.families.qwen3_5.common import (
    DELTANET_KEYS,
    INTERVAL,
    MIXERS,
    ROTARY_SHARE,
    read_mixers,
    rope_of,
    rotary_share,
    usual_epsilon,
)
from convert.files.disk import Json
from convert.layouts import hf_rope
from convert.layouts.layout import KeyGroup
from convert.model.architecture import Architecture


def read_book_mixers(config: Json, spec: Architecture) -> Architecture:
    """Without layer_types, the book's class gives every layer full attention."""
    return read_mixers(config | {INTERVAL: 1}, spec)


def read_book_rope(config: Json, spec: Architecture) -> Architecture:
    dims = hf_rope.rotary_dims({ROTARY_SHARE: 1} | config, spec.main_attention.head_dim)
    rope = replace(rope_of(spec), dims=dims)
    return spec.with_attention(lambda _, attention: replace(attention, rope=rope))


BOOK_MIXERS = replace(MIXERS, keys=("layer_types", *DELTANET_KEYS), read=read_book_mixers)
BOOK_ROPE = KeyGroup(
    sets=("rope",), keys=(ROTARY_SHARE,), read=read_book_rope, write=lambda spec: {ROTARY_SHARE: rotary_share(spec)}
)
BOOK = replace(
    qwen3.BOOK,
    name="Qwen3_5Model",
    module="ch05/16_qwen3.5/qwen3.5.ipynb",
    wiring=replace(
        llama.BOOK.wiring.with_names(
            query="token_mixer.W_query",
            key="token_mixer.W_key",
            value="token_mixer.W_value",
            attention_output="token_mixer.out_proj",
            query_norm="token_mixer.q_norm",
            key_norm="token_mixer.k_norm",
            delta_qkv="token_mixer.in_proj_qkv",
            delta_gate="token_mixer.in_proj_z",
            write_strength="token_mixer.in_proj_b",
            decay_step="token_mixer.in_proj_a",
            delta_output="token_mixer.out_proj",
        ),
        values={
            "decay_bias": "token_mixer.dt_bias",
            "decay_rate": "token_mixer.A_log",
            "convolution": "token_mixer.conv1d.weight",
            "delta_norm_scale": "token_mixer.norm.weight",
        },
        norm_offset=1,
    ),
    groups=(BOOK_MIXERS, BOOK_ROPE, usual_epsilon("rms_norm_eps")),
)
