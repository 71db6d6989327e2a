"""The recipe, which is all that an artifact's files depend on, and whether an artifact is current. Imports no torch."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from convert.artifact.inputs import Inputs
from convert.artifact.manifest import Manifest, overruling_files, read_manifest
from convert.files.disk import Json
from convert.mapping.files import table_digest
from convert.sources.repo import LocalRepo, Repo
from convert.sources.source import processor_files
from convert.text.dataset.files import unread_file
from convert.text.files import tokenizer_files

RECIPE_VERSION = 7  # Raise it with any fix that changes what a recipe writes, so that old artifacts are rebuilt.


def recipe(inputs: Inputs, tables: Iterable[str], dtype: str) -> Json:
    """Return the settings, and the hashes of the tables and the inputs."""
    record = _settings(inputs, dtype)
    record["tables"] = {name: table_digest(name) for name in tables}
    record |= weights_identity(inputs)
    record["tokenizer"] = None
    if inputs.tokenizer:
        record["tokenizer"] = _tokenizer_identity(inputs.tokenizer, inputs)
    if inputs.is_base_model_out_of_reach:  # The artifact lacks its files, so the next run builds again.
        record["out_of_reach"] = True
    return record


def weights_identity(inputs: Inputs) -> Json:
    """Return the part of the recipe on which the source's weights depend."""
    adapter = None
    if inputs.adapter:
        adapter = inputs.adapter.repo.identity(inputs.adapter_files, inputs.digests)
    source = inputs.source.repo.identity(inputs.source_files, inputs.digests)
    return {"source": source, "adapter": adapter, "lora_scale": inputs.settings.lora_scale}


def current_manifest(inputs: Inputs, folder: Path) -> Manifest | None:
    """Return the folder's manifest, if building again would give these same files."""
    settings = inputs.settings
    if settings.force:
        return None
    manifest = read_manifest(folder)
    if not manifest or manifest.recipe.get("out_of_reach"):
        return None
    if settings.verify and not manifest.verification:
        return None
    dtype = str(manifest.source.get("dtype")) if settings.dtype == "source" else settings.dtype
    # The settings are compared first, since they need no large file to be hashed.
    if any(manifest.recipe.get(key) != value for key, value in _settings(inputs, dtype).items()):
        return None
    if overruling_files(folder, settings.target, manifest.files):
        return None
    inputs.digests.begin(folder, manifest.files)
    if manifest.recipe != recipe(inputs, manifest.recipe.get("tables") or (), dtype):
        return None
    if manifest.mismatches(folder, inputs.digests):
        return None
    return manifest


def _settings(inputs: Inputs, dtype: str) -> Json:
    settings = inputs.settings
    return {
        "version": RECIPE_VERSION,
        "target": settings.target,
        "format": settings.format,
        "dtype": dtype,
        "n_heads": settings.n_heads,
        "preset": _base_model_identity(inputs),
        "pad_to": settings.pad_to,
        "lora_scale": settings.lora_scale,
        "license": settings.license,
        "labels": settings.labels,
        "chat_template": _text_hash(inputs.chat_template),
        "system": _text_hash(settings.system),
        "approximate": settings.approximate,
        "max_shard_size": settings.shard_bytes,
        "calibration": _file_hash("calibration", settings.calibration, inputs),
        "eval_text": _file_hash("eval_text", settings.eval_text, inputs),
    }


def _base_model_identity(inputs: Inputs) -> Json | None:
    base_model = inputs.base_model
    if base_model is None:
        return None
    if isinstance(base_model, LocalRepo):
        names = [*tokenizer_files(base_model), *processor_files(base_model)]
        return base_model.identity(lambda: names, inputs.digests)
    config = inputs.settings.model.config if base_model is inputs.preset else {}
    return {"repo": base_model.address, "config": config}


def _tokenizer_identity(repo: Repo, inputs: Inputs) -> Json:
    return repo.identity(lambda: tokenizer_files(repo), inputs.digests)


def _text_hash(text: str | None) -> str | None:
    if text is None:
        return None
    return hashlib.sha256(text.encode()).hexdigest()


def _file_hash(setting: str, typed: str | None, inputs: Inputs) -> str | None:
    if not typed:
        return None
    path = unread_file(setting, typed).path
    return inputs.digests.of(path.parent, [path.name])[path.name]["sha256"]
