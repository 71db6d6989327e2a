"""nanoGPT, whose checkpoints carry their config as model_args."""

from dataclasses import dataclass

from convert.files.disk import Json
from convert.layouts import fields
from convert.layouts.layout import Layout


@dataclass(frozen=True, kw_only=True)
class NanoGPTLayout(Layout):
    program = "nanoGPT"

    def may_own(self, saved: Json) -> bool:
        return "block_size" in saved and "model_type" not in saved

    def has_biases(self, config: Json) -> bool:
        return fields.flag(config, "bias")
