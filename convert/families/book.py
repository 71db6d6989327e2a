"""What the layouts of the book's classes have in common."""

from abc import abstractmethod
from typing import ClassVar

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import EMBEDDING, HEAD, Model, shapes_of
from convert.families.layout import Tensors, WritableLayout, find, layer_count, matrix_shape, refuse_tensors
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
CLASSIFIER = "a classifier head, so it generates no text. Convert the model that it was made from."
REFUSED_TENSORS = {
    r"\.lora\.": "unmerged LoRA weights. Add each low-rank product, times its scale, into its layer's weight.",
    r"^out_head\.bias$": CLASSIFIER,
    r"\.ff\.gate\.weight$": "a mixture of experts. Only dense models convert.",
}


class Book(WritableLayout):
    table = "book"
    repeats_tied_head = True
    marker: ClassVar[str]  # A name that no other class of the book has.
    keys: ClassVar[tuple[str, ...]]  # Of its config.

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return bool(find(self.marker, tensors))

    def shown(self, tensors: Tensors) -> Json:
        """The part of the config that the weights show."""
        vocab_size, width = matrix_shape(tensors, EMBEDDING, HEAD)
        return {"vocab_size": vocab_size, "emb_dim": width, "n_layers": layer_count(tensors)}

    def objection(self, saved: Json, tensors: Tensors) -> str | None:
        if "emb_dim" not in saved:
            return "it is not for one of the book's classes"
        wrong = [(key, value) for key, value in self.shown(tensors).items() if saved.get(key, value) != value]
        return "; ".join(f"its {key} is {saved[key]}, and the weights' is {value}" for key, value in wrong) or None

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        refuse_tensors(tensors, REFUSED_TENSORS)
        fields.refuse(saved, BONUS_FEATURES)
        shown = self.shown(tensors)
        if matrix_shape(tensors, HEAD, EMBEDDING)[0] < shown["vocab_size"] // 2:
            raise ConvertError(f"{HEAD} {tensors[HEAD].shape} shows that this checkpoint has {CLASSIFIER}")
        return self.with_unshown(saved | shown, n_heads)

    @abstractmethod
    def with_unshown(self, config: Json, n_heads: int | None) -> Json:
        """Refuses a config that lacks something that the weights cannot show."""

    def left_out(self, saved: Json) -> list[str]:
        return [key for key in saved if key not in (*self.keys, "dtype")]

    def config(self, model: Model) -> Json:
        return {key: getattr(model.spec, key) for key in self.keys}

    def shapes(self, model: Model) -> dict[str, Shape]:
        return shapes_of(model.module(model.spec))
