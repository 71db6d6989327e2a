"""Llama's and Qwen3's sizes, whatever a layout calls them."""

from collections.abc import Sequence
from typing import Any

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture
from convert.files.jsonfile import Json

LIMITS = {
    "vocab_size": fields.MAX_TOKENS,
    "context_length": fields.MAX_TOKENS,
    "emb_dim": fields.MAX_WIDTH,
    "n_heads": fields.MAX_WIDTH,
    "n_layers": fields.MAX_LAYERS,
    "hidden_dim": fields.MAX_WIDTH,
    "n_kv_groups": fields.MAX_WIDTH,
}
SIZES = tuple(LIMITS)
SCALING = ("factor", "low_freq_factor", "high_freq_factor", "original_context_length")


def llama_architecture(config: Json, keys: Sequence[str], **others: Any) -> Architecture:
    """`keys` are the config's names for SIZES."""
    key_of = dict(zip(SIZES, keys, strict=True))
    sizes: Json = {name: fields.size(config, key_of[name], limit) for name, limit in LIMITS.items()}
    fields.divisor(config, key_of["n_kv_groups"], of=key_of["n_heads"])
    head_dim = fields.size(config, "head_dim") if config.get("head_dim") else sizes["emb_dim"] // sizes["n_heads"]
    if head_dim % 2 or not head_dim:
        raise ConvertError(f"The config gives heads of size {head_dim}, but RoPE needs an even size.")
    return Architecture(**sizes, head_dim=head_dim, **others)


def llama3_scaling(rope: Json, trained_key: str) -> Json:
    factor, low, high = (fields.positive(rope, key) for key in SCALING[:3])
    if high <= low:
        raise ConvertError(f"{fields.setting(rope, 'high_freq_factor')} must exceed low_freq_factor.")
    return dict(zip(SCALING, (factor, low, high, fields.size(rope, trained_key, fields.MAX_TOKENS)), strict=True))
