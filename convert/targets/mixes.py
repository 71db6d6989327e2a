"""Which encoding each matrix of a quantised GGUF file gets. The K-quants' mixes are llama.cpp's."""

import re

from convert.model.weights import Model
from convert.tensors.encodings import FLOAT16, Encoding
from convert.tensors.quantised.encodings import QUANTISED, SEARCHED_Q5_0

FALLBACKS = {"q4_k": SEARCHED_Q5_0, "q5_k": QUANTISED["q5_1"], "q6_k": QUANTISED["q8_0"]}
LAYERS_OF_70B = 80


def asked_for(dtype: str, name: str, model: Model) -> Encoding:
    """For the matrix of this name, whatever its shape."""
    spec, usual = model.spec, dtype.removesuffix("_m")
    layer, role = re.fullmatch(r"(?:blk\.(\d+)\.)?(\w+?)(?:_exps)?\.weight", name).groups()  # type: ignore[union-attr]
    if usual not in FALLBACKS:
        # Logits are small differences between these rows: below 8 bits, GPT-2's perplexity is many times worse.
        return QUANTISED[usual if layer else "q8_0"]
    if role == "output" or (role == "token_embd" and model.is_tied):
        return QUANTISED["q6_k"]
    if spec.n_experts == 8 and role in ("attn_k", "attn_v"):
        return QUANTISED["q8_0"]
    if role in ("attn_v", "attn_qkv", "ffn_down") and _gets_more_bits(int(layer), spec.n_layers):
        return QUANTISED["q6_k"]
    is_70b = spec.n_layers == LAYERS_OF_70B and spec.n_kv_groups < spec.n_heads and not spec.structure.qk_norm
    if usual == "q4_k" and ((is_70b and role == "attn_v") or (spec.n_experts == 8 and role == "attn_output")):
        return QUANTISED["q5_k"]
    return QUANTISED[usual]


def fitted(encoding: Encoding, width: int) -> Encoding:
    """Rows that do not divide into its blocks get a wider one."""
    return next(e for e in (encoding, FALLBACKS.get(encoding.name, FLOAT16), FLOAT16) if width % e.block == 0)


def norm_before(name: str, model: Model) -> str | None:
    """The norm whose output this matrix reads."""
    if name == ("token_embd.weight" if model.is_tied else "output.weight"):
        return "output_norm.weight"
    found = re.fullmatch(r"(blk\.\d+\.(?:attn|ffn))_(?:q|k|v|qkv|gate|up)(?:_exps)?\.weight", name)
    return f"{found[1]}_norm.weight" if found else None


def _gets_more_bits(layer: int, count: int) -> bool:
    """The first eighth, the last, and every third between them."""
    return layer < count // 8 or layer >= 7 * count // 8 or (layer - count // 8) % 3 == 2
