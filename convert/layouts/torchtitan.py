"""torchtitan's layout. Its checkpoints have no config, so they take one in transformers' spelling."""

import json
from dataclasses import dataclass
from typing import Any

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts import hf_rope
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.hyperparameters import Features

TOKEN_EMBEDDINGS = "tok_embeddings.weight"
EXPORT = "Export it with torchtitan's scripts/checkpoint_conversion/convert_to_hf.py, and convert that."


@dataclass(frozen=True, kw_only=True)
class TorchtitanLayout(HuggingFaceLayout):
    stock_settings: Json  # What all of torchtitan's flavors of this model train with, whichever weights they load.

    program = "torchtitan"

    @classmethod
    def like(cls, hf: HuggingFaceLayout, **changes: Any) -> "TorchtitanLayout":
        """Return a layout that reads its config as `hf` does."""
        settings: Json = {**vars(hf), "body": "", **changes}
        return cls(**settings)

    def may_own(self, saved: Json) -> bool:
        return False  # It is chosen by its embedding's name, and never for being the most alike.

    def name_for(self, name: str) -> str:
        """Return the name in torchtitan 0.2. Version 0.3 moved the query, key and value, and renamed the head."""
        if name == "lm_head.weight":
            return "output.weight"
        return name.replace(".attention.qkv_linear.", ".attention.")

    def has_stock_settings(self, config: Json, features: Features) -> bool:
        """Return whether the config describes what torchtitan trains, unless its user changes it."""
        without_rope = {key: value for key, value in config.items() if key not in hf_rope.KEYS}
        return self.read(without_rope | self.stock_settings, features) == self.read(config, features)

    def check_base_config(self, config: Json, features: Features) -> None:
        """Refuse a base model whose settings are not torchtitan's, as either could be what the run trained with.

        Llama 3.2 is such a model: its config scales RoPE by 32, and torchtitan's 1B and 3B flavors by 8.
        """
        if self.has_stock_settings(config, features):
            return
        compared = (*hf_rope.KEYS, *self.stock_settings)
        found = {key: value for key, value in config.items() if key in compared}
        if "rope_parameters" in found:
            del found["rope_theta"]  # The default, which rope_parameters overrules.
        raise ConvertError(
            f"The config of model= differs from {self}, and the checkpoint does not show which it was trained with.\n"
            f"  model=: {json.dumps(found)}\n"
            f"  torchtitan: {json.dumps(self.stock_settings)}\n"
            "If the run kept torchtitan's settings, copy the base model's config.json and tokenizer to a folder, put "
            "those settings into that config.json, and name the folder in model=.\n"
            "Otherwise put the run's own config.json beside the checkpoint."
        )
