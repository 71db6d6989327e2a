"""GPT-2's sizes, whatever a layout calls them."""

from typing import Any

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture
from convert.files.jsonfile import Json

EPSILON = 1e-5
MLP_FACTOR = 4
OPENAIS_HEADS = {768: 12, 1024: 16, 1280: 20, 1600: 25}  # By width.


def gpt2_architecture(config: Json, keys: tuple[str, str, str, str, str], **others: Any) -> Architecture:
    vocabulary, context, width, heads, layers = keys
    emb_dim, n_heads = fields.size(config, width), fields.divisor(config, heads, of=width)
    usual: Json = {"hidden_dim": MLP_FACTOR * emb_dim, "epsilon": EPSILON, "activation": "gelu_new", "qkv_bias": True}
    return Architecture(
        vocab_size=fields.size(config, vocabulary, fields.MAX_TOKENS),
        context_length=fields.size(config, context, fields.MAX_TOKENS),
        emb_dim=emb_dim,
        n_layers=fields.size(config, layers, fields.MAX_LAYERS),
        n_heads=n_heads,
        n_kv_groups=n_heads,
        head_dim=emb_dim // n_heads,
        **usual | others,
    )


def given_heads(n_heads: int | None, width: int) -> int:
    if n_heads is None:
        likely = f" OpenAI's GPT-2 of this width has n_heads={OPENAIS_HEADS[width]}." if width in OPENAIS_HEADS else ""
        raise ConvertError(
            "The number of attention heads cannot be read from the weights, and no config.json of this model "
            f"is beside them.\nPass n_heads= as the model was trained.{likely}"
        )
    return n_heads
