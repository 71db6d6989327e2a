"""The book's classes."""

from dataclasses import dataclass, replace

from convert.errors import ConvertError, NeedsSetting
from convert.files.disk import Json
from convert.layouts import fields
from convert.layouts.layout import Layout, find, matrix_shape
from convert.model.architecture import EMBEDDING, HEAD, HEAD_BIAS, Architecture, Structure
from convert.model.rope import TRAINED_CONTEXT
from convert.tensors.lazy import Tensors

# Config keys of the book's bonus classes, whose tensors can look just like the plain ones'.
BONUS_FEATURES = {
    **dict.fromkeys(("sliding_window", "sliding_window_size", "rope_local_base"), "a sliding window"),
    **dict.fromkeys(("latent_dim", "kv_lora_rank"), "latent attention"),
    **dict.fromkeys(("layer_types", "linear_attention_ratio"), "several kinds of attention"),
    **dict.fromkeys(("query_pre_attn_scalar", "logit_scale"), "scaling of its own"),
    **dict.fromkeys(("rope_factor", "rope_scaling", "partial_rotary_factor"), "another kind of RoPE"),
    "num_experts": "a mixture of experts",
}
READ_APART = ("dtype", "labels", "qk_norm", "rope_freq", "layer_types")


def same_names(*keys: str) -> dict[str, str]:
    """The architecture's fields are called as the book's configs call them."""
    return {key: key for key in keys}


@dataclass(frozen=True, kw_only=True)
class BookLayout(Layout):
    module: str  # Where the class is: in llms_from_scratch, or a notebook of the book's repository.
    table: str = "book"

    program = "the book"
    repeats_tied_head = True

    def config_from_shapes(self, tensors: Tensors) -> Json:
        block, up = f"{self.wiring.blocks}.0", self.wiring.up.format(expert=0)
        found = {"qkv_bias": bool(find(r"\.(W_\w+|qkv)\.bias$", tensors))}
        sizes = {"hidden_dim": up, "n_experts": self.wiring.router}
        heights = {
            name: matrix_shape(tensors, f"{block}.{sizes[name]}.weight")[0] for name in sizes if self.key_of(name)
        }
        return super().config_from_shapes(tensors) | {
            str(self.key_of(name)): value for name, value in (found | heights).items() if self.key_of(name)
        }

    def config_mismatch(self, saved: Json, tensors: Tensors) -> str | None:
        if "emb_dim" not in saved:
            return "it is not for one of the book's classes"
        wrong = {
            key: value for key, value in self.config_from_shapes(tensors).items() if saved.get(key, value) != value
        }
        return "; ".join(f"its {key} is {saved[key]}, and the weights' is {wrong[key]}" for key in wrong) or None

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        own = {*self.keys, "layer_types"} if self.key_of("sliding_window") else self.keys
        fields.refuse(saved, {key: feature for key, feature in BONUS_FEATURES.items() if key not in own})
        config = saved | self.config_from_shapes(tensors)
        if self.wiring.positions:
            return self._complete_gpt(config, tensors, n_heads)
        if HEAD_BIAS in tensors:
            raise ConvertError("This checkpoint has a head with a bias, as a classifier has. Only GPT-2's converts.")
        if "trf_blocks.0.att.cos" in tensors and not config.keys() & {"n_kv_groups", "rope_base"}:
            # Llama2Model has no settings for these. Its saved buffers are held against them.
            config |= {"n_kv_groups": config.get("n_heads"), "rope_base": 10_000}
        needed = (self.key_of(name) for name in dict.fromkeys(self.keys.values()) if name != "head_dim")
        if missing := [str(key) for key in needed if config.get(str(key)) is None]:
            raise NeedsSetting(
                "model",
                f"These are weights of {self}, which do not show their {', '.join(missing)}.\n"
                "Put the dict that it was built from beside them as config.json, or name the base model with model=.",
            )
        return config | {"labels": (), "head_bias": False}

    def _complete_gpt(self, config: Json, tensors: Tensors, n_heads: int | None) -> Json:
        if config.get("kv_window_size") and fields.size(config, "kv_window_size") < config["context_length"]:
            raise fields.unsupported(config, "kv_window_size", "a sliding window")
        outputs, has_bias = matrix_shape(tensors, HEAD, EMBEDDING)[0], HEAD_BIAS in tensors
        # Chapter 6 swaps in a small head. One that is merely another size than the embedding is a fault.
        is_classifier = outputs < config["vocab_size"] // (1 if has_bias else 2)
        labels = fields.class_names(config.get("labels"), outputs) if is_classifier else ()
        heads = config["n_heads"] if "n_heads" in config else fields.typed_heads(n_heads, config["emb_dim"])
        return config | {"n_heads": heads, "labels": labels, "head_bias": has_bias}

    def unknown_keys(self, saved: Json) -> list[str]:
        return [key for key in super().unknown_keys(saved) if key not in READ_APART]

    def architecture(self, config: Json, structure: Structure) -> Architecture:
        spec = super().architecture(config, structure)
        for key, own in {"n_kv_groups": spec.n_kv_groups, "qk_norm": structure.qk_norm}.items():
            if config.get(key, own) != own:
                raise fields.unsupported(config, key, f"what {self} does not have")
        if (scaling := config.get("rope_freq")) and not (isinstance(scaling, dict) and self.rope_types):
            raise fields.unsupported(config, "rope_freq", "another kind of RoPE")
        if scaling:
            rope = scaling | {"rope_type": "llama3", TRAINED_CONTEXT: scaling.get("original_context_length")}
            spec = replace(spec, rope_scaling=fields.rope_scaling(rope)[0])
        if spec.sliding_window:
            spec = replace(spec, sliding_layers=fields.sliding_layers(config, spec.n_layers))
        return replace(spec, labels=config["labels"], head_bias=config["head_bias"])

    def nearest(self, spec: Architecture) -> Architecture:
        return replace(super().nearest(spec), head_bias=bool(spec.labels))

    def config(self, spec: Architecture, is_tied: bool) -> Json:
        config = super().config(spec, is_tied) | fields.layer_types(spec)
        if spec.labels:
            config["labels"] = list(spec.labels)
        if spec.structure.qk_norm:
            config["qk_norm"] = True
        if self.rope_types:
            config["rope_freq"] = spec.rope_scaling and {
                **{key: spec.rope_scaling[key] for key in ("factor", "low_freq_factor", "high_freq_factor")},
                "original_context_length": spec.rope_scaling[TRAINED_CONTEXT],
            }
        return config
