"""What Hugging Face's layouts have in common."""

import re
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

# transformers acts on these whatever the model's class, if only in its cache.
UNSUPPORTED = {
    "attention_chunk_size": "attention in chunks",
    "per_layer_config": "layers of different sizes",
    "kv_sharing_modes": "layers that share a cache",
    "num_kv_shared_layers": "layers that share a cache",
    "is_encoder_decoder": "an encoder",
    "pruned_heads": "pruned heads",
}
# What we read and then write in our own way, or what describes the source's files and not its model.
RESTATED = re.compile(
    r"_.*|architectures|model_type|(torch_)?dtype|transformers_(version|weights)|tokenizer_class|(bos|eos|pad)_token_id"
    r"|id2label|label2id|num_labels|rope_(scaling|parameters)|original_max_position_embeddings|num_local_experts"
    r"|hidden_size|max_position_embeddings|num_attention_heads|num_hidden_layers|attention_dropout"
)
# For training or for transformers' own workings, or read by us and found to change nothing.
INERT = re.compile(
    r"initializer_range|use_cache|pretraining_tp|gradient_checkpointing|output_\w+|return_dict|torchscript|use_bfloat16"
    r"|summary_\w+|task_specific_params|n_ctx|n_special|reorder_and_upcast_attn|router_aux_loss_coef|problem_type"
    r"|chunk_size_feed_forward|is_decoder|tf_legacy_loss|tie_encoder_decoder|is_llama_config|rope_interleaved"
    r"|transformers\.js_config|unsloth_\w+|attn_implementation|cache_implementation|is_causal|add_cross_attention"
    r"|(attention|mlp)_bias|(use_)?sliding_window|max_window_layers|layer_types|decoder_sparse_step|mlp_only_layers"
    rf"|partial_rotary_factor|{'|'.join(UNSUPPORTED)}"
)


class HuggingFace(WritableLayout):
    model_type: ClassVar[str]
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
        fields.refuse(saved, UNSUPPORTED)
        config = self.defaults | saved | {"tie_word_embeddings": self.ties(saved)}
        self._refuse_window(config)
        return config

    def _refuse_window(self, config: Json) -> None:
        kinds = config.get("layer_types")
        if kinds and (not isinstance(kinds, list) or any(kind != "full_attention" for kind in kinds)):
            raise fields.unsupported(config, "layer_types", "a sliding window")
        if config.get("sliding_window") is not None and not self.model_type.startswith("qwen"):
            context = "n_positions" if "n_positions" in self.defaults else "max_position_embeddings"
            if fields.size(config, "sliding_window", 2**63) < fields.size(config, context, fields.MAX_TOKENS):
                raise fields.unsupported(config, "sliding_window", "a sliding window")

    def other_keys(self, saved: Json) -> Json:
        return {key: value for key, value in saved.items() if key not in self.defaults and not RESTATED.fullmatch(key)}

    def fit(self, model: Model) -> Model:
        return model.without_head_bias()
