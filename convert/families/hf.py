"""What Hugging Face's layouts have in common."""

from typing import ClassVar

from convert.errors import ConvertError
from convert.families import fields
from convert.families.architecture import Architecture, Model
from convert.families.layout import Tensors, WritableLayout, find, refuse_tensors
from convert.files.jsonfile import Json

RESAVE = "Convert the model that it was made from."
REFUSED_SETTINGS = {
    "quantization_config": f"its weights are quantised. {RESAVE}",
    "auto_map": "it needs custom code, which is never run and may compute anything. Use transformers for it.",
}
REFUSED_TENSORS = {
    r"\.lora[._]": "LoRA weights without their config. Save the adapter with save_pretrained, and pass adapter=.",
    r"\.(qweight|qzeros|SCB|weight_scale|absmax|_packed_params)\b": f"quantised weights. {RESAVE}",
    r"^(score|classifier|qa_outputs)\.": f"a classifier head other than GPT2ForSequenceClassification's. {RESAVE}",
}


class HuggingFace(WritableLayout):
    model_type: ClassVar[str]
    body: ClassVar[str]  # transformers' base_model_prefix, which it adds or drops as needed.
    marker: ClassVar[str]  # A name that tells the family where there is no config.
    defaults: ClassVar[Json]  # What transformers assumes where a config is silent.

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        if "model_type" in saved and "tok_emb.weight" not in tensors:
            return saved["model_type"] == self.model_type
        return bool(find(self.marker, tensors))

    def name_for(self, name: str) -> str:
        return name.removeprefix(self.body).replace("lm_head.decoder.", "lm_head.")

    def ties(self, config: Json) -> bool:
        return fields.flag(self.defaults | config, "tie_word_embeddings")

    def borrowed(self, hf_config: Json, spec: Architecture) -> Json:
        """Only what the model computes: its token ids and the like come with the tokenizer."""
        return {key: value for key, value in hf_config.items() if key in self.defaults or key.startswith("rope_")}

    def objection(self, saved: Json, tensors: Tensors) -> str | None:
        return "it is for one of the book's classes" if "emb_dim" in saved else None

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        for key, reason in REFUSED_SETTINGS.items():
            if saved.get(key):
                raise ConvertError(f"The config has {key}: {reason}")
        if saved.get("is_causal") is False:
            raise ConvertError("The config has is_causal=false, and only causal attention is supported.")
        refuse_tensors(tensors, REFUSED_TENSORS)
        return self.defaults | saved | {"tie_word_embeddings": self.ties(saved)}

    def fit(self, model: Model) -> Model:
        return model.without_head_bias()
