"""Bring the model within the target's limits, and choose its encoding."""

from dataclasses import dataclass, replace

from convert.config.settings import Settings
from convert.errors import ConvertError
from convert.families.architecture import HEAD, Model
from convert.families.layout import Tensors, WritableLayout
from convert.stages.recognise import Checkpoint
from convert.stages.remap import Leg
from convert.targets.registry import TARGETS
from convert.targets.target import Target
from convert.tensors.encodings import FLOATS, Encoding
from convert.tensors.lazy import common_dtype
from convert.tensors.precision import Precision, encoding_named


@dataclass(frozen=True)
class Fitted:
    target: Target
    layout: WritableLayout
    model: Model
    exact: Encoding  # The narrowest that loses nothing: what dtype=source means.

    @property
    def encoding(self) -> Encoding:
        return self.model.encoding

    @property
    def precision(self) -> Precision:
        return Precision(self.encoding, self.target.spares_small_tensors)

    @property
    def tensors(self) -> Tensors:
        omits_head = self.model.is_tied and not self.layout.repeats_tied_head
        return {name: tensor for name, tensor in self.model.tensors.items() if not (omits_head and name == HEAD)}

    def way_out(self) -> Leg:
        layout, model = self.layout, self.model
        return Leg(layout, layout.config(model), layout.shapes(model), backward=True, buffers=layout.buffers(model))


def fit(source: Checkpoint, model: Model, settings: Settings) -> Fitted:
    target = TARGETS[settings.target]
    layout, exact = target.layout(source.family, model.spec), FLOATS[common_dtype(model.tensors.values())]
    encoding = exact if settings.dtype == "source" else encoding_named(settings.dtype)
    fitted = layout.fit(replace(model, encoding=encoding))
    if fitted.approximations and not settings.approximate:
        changes = [
            "it is a language model whose head has a bias, which would be dropped"
            if key == "head_bias"
            else f"{source.family.hf_keys[key]} is {getattr(model.spec, key)}, not {value}"
            for key, value in fitted.approximations.items()
        ]
        raise ConvertError(
            f"target={settings.target} can only approximate this model: {'; '.join(changes)}.\n"
            "Pass approximate=true to convert it anyway and have the error measured"
            + ("." if "head_bias" in fitted.approximations else ", or use target=hf.")
        )
    return Fitted(target, layout, fitted, exact)
