"""Hugging Face's LlamaForCausalLM and Qwen3ForCausalLM."""

from collections.abc import Iterator
from typing import Any, ClassVar

from torch import Tensor

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture, Model
from convert.families.attention import attention, heads_of
from convert.families.hf import HuggingFace
from convert.families.layout import Tensors, in_each_layer, matrix_shape
from convert.families.llama.rope import llama3_frequency, plain_frequencies, rotated
from convert.families.llama.sizes import SCALING, SIZES, llama3_scaling, llama_architecture
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors.lazy import Shape

HF_SIZES = (
    "vocab_size",
    "max_position_embeddings",
    "hidden_size",
    "num_attention_heads",
    "num_hidden_layers",
    "intermediate_size",
    "num_key_value_heads",
)
TRAINED_CONTEXT = "original_max_position_embeddings"
UNSUPPORTED = {"attention_bias": "biases", "mlp_bias": "biases", "use_sliding_window": "a sliding window"}


class HuggingFaceLlama(HuggingFace):
    table = model_type = "llama"
    hf_class = "LlamaForCausalLM"
    body = "model."
    marker = r"layers\.0\.mlp\.gate_proj\."
    block_parts = r"^(input_layernorm|post_attention_layernorm|self_attn\.[qkvo]_(proj|norm)|mlp\..*)\.weight$|lora"
    embedding_and_head = ("embed_tokens.weight", "lm_head.weight")
    qk_norm = False
    defaults: ClassVar = {
        **dict(zip(HF_SIZES, (32000, 2048, 4096, 32, 32, 11008, None), strict=True)),
        "head_dim": None,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "tie_word_embeddings": False,
    }

    def shown(self, tensors: Tensors) -> Json:
        return {"vocab_size": matrix_shape(tensors, *self.embedding_and_head)[0]}

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        if not saved:
            raise ConvertError(
                "These are Llama or Qwen3 weights, whose head counts and RoPE settings cannot be read from them.\n"
                "Put the model's whole config.json beside them, or name its preset with model=."
            )
        config = super().complete(saved, tensors, n_heads)
        return config | {"num_key_value_heads": config["num_key_value_heads"] or config["num_attention_heads"]}

    def architecture(self, config: Json) -> Architecture:
        fields.refuse(config, UNSUPPORTED)
        rope = _rope(config)
        return llama_architecture(
            config,
            HF_SIZES,
            epsilon=fields.positive(config, "rms_norm_eps"),
            activation=fields.activation(config, "hidden_act"),
            qk_norm=self.qk_norm,
            rope_base=fields.positive(rope, "rope_theta"),
            rope_freq=llama3_scaling(rope, TRAINED_CONTEXT) if rope["rope_type"] == "llama3" else None,
            hf_dropout={"attention_dropout": fields.rate(config, "attention_dropout")},
        )

    def config(self, model: Model) -> Json:
        spec = model.spec
        scaling = spec.rope_freq and dict(zip((*SCALING[:3], TRAINED_CONTEXT), spec.rope_freq.values(), strict=True))
        return {
            "model_type": self.model_type,
            "architectures": [self.hf_class],
            **{key: getattr(spec, name) for key, name in zip(HF_SIZES, SIZES, strict=True)},
            "head_dim": spec.head_dim,
            "hidden_act": spec.activation,
            "rms_norm_eps": spec.epsilon,
            "rope_theta": spec.rope_base,  # The older spelling, because every transformers release reads it.
            "rope_scaling": scaling and {"rope_type": "llama3", **scaling},
            "attention_dropout": spec.hf_dropout.get("attention_dropout", 0.0),
            "tie_word_embeddings": model.is_tied,
        }

    def shapes(self, model: Model) -> dict[str, Shape]:
        spec, width = model.spec, model.spec.emb_dim
        queries, keys = spec.n_heads * spec.head_dim, spec.n_kv_groups * spec.head_dim
        layers = {
            "input_layernorm": (width,),
            "self_attn.q_proj": (queries, width),
            "self_attn.k_proj": (keys, width),
            "self_attn.v_proj": (keys, width),
            "self_attn.o_proj": (width, queries),
            **(dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), (spec.head_dim,)) if self.qk_norm else {}),
            "post_attention_layernorm": (width,),
            **self.mlp_shapes(spec, "mlp"),
        }
        layers = in_each_layer(spec.n_layers, "model.layers", layers)
        layers |= {"model.embed_tokens": (spec.vocab_size, width), "model.norm": (width,)}
        layers |= {} if model.is_tied else {"lm_head": (spec.vocab_size, width)}
        return {f"{name}.weight": shape for name, shape in layers.items()}

    def mlp_shapes(self, spec: Architecture, layer: str) -> dict[str, Shape]:
        wide = spec.hidden_dim, spec.emb_dim
        return {f"{layer}.gate_proj": wide, f"{layer}.up_proj": wide, f"{layer}.down_proj": wide[::-1]}

    def forward(self, w: Weights, config: Json, ids: Tensor, positions: Tensor) -> Iterator[Tensor]:
        def norm(x: Tensor, layer: str) -> Tensor:
            return w.rms_norm(x, f"{layer}.weight", config["rms_norm_eps"])

        frequencies = _frequencies(config)
        x = w.embed(w.first_of("embed_tokens.weight", "lm_head.weight"), ids)
        yield x
        for block in (f"layers.{layer}" for layer in range(int(config["num_hidden_layers"]))):
            normed = norm(x, f"{block}.input_layernorm")
            query = heads_of(w.linear(normed, f"{block}.self_attn.q_proj"), config["num_attention_heads"])
            keys = heads_of(w.linear(normed, f"{block}.self_attn.k_proj"), config["num_key_value_heads"])
            values = heads_of(w.linear(normed, f"{block}.self_attn.v_proj"), config["num_key_value_heads"])
            if self.qk_norm:
                query, keys = norm(query, f"{block}.self_attn.q_norm"), norm(keys, f"{block}.self_attn.k_norm")
            mixed = attention(rotated(query, positions, frequencies), rotated(keys, positions, frequencies), values)
            x = x + w.linear(mixed, f"{block}.self_attn.o_proj")
            x = x + self.mlp(w, config, norm(x, f"{block}.post_attention_layernorm"), f"{block}.mlp")
            yield x
        is_tied = config["tie_word_embeddings"] and "lm_head.weight" not in w.tensors
        yield w.logits(norm(x, "norm"), "embed_tokens" if is_tied else "lm_head")

    def mlp(self, w: Weights, config: Json, x: Tensor, layer: str) -> Tensor:
        return w.gated(x, config["hidden_act"], f"{layer}.gate_proj", f"{layer}.up_proj", f"{layer}.down_proj")


class HuggingFaceQwen3(HuggingFaceLlama):
    table = model_type = "qwen3"
    hf_class = "Qwen3ForCausalLM"
    marker = r"layers\.0\.self_attn\.q_norm\."
    qk_norm = True
    defaults: ClassVar = HuggingFaceLlama.defaults | {
        "vocab_size": 151936,
        "max_position_embeddings": 32768,
        "intermediate_size": 22016,
        "num_key_value_heads": 32,
        "head_dim": 128,
    }


def _rope(config: Json) -> Json:
    """The older and the newer spelling as one, with transformers' precedence."""
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    given = config.get(key) or {}
    kind = given.get("rope_type", given.get("type", "default")) if isinstance(given, dict) else None
    if kind not in ("default", "llama3"):
        raise fields.unsupported(config, key, f"the RoPE type {kind}")
    trained = config.get(TRAINED_CONTEXT, given.get(TRAINED_CONTEXT, config["max_position_embeddings"]))
    rope = config | given | {TRAINED_CONTEXT: trained, "rope_type": kind}
    if rope.get("partial_rotary_factor") not in (None, 1):
        raise fields.unsupported(rope, "partial_rotary_factor", "partial RoPE")
    return rope


def _frequencies(config: Json) -> list[float]:
    """Read from the config a second time, for the reference pass."""
    rope: Json = config.get("rope_scaling") or config.get("rope_parameters") or {}
    head_dim = config["head_dim"] or config["hidden_size"] // config["num_attention_heads"]
    plain = plain_frequencies((config | rope)["rope_theta"], head_dim)
    if rope.get("rope_type", rope.get("type")) != "llama3":
        return plain
    factor, low, high = rope["factor"], rope["low_freq_factor"], rope["high_freq_factor"]
    trained: Any = (rope | config).get(TRAINED_CONTEXT, config["max_position_embeddings"])
    return [llama3_frequency(frequency, factor, low, high, trained) for frequency in plain]
