"""Qwen3 with a mixture of experts in place of each MLP, in the book's class and in Hugging Face's."""

from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture, Model, inexpressible
from convert.families.layout import Tensors, find, matrix_shape
from convert.families.llama.book import BookQwen3
from convert.families.llama.hf import HuggingFaceQwen3
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors.lazy import Shape

MAX_EXPERTS = 2**15  # In all layers together.
KEYS = ("num_experts", "num_experts_per_tok", "moe_intermediate_size")


def _with_experts(spec: Architecture, config: Json, normalises: bool) -> Architecture:
    count = fields.size(config, "num_experts", MAX_EXPERTS // spec.n_layers)
    chosen, width = fields.size(config, "num_experts_per_tok", count), fields.size(config, "moe_intermediate_size")
    return replace(spec, n_experts=count, experts_per_token=chosen, normalises_experts=normalises, hidden_dim=width)


def _expert_keys(spec: Architecture) -> Json:
    return dict(zip(KEYS, (spec.n_experts, spec.experts_per_token, spec.hidden_dim), strict=True))


class BookQwen3Experts(BookQwen3):
    keys = (*BookQwen3.keys, *KEYS)

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return super().matches(tensors, saved) and "trf_blocks.0.ff.gate.weight" in tensors

    def mlp_shown(self, tensors: Tensors) -> Json:
        count, width = (matrix_shape(tensors, f"trf_blocks.0.ff.{name}.weight")[0] for name in ("gate", "fc1.0"))
        return {"num_experts": count, "moe_intermediate_size": width}

    def with_unshown(self, config: Json, tensors: Tensors, n_heads: int | None) -> Json:
        return super().with_unshown(config | {"hidden_dim": config["moe_intermediate_size"]}, tensors, n_heads)

    def architecture(self, config: Json) -> Architecture:
        return _with_experts(super().architecture(config), config, normalises=True)

    def fit(self, model: Model) -> Model:
        if not model.spec.normalises_experts:
            raise inexpressible("experts whose weights are not renormalised (norm_topk_prob=false)", self.program)
        return super().fit(model)

    def config_of(self, spec: Architecture) -> Json:
        return BookQwen3().config_of(spec) | _expert_keys(spec)

    def feed_forward(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        experts = [[f"{layer}.fc{part}.{number}" for part in "123"] for number in range(config["num_experts"])]
        return w.mixture(x, "silu", f"{layer}.gate", experts, config["num_experts_per_tok"], normalises=True)


class HuggingFaceQwen3Experts(HuggingFaceQwen3):
    table = model_type = "qwen3_moe"
    hf_class = "Qwen3MoeForCausalLM"
    marker = r"layers\.0\.mlp\.experts\."
    defaults: ClassVar = HuggingFaceQwen3.defaults | {
        **dict(zip(KEYS, (128, 8, 768), strict=True)),
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_key_value_heads": 4,
        "head_dim": None,
        "norm_topk_prob": False,
    }

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        if name := find(r"\.experts\.gate_up_proj$", tensors):
            raise ConvertError(f"{name} holds every expert in one tensor. Save the model with save_pretrained instead.")
        count = {"num_experts": saved["num_local_experts"]} if "num_local_experts" in saved else {}
        return super().complete(saved | count, tensors, n_heads)

    def architecture(self, config: Json) -> Architecture:
        fields.refuse(config, {"mlp_only_layers": "layers without experts"})
        if config.get("decoder_sparse_step", 1) != 1:
            raise fields.unsupported(config, "decoder_sparse_step", "layers without experts")
        return _with_experts(super().architecture(config), config, fields.flag(config, "norm_topk_prob"))

    def config(self, model: Model) -> Json:
        return super().config(model) | _expert_keys(model.spec) | {"norm_topk_prob": model.spec.normalises_experts}

    def mlp_shapes(self, spec: Architecture, layer: str) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {f"{layer}.gate": (spec.n_experts, spec.emb_dim)}
        for number in range(spec.n_experts):
            shapes |= super().mlp_shapes(spec, f"{layer}.experts.{number}")
        return shapes

    def mlp(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        numbers, chosen = range(int(config["num_experts"])), int(config["num_experts_per_tok"])
        experts = [[f"{layer}.experts.{number}.{part}_proj" for part in ("gate", "up", "down")] for number in numbers]
        return w.mixture(x, config["hidden_act"], f"{layer}.gate", experts, chosen, config["norm_topk_prob"])
