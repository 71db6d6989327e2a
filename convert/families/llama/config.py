"""Llama's and Qwen3's configs, between Hugging Face's spellings and the book's."""

from collections.abc import Iterator
from typing import ClassVar

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.family import Family, Tensors
from convert.families.llama import reference
from convert.families.llama.model import LlamaModel, RMSNorm
from convert.files.jsonfile import Json

# The book's key: Hugging Face's key and its limit.
SIZES = {
    "vocab_size": ("vocab_size", fields.MAX_TOKENS),
    "context_length": ("max_position_embeddings", fields.MAX_TOKENS),
    "emb_dim": ("hidden_size", fields.MAX_WIDTH),
    "n_heads": ("num_attention_heads", fields.MAX_WIDTH),
    "n_layers": ("num_hidden_layers", fields.MAX_LAYERS),
    "hidden_dim": ("intermediate_size", fields.MAX_WIDTH),
    "n_kv_groups": ("num_key_value_heads", fields.MAX_WIDTH),
}
TRAINED_CONTEXT = "original_max_position_embeddings"
SCALING = {
    "factor": "factor",
    "low_freq_factor": "low_freq_factor",
    "high_freq_factor": "high_freq_factor",
    "original_context_length": TRAINED_CONTEXT,
}
INEXPRESSIBLE = {
    "attention_bias": "biases",
    "mlp_bias": "biases",
    "use_sliding_window": "a sliding window",
    "num_experts": "a mixture of experts",
    "num_local_experts": "a mixture of experts",
}


class Llama(Family):
    name = "llama"
    book_class = "Llama3Model"
    book_modules: ClassVar = {"native": "llama3", "native-kv": "kv_cache.llama3"}
    config_has_dtype = True
    hf_class = "LlamaForCausalLM"
    norm_key, epsilon = "weight", 1e-5
    rope_types: tuple[str, ...] = ("default", "llama3")
    hf_defaults: ClassVar = {
        "vocab_size": 32000,
        "max_position_embeddings": 2048,
        "hidden_size": 4096,
        "intermediate_size": 11008,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": None,
        "head_dim": None,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
    }

    def complete(self, hf: Json, tensors: Tensors, n_heads: int | None) -> Json:
        if not hf:
            raise self._needs_config()
        hf = self.hf_defaults | hf | {"model_type": self.name}
        return hf | {"num_key_value_heads": hf["num_key_value_heads"] or hf["num_attention_heads"]}

    def from_hf(self, hf: Json) -> Json:
        for key, feature in INEXPRESSIBLE.items():
            if hf.get(key):
                raise fields.inexpressible(hf, key, feature, self.book_class)
        if "sliding_attention" in str(hf.get("layer_types")):
            raise fields.inexpressible(hf, "layer_types", "a sliding window", self.book_class)
        if hf["hidden_act"] not in ("silu", "swish"):
            raise fields.inexpressible(hf, "hidden_act", "an activation other than SiLU", self.book_class)
        config: Json = {key: fields.size(hf, hf_key, limit) for key, (hf_key, limit) in SIZES.items()}
        fields.divisor(hf, "num_key_value_heads", of="num_attention_heads")
        head_dim = fields.size(hf, "head_dim") if hf["head_dim"] else config["emb_dim"] // config["n_heads"]
        if head_dim % 2 or not head_dim:
            raise ConvertError(f"The config gives heads of size {head_dim}, but RoPE needs an even size.")
        rope = self._rope(hf)
        return config | {"rope_base": fields.positive(rope, "rope_theta")} | self._own_keys(hf, rope, head_dim)

    def _rope(self, hf: Json) -> Json:
        """The older and the newer spelling as one, with transformers' precedence."""
        key = "rope_scaling" if hf.get("rope_scaling") else "rope_parameters"
        given = hf.get(key) or {}
        kind = given.get("rope_type", given.get("type", "default")) if isinstance(given, dict) else None
        if kind not in self.rope_types:
            raise fields.inexpressible(hf, key, f"the RoPE type {kind}", self.book_class)
        trained = hf.get(TRAINED_CONTEXT, given.get(TRAINED_CONTEXT, hf["max_position_embeddings"]))
        rope = hf | given | {TRAINED_CONTEXT: trained}
        if rope.get("partial_rotary_factor") not in (None, 1):
            raise fields.inexpressible(rope, "partial_rotary_factor", "partial RoPE", self.book_class)
        return rope | {"rope_type": kind}

    def _own_keys(self, hf: Json, rope: Json, head_dim: int) -> Json:
        if head_dim * hf["num_attention_heads"] != hf["hidden_size"]:
            raise fields.inexpressible(hf, "head_dim", "heads that do not add up to the width", self.book_class)
        if rope["rope_type"] == "default":
            return {"rope_freq": None}
        scaling = {key: fields.positive(rope, hf_key) for key, hf_key in SCALING.items()}
        if scaling["high_freq_factor"] <= scaling["low_freq_factor"]:
            raise ConvertError(f"{fields.setting(rope, 'high_freq_factor')} must exceed low_freq_factor.")
        trained = fields.size(rope, TRAINED_CONTEXT, fields.MAX_TOKENS)
        return {"rope_freq": scaling | {"original_context_length": trained}}

    def to_hf(self, config: Json) -> Json:
        scaling = config.get("rope_freq")
        # The older RoPE spelling, because every transformers release reads it.
        return {
            "model_type": self.name,
            "architectures": [self.hf_class],
            **{hf_key: config[key] for key, (hf_key, _) in SIZES.items()},
            "head_dim": config.get("head_dim") or config["emb_dim"] // config["n_heads"],
            "hidden_act": "silu",
            "rms_norm_eps": self.epsilon,
            "rope_theta": config["rope_base"],
            "rope_scaling": scaling and {"rope_type": "llama3"} | {v: scaling[k] for k, v in SCALING.items()},
        }

    def from_book(self, tensors: Tensors, saved: Json, n_heads: int | None) -> Json:
        if saved.get("num_experts"):
            raise fields.inexpressible(saved, "num_experts", "a mixture of experts", f"dense {self.book_class}")
        if saved.get("qk_norm") is False:
            raise ConvertError("The config has qk_norm=false. Only Qwen3 with query and key norms converts.")
        try:
            return self.from_hf(self.to_hf(saved))
        except (KeyError, TypeError, ZeroDivisionError) as error:
            raise self._needs_config() from error

    def _needs_config(self) -> ConvertError:
        return ConvertError(
            f"These are {self.name} weights, whose head counts and RoPE settings cannot be read from them.\n"
            f"Put the model's whole config.json beside them; for {self.book_class}, the dict that it was built from."
        )

    def nearest(self, hf: Json) -> Json:
        return fields.other_epsilon(hf, "rms_norm_eps", self.epsilon)

    def model(self, config: Json) -> LlamaModel:
        return LlamaModel(config, lambda width: RMSNorm(width, self.norm_key, self.epsilon))

    def reference(self, weights: Tensors, hf: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        return reference.forward(weights, hf, ids, positions)


class Qwen3(Llama):
    name = "qwen3"
    book_class = "Qwen3Model"
    book_modules: ClassVar = {"native": "qwen3", "native-kv": "kv_cache.qwen3"}
    hf_class = "Qwen3ForCausalLM"
    norm_key, epsilon = "scale", 1e-6
    rope_types = ("default",)
    hf_defaults: ClassVar = Llama.hf_defaults | {
        "vocab_size": 151936,
        "max_position_embeddings": 32768,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "head_dim": 128,
    }

    def _own_keys(self, hf: Json, rope: Json, head_dim: int) -> Json:
        return {"head_dim": head_dim, "qk_norm": True}
