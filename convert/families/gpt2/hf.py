"""Hugging Face's GPT2LMHeadModel, whose Conv1D layers store their matrices as inputs by outputs."""

import math
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture, Model
from convert.families.attention import fused_attention
from convert.families.gpt2.sizes import MLP_FACTOR, given_heads, gpt2_architecture
from convert.families.hf import HuggingFace
from convert.families.layout import Tensors, in_each_layer, layer_count, matrix_shape
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors.lazy import Shape

SIZES = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
DROPOUTS = ("embd_pdrop", "attn_pdrop", "resid_pdrop")
SYNONYMS = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


def query_gain(config: Json, layer: int) -> float:
    """Other programs always divide scores by the root of the head size; the query makes up the rest."""
    gain = 1.0 if fields.flag(config, "scale_attn_weights") else math.sqrt(config["n_embd"] // config["n_head"])
    return gain / (layer + 1) if fields.flag(config, "scale_attn_by_inverse_layer_idx") else gain


class HuggingFaceGPT2(HuggingFace):
    table = model_type = "gpt2"
    body = "transformer."
    marker = r"h\.0\.attn\.c_attn\."
    heads_key = "n_head"
    embedding_and_head = ("wte.weight", "lm_head.weight")
    quantities: ClassVar = {"query_gain": query_gain}
    defaults: ClassVar = {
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
        **dict.fromkeys(DROPOUTS, 0.1),
    }

    def is_transposed(self, name: str) -> bool:
        return name.startswith("h.")

    def shown(self, tensors: Tensors) -> Json:
        vocab_size, width = matrix_shape(tensors, *self.embedding_and_head)
        context, _ = matrix_shape(tensors, "wpe.weight")
        return {"vocab_size": vocab_size, "n_positions": context, "n_embd": width, "n_layer": layer_count(tensors)}

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        qkv = tensors.get("h.0.attn.c_attn.weight")
        if qkv and qkv.shape == (3 * qkv.shape[-1], qkv.shape[-1]):
            raise ConvertError(
                "This checkpoint has GPT-2's names but its matrices are already transposed, as in nanoGPT: "
                f"h.0.attn.c_attn.weight is {qkv.shape}, not {qkv.shape[::-1]}.\n"
                "Save it as nanoGPT's train.py does, beside its model_args, which tell its sizes and its GELU."
            )
        if not saved:
            saved = self.shown(tensors)
            saved["n_head"] = given_heads(n_heads, saved["n_embd"])
        synonyms = {usual: saved[other] for other, usual in SYNONYMS.items() if other in saved}
        return super().complete(saved | synonyms, tensors, n_heads)

    def architecture(self, config: Json) -> Architecture:
        fields.refuse(config, {"add_cross_attention": "cross-attention"})
        return gpt2_architecture(
            config,
            SIZES,
            epsilon=fields.positive(config, "layer_norm_epsilon"),
            activation=fields.activation(config, "activation_function"),
            hf_dropout={key: fields.rate(config, key) for key in DROPOUTS},
            **({} if config["n_inner"] is None else {"hidden_dim": fields.size(config, "n_inner")}),
        )

    def fit(self, model: Model) -> Model:
        return super().fit(model).grown(qkv_bias=True)

    def config(self, model: Model) -> Json:
        spec = model.spec
        return self.defaults | {
            "model_type": self.model_type,
            "architectures": ["GPT2LMHeadModel"],
            "vocab_size": spec.vocab_size,
            "n_positions": spec.context_length,
            "n_ctx": spec.context_length,
            "n_embd": spec.emb_dim,
            "n_layer": spec.n_layers,
            "n_head": spec.n_heads,
            "n_inner": None if spec.hidden_dim == MLP_FACTOR * spec.emb_dim else spec.hidden_dim,
            "activation_function": spec.activation,
            "layer_norm_epsilon": spec.epsilon,
            "tie_word_embeddings": model.is_tied,
            **{key: spec.hf_dropout.get(key, spec.drop_rate) for key in DROPOUTS},
        }

    def shapes(self, model: Model) -> dict[str, Shape]:
        spec, width, hidden = model.spec, model.spec.emb_dim, model.spec.hidden_dim
        layers: dict[str, Shape] = {
            "ln_1": (width,),
            "attn.c_attn": (width, 3 * width),
            "attn.c_proj": (width, width),
            "ln_2": (width,),
            "mlp.c_fc": (width, hidden),
            "mlp.c_proj": (hidden, width),
        }
        layers = in_each_layer(spec.n_layers, "transformer.h", layers) | {"transformer.ln_f": (width,)}
        return {
            "transformer.wte.weight": (spec.vocab_size, width),
            "transformer.wpe.weight": (spec.context_length, width),
            **{f"{name}.weight": shape for name, shape in layers.items()},
            **{f"{name}.bias": shape[-1:] for name, shape in layers.items()},
            **({} if model.is_tied else {"lm_head.weight": (spec.vocab_size, width)}),
        }

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        width = int(config["n_embd"])

        def norm(x: Tensor, layer: str) -> Tensor:
            return w.layer_norm(x, f"{layer}.weight", f"{layer}.bias", config["layer_norm_epsilon"])

        def conv1d(x: Tensor, layer: str, gains: Tensor | None = None) -> Tensor:
            return w.linear(x, layer, bias=True, transposed=True, gains=gains)

        x = w.embed(w.first_of("wte.weight", "lm_head.weight"), ids) + w.place("wpe.weight", positions)
        yield x
        for layer in range(int(config["n_layer"])):
            gain = 1.0 if config["scale_attn_weights"] else math.sqrt(width // config["n_head"])
            if config["scale_attn_by_inverse_layer_idx"]:
                gain /= layer + 1
            gains = None if gain == 1 else torch.tensor([gain, 1, 1]).repeat_interleave(width)
            qkv = conv1d(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn", gains)
            x = x + conv1d(fused_attention(qkv, config["n_head"]), f"h.{layer}.attn.c_proj")
            hidden = conv1d(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
            x = x + conv1d(w.activate(hidden, config["activation_function"]), f"h.{layer}.mlp.c_proj")
            yield x
        yield w.logits(norm(x, "ln_f"), self.head(w, config))

    def head(self, w: Weights, config: Json) -> str:
        return "wte" if config["tie_word_embeddings"] and "lm_head.weight" not in w.tensors else "lm_head"
