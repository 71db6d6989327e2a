"""Files of the user's that transformers would load in place of an artifact's own, or on top of them."""

from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from convert.sources.adapter import ADAPTER_CONFIG
from convert.sources.local import LocalRepo
from convert.sources.source import PICKLES, SAFETENSORS
from convert.text.files import Files

WEIGHTS_BY_PRECEDENCE = (*SAFETENSORS, *PICKLES)


def overruling_files(folder: Path, target: object, ours: Collection[str]) -> list[str]:
    """The other targets' programs are given one file by name."""
    if target != "hf" or not folder.is_dir():
        return []
    repo = LocalRepo(folder)
    preferred = takewhile(lambda name: name not in ours, WEIGHTS_BY_PRECEDENCE)
    read = [*preferred, ADAPTER_CONFIG, *Files.of(repo).names]
    return [name for name in read if name in repo.sizes and name not in ours]
