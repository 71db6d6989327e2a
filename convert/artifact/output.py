"""Which folder a job's artifact goes to, and whether it may go there. Imports no torch."""

import hashlib
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath

from convert.artifact.destination import Destination
from convert.artifact.inputs import Inputs
from convert.artifact.manifest import MANIFEST, listed_files, overruling_files
from convert.config.settings import DTYPES, MIXED
from convert.errors import ConvertError
from convert.files import paths
from convert.sources.repo import LocalRepo

LONGEST_NAME = 60
LONGEST_MATCHED_NAME = 160  # In bytes. With the rest of a folder's name and its workspace's, that is under 255.


@dataclass(frozen=True)
class Output:
    inputs: Inputs
    in_sweep: bool  # Then out= is the parent of every job's folder.

    def folder(self, dtype: str) -> Path:
        out = self.inputs.settings.out
        if out and not self.in_sweep:
            return out_folder(out)
        return out_folder(out) / default_name(self.inputs, dtype)

    def destination(self, dtype: str) -> Destination:
        """Return the folder to publish in. Refuses one that an input is read from."""
        path = self.folder(dtype)
        if paths.exists(path):
            inputs = self.inputs
            repos = [inputs.named_source, inputs.source.repo, inputs.named_tokenizer, inputs.named_adapter]
            if isinstance(inputs.base_model, LocalRepo):
                repos.append(inputs.base_model)
            if any(repo and repo.reads_from(path) for repo in repos):
                raise ConvertError(f"out={path} is where the source is. Choose another folder.")
        return Destination(path)

    def earlier_destinations(self) -> list[Destination]:
        """Return the folders in which an earlier run may have put this artifact."""
        dtypes = [self.inputs.settings.dtype]
        if dtypes == ["source"]:  # What that means is not known until the source is read.
            dtypes = [*DTYPES, *(name + MIXED for name in DTYPES if name != "float32")]
        by_path = {destination.path: destination for destination in map(self.destination, dtypes)}
        return [destination for destination in by_path.values() if destination.was_used()]

    def guard(self, destination: Destination, names: Collection[str]) -> None:
        """Refuse a folder in which files of these names would replace the user's, or be overruled by them."""
        settings = self.inputs.settings
        destination.guard([*names, MANIFEST], settings.force, self.inputs.digests)
        replaced = listed_files(destination.path)
        overruling = overruling_files(destination.path, settings.target, names)
        if theirs := [name for name in overruling if name not in replaced]:
            raise ConvertError(
                f"{destination.path} already holds {', '.join(theirs)}, which transformers would load over the "
                "artifact's own files.\nMove them, or choose another out=."
            )


def out_folder(out: str | None) -> Path:
    return Path(os.path.expanduser(out or "artifacts"))


def default_name(inputs: Inputs, dtype: str) -> str:
    """Return the folder's name. Settings that give different models never share one."""
    settings = inputs.settings
    parts = [_matched_name(inputs) if settings.match_names else _model_name(inputs)]
    other_settings = _settings_not_in_name(inputs)
    if any(other_settings):
        parts.append(hashlib.sha256(ascii(other_settings).encode()).hexdigest()[:8])
    parts.append(dtype)
    if settings.target != "native":
        parts.append(settings.target)
    if settings.format != settings.usual_format:
        parts.append(str(settings.format))
    if settings.approximate:
        parts.append("approximate")
    return "-".join(part for part in parts if part)


def _model_name(inputs: Inputs) -> str:
    if inputs.settings.source is None:
        return inputs.settings.model.name
    repo = inputs.named_source
    name = repo.name
    is_local_file = name == repo.chosen
    if is_local_file:
        name = PurePath(name).stem
    return _safe_name(name)[:LONGEST_NAME]


def _matched_name(inputs: Inputs) -> str:
    """Return a name that starts with what a sweep's patterns matched, such as a-checkpoint-100."""
    match_names = inputs.settings.match_names
    repos = {"source": inputs.named_source, "adapter": inputs.named_adapter}
    parts = []
    for key, name in match_names.items():
        repo = repos[key]
        is_file = repo is not None and repo.chosen is not None
        parts.append(PurePath(name).stem if is_file else name)
    if "source" not in match_names:
        parts.append(_model_name(inputs))
    name = _safe_name("-".join(parts))
    return name.encode()[:LONGEST_MATCHED_NAME].decode(errors="ignore")


def _safe_name(name: str) -> str:
    """Return the name with only the characters that every file system and shell accepts."""
    return re.sub(r"[^\w.-]+", "_", name.replace("/", "--")).lstrip(".")


def _settings_not_in_name(inputs: Inputs) -> tuple[object, ...]:
    """Return what the eight hex digits stand for. Later settings count only if set, so folders keep their names."""
    settings = inputs.settings
    values: tuple[object, ...] = (
        inputs.named_source.address if settings.source else None,
        settings.revision,
        inputs.named_tokenizer.address if inputs.named_tokenizer else None,
        settings.n_heads,
        settings.shard_bytes,
    )
    fine_tuning = (
        inputs.named_adapter.address if inputs.named_adapter else None,
        settings.lora_scale,
        settings.labels,
        settings.chat_template,
        settings.base_model_name,
    )
    if any(fine_tuning):
        values += fine_tuning
    if settings.pad_to is not None:
        values += (str(settings.pad_to),)
    if settings.system:
        values += (f"system={settings.system}",)
    if settings.calibration:
        values += (f"calibration={os.path.abspath(os.path.expanduser(settings.calibration))}",)
    if settings.preset_changes:
        values += (f"model={json.dumps(settings.preset_changes, sort_keys=True)}",)
    return values
