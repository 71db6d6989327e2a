"""Default folder names. Recipes that give different models never share one."""

import hashlib
import os
import re
from pathlib import Path, PurePath

from convert.config.settings import Settings
from convert.sources.local import LocalRepo
from convert.sources.repo import Repo


def out_folder(out: str | None) -> Path:
    return Path(os.path.expanduser(out or "artifacts"))


def default_name(settings: Settings, repo: Repo, tokenizer: Repo | None, adapter: Repo | None, dtype: str) -> str:
    if settings.source is None:
        name = settings.model.name
    else:
        name = PurePath(repo.name).stem if repo.chosen and isinstance(repo, LocalRepo) else repo.name
        name = re.sub(r"[^\w.-]+", "_", name.replace("/", "--")).lstrip(".")[:60]
    unspelled: tuple[object, ...] = (
        settings.source and repo.address,
        settings.revision,
        tokenizer and tokenizer.address,
        settings.n_heads,
        settings.shard_bytes,
    )
    later = (
        adapter and adapter.address,
        settings.lora_scale,
        settings.labels,
        settings.chat_template,
        settings.model.name if settings.lends_preset else None,
    )
    unspelled += later if any(later) else ()  # Folders that had none of these keep their names.
    parts = (
        name,
        any(unspelled) and hashlib.sha256(ascii(unspelled).encode()).hexdigest()[:8],
        dtype,
        settings.unusual_target,
        settings.format != settings.usual_format and settings.format,
        settings.approximate and "approximate",
    )
    return "-".join(part for part in parts if part)
