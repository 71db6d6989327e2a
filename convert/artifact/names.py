"""The names by which a manifest, a card and a shell command call a model. Imports no torch."""

import re

from convert.artifact.inputs import Inputs
from convert.sources.repo import Repo

LONGEST_NAME = 80  # Ollama's limit.


def input_name(inputs: Inputs, repo: Repo) -> str:
    """Return an input's name, which includes its run's if a sweep's pattern matched it."""
    match_names = inputs.settings.match_names
    if repo is inputs.named_source:
        return match_names.get("source", repo.name)
    if repo is inputs.named_adapter:
        return match_names.get("adapter", repo.name)
    return repo.name


def portable_name(name: str) -> str:
    """Return a name that the Hub, Ollama and every shell accept as it is."""
    portable = re.sub(r"[^A-Za-z0-9_.]+|\.{2,}", "-", name)
    portable = re.sub("-+", "-", portable)
    return portable[-LONGEST_NAME:].strip("-._") or "model"
