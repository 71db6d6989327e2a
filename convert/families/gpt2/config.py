"""GPT-2's config, between Hugging Face's spelling and the book's."""

import math
import re
from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.family import Family, Tensors, layer_count
from convert.families.gpt2 import reference
from convert.families.gpt2.model import EPSILON, MLP_FACTOR, GPT2Model
from convert.files.jsonfile import Json

TANH_GELU = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate", "gelu_python_tanh")
SYNONYMS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
USUAL_HEAD_DIM = 64
STOCK_VOCABULARIES = (50257, *range(50304, 51201, 64))  # GPT-2's own, bare or padded for speed.


class GPT2(Family):
    name = "gpt2"
    book_class = "GPTModel"
    book_modules: ClassVar = {"native": "ch04", "native-kv": "kv_cache.gpt2"}
    hf_defaults: ClassVar = {
        "vocab_size": 50257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_inner": None,
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }

    def complete(self, hf: Json, tensors: Tensors, n_heads: int | None) -> Json:
        _refuse_linear_layout(tensors)
        if not hf:
            return self.to_hf(_sizes(tensors, "wte.weight", "wpe.weight", n_heads))
        return self.hf_defaults | hf | {usual: hf[other] for other, usual in SYNONYMS.items() if other in hf}

    def from_hf(self, hf: Json) -> Json:
        if hf.get("add_cross_attention"):
            raise fields.inexpressible(hf, "add_cross_attention", "cross-attention", self.book_class)
        if hf["activation_function"] not in (*TANH_GELU, *reference.EXACT_GELU):
            raise fields.inexpressible(hf, "activation_function", "an activation other than GELU", self.book_class)
        if _mlp_gap(hf) < 0:
            raise fields.inexpressible(hf, "n_inner", f"an MLP wider than {MLP_FACTOR}x", self.book_class)
        return {
            "vocab_size": fields.size(hf, "vocab_size", fields.MAX_TOKENS),
            "context_length": fields.size(hf, "n_positions", fields.MAX_TOKENS),
            "emb_dim": fields.size(hf, "n_embd"),
            "n_heads": fields.divisor(hf, "n_head", of="n_embd"),
            "n_layers": fields.size(hf, "n_layer", fields.MAX_LAYERS),
            "drop_rate": 0.0,
            "qkv_bias": True,
        }

    def to_hf(self, config: Json) -> Json:
        return self.hf_defaults | {
            "model_type": self.name,
            "architectures": ["GPT2LMHeadModel"],
            "vocab_size": config["vocab_size"],
            "n_positions": config["context_length"],
            "n_ctx": config["context_length"],
            "n_embd": config["emb_dim"],
            "n_layer": config["n_layers"],
            "n_head": config["n_heads"],
            **dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), config["drop_rate"]),
        }

    def from_book(self, tensors: Tensors, saved: Json, n_heads: int | None) -> Json:
        sizes = _sizes(tensors, "tok_emb.weight", "pos_emb.weight", saved.get("n_heads", n_heads))
        drop_rate = saved.get("drop_rate")
        return self.from_hf(self.to_hf(sizes)) | {
            "drop_rate": drop_rate if isinstance(drop_rate, float) and 0 <= drop_rate < 1 else 0.0,
            "qkv_bias": any(re.search(r"\.(W_\w+|qkv)\.bias$", name) for name in tensors),
        }

    def nearest(self, hf: Json) -> Json:
        changes: Json = {} if hf["activation_function"] in TANH_GELU else {"activation_function": "gelu_new"}
        return changes | fields.other_epsilon(hf, "layer_norm_epsilon", EPSILON)

    def quantities(self, hf: Json, layer: int) -> dict[str, float]:
        # The book's attention always divides by the root of the head size; the query makes up the rest.
        gain = 1.0 if fields.flag(hf, "scale_attn_weights") else math.sqrt(hf["n_embd"] // hf["n_head"])
        depth = layer + 1 if fields.flag(hf, "scale_attn_by_inverse_layer_idx") else 1
        return {"query_gain": gain / depth, "mlp_gap": _mlp_gap(hf)}

    def model(self, config: Json) -> GPT2Model:
        return GPT2Model(config)

    def reference(self, weights: Tensors, hf: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        return reference.forward(weights, hf, ids, positions)

    def restated(self, tensors: Tensors) -> Tensors:
        return super().restated(reference.unfused(tensors))

    def stock_tokenizer(self, config: Json) -> str | None:
        return "gpt2-small" if config["vocab_size"] in STOCK_VOCABULARIES else None


def _mlp_gap(hf: Json) -> int:
    return 0 if hf["n_inner"] is None else MLP_FACTOR * fields.size(hf, "n_embd") - fields.size(hf, "n_inner")


def _refuse_linear_layout(tensors: Tensors) -> None:
    qkv = tensors.get("h.0.attn.c_attn.weight")
    if qkv is not None and qkv.ndim == 2 and qkv.shape[0] == 3 * qkv.shape[1]:
        raise ConvertError(
            "This checkpoint has GPT-2's names but its matrices are already transposed, as in nanoGPT: "
            f"h.0.attn.c_attn.weight is {tuple(qkv.shape)}, not {tuple(qkv.shape)[::-1]}.\n"
            "Transpose every c_attn, c_proj and c_fc weight, the square ones too, and save it with a config.json."
        )


def _sizes(tensors: Tensors, tokens: str, positions: str, n_heads: int | None) -> Json:
    vocab_size, width = _matrix_shape(tensors, tokens)
    if n_heads is None:
        likely = f" GPT-2 models of this width have n_heads={width // USUAL_HEAD_DIM}."
        raise ConvertError(
            "The number of attention heads cannot be read from the weights, and no config.json of this model "
            f"is beside them.\nPass n_heads= as the model was trained.{'' if width % USUAL_HEAD_DIM else likely}"
        )
    return {
        "vocab_size": vocab_size,
        "context_length": _matrix_shape(tensors, positions)[0],
        "emb_dim": width,
        "n_heads": n_heads,
        "n_layers": layer_count(tensors),
        "drop_rate": 0.0,
    }


def _matrix_shape(tensors: Tensors, name: str) -> tuple[int, ...]:
    if name not in tensors or tensors[name].ndim != 2:
        raise ConvertError(f"{name} is missing or is not a matrix. Save the model's whole state dict.")
    return tuple(tensors[name].shape)
