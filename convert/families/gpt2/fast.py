"""The book's GPTModelFast: one matrix for query, key and value, and torch's own norms."""

from torch import Tensor

from convert.families.attention import fused_attention
from convert.families.gpt2.book import CachingBookGPT
from convert.files.jsonfile import Json
from convert.inference.weights import Weights


class FastBookGPT(CachingBookGPT):
    table = "gpt2-fast"
    marker = r"^trf_blocks\.0\.att\.qkv\."

    def norm(self, w: Weights, x: Tensor, layer: str) -> Tensor:
        return w.layer_norm(x, f"{layer}.weight", f"{layer}.bias", 1e-5)

    def attend(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        mixed = fused_attention(w.linear(x, f"{layer}.qkv", config["qkv_bias"]), config["n_heads"])
        return w.linear(mixed, f"{layer}.proj", bias=True)
