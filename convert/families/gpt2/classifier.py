"""Hugging Face's GPT2ForSequenceClassification, whose head has no bias."""

from dataclasses import replace

import torch
from torch import Tensor

from convert.errors import ConvertError
from convert.families.architecture import HEAD, HEAD_BIAS, Architecture, Model, class_names
from convert.families.gpt2.hf import HuggingFaceGPT2
from convert.families.layout import Tensors, matrix_shape
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.tensors import lazy
from convert.tensors.lazy import Shape

SHIFT = "final_norm.shift"
LARGEST_CHANGE = 32  # A normed state is of the order of 1, and loses a bit each time that this doubles.
CENTRED = "all classes' logits differ from the source's by one constant, which changes no probability"


class HuggingFaceClassifier(HuggingFaceGPT2):
    table = "gpt2-classifier"

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return "score.weight" in tensors and super().matches(tensors, saved)

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        names, count = saved.get("id2label"), matrix_shape(tensors, "score.weight")[0]
        labels = [names.get(str(number)) for number in range(len(names))] if isinstance(names, dict) else None
        config = super().complete(saved, {name: t for name, t in tensors.items() if name != "score.weight"}, n_heads)
        return config | {"tie_word_embeddings": False, "labels": class_names(labels, count)}

    def architecture(self, config: Json) -> Architecture:
        if config.get("problem_type") not in (None, "single_label_classification"):
            raise ConvertError(f"The config has problem_type={config['problem_type']}; a classifier picks one class.")
        return replace(super().architecture(config), labels=config["labels"])

    def fit(self, model: Model) -> Model:
        """The bias moves into the final norm's shift, which the head then turns into that very bias."""
        tensors, rounded = dict(model.tensors), model.encoding.rounded
        bias = tensors.pop(HEAD_BIAS, None)
        fitted = replace(model, spec=replace(model.spec, head_bias=False), tensors=tensors)
        if (
            bias is None
            or any(t.whole().is_meta for t in (bias, tensors[HEAD], tensors[SHIFT]))
            or not bias.whole().any()
        ):
            return super().fit(fitted)
        weight, wanted, shift = (rounded(t.whole()).double() for t in (tensors[HEAD], bias, tensors[SHIFT]))
        if not (weight.isfinite().all() and wanted.isfinite().all()):
            raise ConvertError("The classifier's head holds NaN or infinity, or overflows its dtype.")
        change = _shift_for(weight, wanted)
        if change is None and len(wanted) > 1:  # Only the differences between classes decide their probabilities.
            change = _shift_for(weight - weight.mean(0), wanted - wanted.mean())
            fitted = replace(fitted, notes=(CENTRED,))
        if change is None:
            raise ConvertError(
                "transformers' classifier has no bias, and this head's cannot be folded: it has too many classes, or "
                "too little weight to tell them apart.\nUse target=native."
            )
        tensors[SHIFT] = lazy.stored((shift + change).float())
        return super().fit(replace(fitted, unrounded=(SHIFT,)))

    def config(self, model: Model) -> Json:
        return super().config(model) | {
            "architectures": ["GPT2ForSequenceClassification"],
            "id2label": dict(enumerate(model.spec.labels)),
            "label2id": {label: number for number, label in enumerate(model.spec.labels)},
        }

    def shapes(self, model: Model) -> dict[str, Shape]:
        shapes = {name: shape for name, shape in super().shapes(model).items() if name != "lm_head.weight"}
        return shapes | {"score.weight": (len(model.spec.labels), model.spec.emb_dim)}

    def head(self, w: Weights, config: Json) -> str:
        return "score"


def _shift_for(weight: Tensor, bias: Tensor) -> Tensor | None:
    """What the head turns into this bias, unless there is nothing that float32 can hold beside a hidden state."""
    change = torch.linalg.pinv(weight, rtol=1e-9) @ bias
    is_sound = torch.allclose(weight @ change, bias, atol=1e-7) and change.abs().max() <= LARGEST_CHANGE
    return change if is_sound else None
