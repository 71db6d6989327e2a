"""A PEFT LoRA adapter: its files, its base, and what its config means."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from convert.errors import ConvertError
from convert.files.jsonfile import Json
from convert.sources.locate import locate
from convert.sources.repo import Repo
from convert.sources.source import CONFIG
from convert.sources.strays import name_a_checkpoint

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
            remedy = name_a_checkpoint(self.repo) or "Name the folder that PEFT saved the adapter in."
            raise ConvertError(f"{self.repo} holds no {ADAPTER_CONFIG}. {remedy}")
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
            base = locate(name, revision and str(revision))
            is_quantised = base.json(CONFIG).get("quantization_config")
        except ConvertError as error:
            raise ConvertError(
                f"{self.repo} holds only an adapter, and its base is not found. {error}\n{advice}"
            ) from error
        if is_quantised:
            raise ConvertError(
                f"The base that this adapter names, {base}, is quantised.\n"
                f"Merge it into the model that was quantised: source=<the 16-bit model> adapter={self.repo}"
            )
        return base

    def targets(self, module: str, is_linear: bool) -> bool:
        """Does the config give this module LoRA factors? The head does not count as linear."""
        wanted, excluded = self.config.get("target_modules"), self.config.get("exclude_modules")
        with self._parsing("target_modules"):
            if _is_named(module, excluded) or self.replaces(f"{module}.weight"):
                return False
            if isinstance(wanted, str) and wanted.lower() == "all-linear":
                return is_linear
            if isinstance(wanted, str) or module in (wanted or ()):
                return _is_named(module, wanted)
            return _is_named(module, wanted) and self._transforms_layer_of(module)

    def _transforms_layer_of(self, module: str) -> bool:
        layers = self.config.get("layers_to_transform")
        if layers in (None, []):
            return True
        layer = re.search(r"\.(\d+)\.", module)
        return bool(layer and int(layer[1]) in (layers if isinstance(layers, list) else [layers]))

    def scale(self, module: str, found_rank: int) -> float:
        rank, alpha = self._for(module, "rank_pattern", "r"), self._for(module, "alpha_pattern", "lora_alpha")
        if rank != found_rank:
            raise ConvertError(
                f"The adapter's config gives {module} the rank {rank}, and its tensors have {found_rank}."
            )
        return alpha / (math.sqrt(rank) if self.config.get("use_rslora") else rank)

    def replaces(self, name: str) -> bool:
        """Is this tensor of a module that was trained whole, as a copy, so that nothing stays tied to it?"""
        return any(f".{module}." in f".{name}" for module in self.config.get("modules_to_save") or ())

    def _for(self, module: str, patterns: str, default: str) -> float:
        with self._parsing(f"{default} or {patterns}"):
            for pattern, value in dict(self.config.get(patterns) or {}).items():
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    return float(value)
            return float(self.config.get(default, 8))

    @contextmanager
    def _parsing(self, setting: str) -> Iterator[None]:
        try:
            yield
        except (re.error, TypeError, ValueError) as error:
            raise ConvertError(f"The adapter's {setting} is malformed: {error}") from error


def _is_named(module: str, names: str | list[str] | None) -> bool:
    """As in PEFT: a text is a pattern for the whole name, and a list holds its endings."""
    if isinstance(names, str):
        return bool(re.fullmatch(names, module))
    return any(f".{module}".endswith(f".{name}") for name in names or ())
