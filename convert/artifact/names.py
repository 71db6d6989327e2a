"""The names by which a manifest, a card and a shell command call a model. Imports no torch."""

import os
import re
from pathlib import Path

from convert.artifact.inputs import Inputs
from convert.sources.repo import LocalRepo, Repo

LONGEST_NAME = 80  # Ollama's limit.
STEP = re.compile(r"(checkpoint|step)[-_]\d+")  # The folders that trainers save in a run's.


def input_name(inputs: Inputs, repo: Repo) -> str:
    """Return an input's name. It includes its run's if a sweep's pattern matched it, or if it is only a step."""
    match_names = inputs.settings.match_names
    if repo is inputs.named_source:
        return match_names.get("source", _with_run(repo))
    if repo is inputs.named_adapter:
        return match_names.get("adapter", _with_run(repo))
    return repo.name


def _with_run(repo: Repo) -> str:
    """Return a-checkpoint-18 for runs/a/checkpoint-18, and any other repo's own name."""
    if not isinstance(repo, LocalRepo) or not STEP.fullmatch(repo.name):
        return repo.name
    run = repo.folder.parent
    is_home = run == Path(os.path.expanduser("~")).resolve()  # Its name is the user's, which is never published.
    if is_home or not run.name or repo.name != repo.folder.name:
        return repo.name
    return f"{run.name}-{repo.name}"


def portable_name(name: str) -> str:
    """Return a name that the Hub, Ollama and every shell accept as it is."""
    portable = re.sub(r"[^A-Za-z0-9_.]+|\.{2,}", "-", name)
    portable = re.sub("-+", "-", portable)
    return portable[-LONGEST_NAME:].strip("-._") or "model"
