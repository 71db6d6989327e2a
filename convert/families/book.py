"""What the layouts of the book's classes have in common."""

from abc import abstractmethod
from typing import ClassVar

from convert.families import fields
from convert.families.architecture import EMBEDDING, HEAD, Architecture, Model, shapes_of
from convert.families.layout import Tensors, WritableLayout, find, layer_count, matrix_shape
from convert.files.jsonfile import Json
from convert.tensors.lazy import Shape

# Config keys of the book's bonus classes, whose tensors can look just like the plain ones'.
BONUS_FEATURES = {
    **dict.fromkeys(("sliding_window", "sliding_window_size", "rope_local_base"), "a sliding window"),
    **dict.fromkeys(("latent_dim", "kv_lora_rank"), "latent attention"),
    **dict.fromkeys(("layer_types", "linear_attention_ratio"), "several kinds of attention"),
    **dict.fromkeys(("query_pre_attn_scalar", "logit_scale"), "scaling of its own"),
    **dict.fromkeys(("rope_factor", "rope_scaling", "partial_rotary_factor"), "another kind of RoPE"),
    "num_experts": "a mixture of experts",
}


class Book(WritableLayout):
    table = "book"
    repeats_tied_head = True
    marker: ClassVar[str]  # A name that no other class of the book has.
    keys: ClassVar[tuple[str, ...]]  # Of its config.

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return bool(find(self.marker, tensors))

    def shown(self, tensors: Tensors) -> Json:
        vocab_size, width = matrix_shape(tensors, EMBEDDING, HEAD)
        return {"vocab_size": vocab_size, "emb_dim": width, "n_layers": layer_count(tensors)}

    def objection(self, saved: Json, tensors: Tensors) -> str | None:
        if "emb_dim" not in saved:
            return "it is not for one of the book's classes"
        wrong = [(key, value) for key, value in self.shown(tensors).items() if saved.get(key, value) != value]
        return "; ".join(f"its {key} is {saved[key]}, and the weights' is {value}" for key, value in wrong) or None

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        fields.refuse(saved, {key: feature for key, feature in BONUS_FEATURES.items() if key not in self.keys})
        return self.with_unshown(saved | self.shown(tensors), tensors, n_heads)

    @abstractmethod
    def with_unshown(self, config: Json, tensors: Tensors, n_heads: int | None) -> Json:
        """Refuses a config that lacks something that the weights cannot show."""

    def left_out(self, saved: Json) -> list[str]:
        return [key for key in saved if key not in (*self.keys, "dtype", "labels")]

    def config(self, model: Model) -> Json:
        return self.config_of(model.spec)

    def config_of(self, spec: Architecture) -> Json:
        return {key: getattr(spec, key) for key in self.keys}

    def borrowed(self, hf_config: Json, spec: Architecture) -> Json:
        return self.config_of(spec)

    def shapes(self, model: Model) -> dict[str, Shape]:
        return shapes_of(model.module(model.spec))
