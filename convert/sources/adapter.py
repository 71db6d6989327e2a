"""A PEFT LoRA adapter: its files, its base, and what its config means."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.sources.locate import locate
from convert.sources.repo import Repo

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# Each is honoured, shows in the saved tensors, or mattered only in training. Any other that is set is refused.
UNDERSTOOD = (
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "fan_in_fan_out", "modules_to_save"),
    *("base_model_name_or_path", "revision", "target_modules", "exclude_modules", "layers_to_transform"),
    *("layers_pattern", "bias", "lora_dropout", "inference_mode", "auto_mapping", "peft_version", "eva_config"),
    *("megatron_core", "qalora_group_size", "runtime_config"),
)
CHOICES = {
    "peft_type": ("LORA",),
    "task_type": (None, "CAUSAL_LM", "SEQ_CLS"),
    "init_lora_weights": (None, True, False, "gaussian", "eva", "orthogonal"),  # The others also change the base.
}


@dataclass(frozen=True)
class Adapter:
    repo: Repo
    file: str | None = None  # Its weights, if the user named them.

    @classmethod
    def named(cls, repo: Repo) -> "Adapter":
        return cls(repo, None if repo.chosen == ADAPTER_CONFIG else repo.chosen)

    @classmethod
    def beside(cls, repo: Repo) -> "Adapter | None":
        return (
            cls(repo, repo.chosen if repo.chosen in ADAPTER_WEIGHTS else None) if ADAPTER_CONFIG in repo.sizes else None
        )

    @cached_property
    def config(self) -> Json:
        if ADAPTER_CONFIG not in self.repo.sizes:
            raise ConvertError(
                f"{self.repo} holds no {ADAPTER_CONFIG}. Name the folder that PEFT saved the adapter in."
            )
        config = self.repo.json(ADAPTER_CONFIG)
        for key, value in ({"peft_type": None} | config).items():
            if value not in CHOICES[key] if key in CHOICES else (value and key not in UNDERSTOOD):
                raise ConvertError(
                    f"The adapter in {self.repo} has {key}={str(value)[:80]}, and only plain LoRA is merged here.\n"
                    "Merge it with PEFT's merge_and_unload, save that model, and convert it."
                )
        return config

    @property
    def weights(self) -> str:
        found = [name for name in (self.file, *ADAPTER_WEIGHTS) if name and name in self.repo.sizes]
        if self.config and not found:
            raise ConvertError(f"{self.repo} has an {ADAPTER_CONFIG} and no {' or '.join(ADAPTER_WEIGHTS)}.")
        return found[0]

    def files(self) -> list[str]:
        return [ADAPTER_CONFIG, self.weights]

    def base(self) -> Repo:
        name, revision = self.config.get("base_model_name_or_path"), self.config.get("revision")
        advice = f"Name the base model with source=, and this folder with adapter={self.repo}."
        if not name or not isinstance(name, str):
            raise ConvertError(f"{self.repo} holds only an adapter, which does not name its base.\n{advice}")
        try:
            return locate(name, revision and str(revision))
        except ConvertError as error:
            raise ConvertError(
                f"{self.repo} holds only an adapter, and its base is not found. {error}\n{advice}"
            ) from error

    def scale(self, module: str, found_rank: int) -> float:
        rank, alpha = self._for(module, "rank_pattern", "r"), self._for(module, "alpha_pattern", "lora_alpha")
        if rank != found_rank:
            raise ConvertError(
                f"The adapter's config gives {module} the rank {rank}, and its tensors have {found_rank}."
            )
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def replaces(self, name: str) -> bool:
        """Is this tensor of a module that was trained whole, as a copy, so that nothing stays tied to it?"""
        return any(f"{module}." in name for module in self.config.get("modules_to_save") or ())

    def _for(self, module: str, patterns: str, default: str) -> float:
        try:
            by_pattern = dict(self.config.get(patterns) or {}).items()
            matching = (value for key, value in by_pattern if re.fullmatch(rf"(.*\.)?({key})", module))
            return float(next(matching, self.config.get(default, 8)))
        except (re.error, TypeError, ValueError) as error:
            raise ConvertError(f"The adapter's {default} or {patterns} is malformed: {error}") from error
