"""nanoGPT: GPT-2's names on plain Linear layers, exact GELU, and biases only if it was asked for them."""

from collections.abc import Iterator, Mapping

from torch import Tensor

from convert.families import fields
from convert.families.architecture import Architecture
from convert.families.attention import fused_attention
from convert.families.gpt2.sizes import gpt2_architecture
from convert.families.layout import Layout, Tensors, find
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape

SIZES = ("vocab_size", "block_size", "n_embd", "n_head", "n_layer")


class NanoGPT(Layout):
    table = "gpt2-nanogpt"
    embedding_and_head = ("wte.weight", "lm_head.weight")

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return "block_size" in saved and "model_type" not in saved and bool(find(r"h\.0\.attn\.c_attn\.", tensors))

    def name_for(self, name: str) -> str:
        return name.removeprefix("transformer.")

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        return {"bias": True} | saved

    def left_out(self, saved: Json) -> list[str]:
        return [key for key in saved if key not in (*SIZES, "bias", "dropout")]

    def architecture(self, config: Json) -> Architecture:
        return gpt2_architecture(config, SIZES, activation="gelu", drop_rate=fields.rate(config, "dropout"))

    def implied(self, config: Json, tensors: Tensors, expected: Mapping[str, Shape]) -> dict[str, Lazy]:
        biases = [] if fields.flag(config, "bias") else [n for n in expected if n.endswith((".bias", ".shift"))]
        zeros = {name: lazy.zeros(expected[name], lazy.common_dtype(tensors.values())) for name in biases}
        return super().implied(config, tensors, expected) | {n: t for n, t in zeros.items() if n not in tensors}

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        def norm(x: Tensor, layer: str) -> Tensor:
            return w.layer_norm(x, f"{layer}.weight", f"{layer}.bias" if config["bias"] else None, 1e-5)

        x = w.embed(w.first_of("wte.weight", "lm_head.weight"), ids) + w.place("wpe.weight", positions)
        yield x
        for block in (f"h.{layer}" for layer in range(int(config["n_layer"]))):
            qkv = w.linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn", config["bias"])
            x = x + w.linear(fused_attention(qkv, config["n_head"]), f"{block}.attn.c_proj", config["bias"])
            hidden = w.linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc", config["bias"])
            x = x + w.linear(w.activate(hidden, "gelu"), f"{block}.mlp.c_proj", config["bias"])
            yield x
        yield w.logits(norm(x, "ln_f"), "lm_head" if "lm_head.weight" in w.tensors else "wte")
