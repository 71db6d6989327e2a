"""What a source stores: tensors mapped from the disk or, before the download, only their shapes. Imports torch."""

import re
from dataclasses import dataclass

from torch import Tensor

from convert.errors import ConvertError, report
from convert.files.jsonfile import Json
from convert.formats import safetensors
from convert.formats.reading import read_weights
from convert.sources.hub import HubRepo
from convert.sources.source import CONFIG, Source
from convert.tensors import lazy
from convert.tensors.lazy import Lazy

MAX_TENSORS = 100_000
WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")  # Added by DataParallel and torch.compile.


@dataclass(frozen=True)
class Stored:
    tensors: dict[str, Lazy]  # Empty for PyTorch files still on the Hub: they have no header to ask for.
    config: Json


def read_stored(source: Source) -> Stored:
    config, absent = source.repo.json(CONFIG), source.repo.absent(source.weights)
    if any(not name.endswith(".safetensors") for name in absent):
        return Stored({}, config)
    shards = {name: _read_shard(source, name, name in absent) for name in source.weights}
    if source.index:
        _check_index(source.entry, source.index, shards)
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    if len(tensors) > MAX_TENSORS:
        raise ConvertError(f"{source.repo} holds more tensors than the limit of {MAX_TENSORS:,}.")
    if source.twin and not _is_within(tensors, read_stored(source.twin).tensors):
        raise source.ambiguity()
    return Stored(tensors, config)


def unwrapped(tensors: dict[str, Lazy]) -> dict[str, Lazy]:
    """Without the prefixes of wrappers and trainers."""
    return lazy.renamed(tensors, lambda name: WRAPPERS.sub("", name).removeprefix("model."))


def _read_shard(source: Source, name: str, remote: bool) -> dict[str, Lazy]:
    tensors: dict[str, Tensor]
    if remote and isinstance(source.repo, HubRepo):
        tensors = {key: safetensors.placeholder(key, *entry) for key, entry in source.repo.header(name).items()}
    else:
        tensors = read_weights(source.repo.fetch(name))
    return lazy.all_stored(tensors)


def _check_index(entry: str, index: dict[str, str], shards: dict[str, dict[str, Lazy]]) -> None:
    faults = [f"{name} is not in {shard}" for name, shard in index.items() if name not in shards[shard]]
    for shard, tensors in shards.items():
        faults += [f"{name} is in {shard}, unlisted" for name in tensors if index.get(name) != shard]
    if faults:
        raise report(f"{entry} does not match its shards:", faults, "Download the whole checkpoint again.")


def _is_within(tensors: dict[str, Lazy], others: dict[str, Lazy]) -> bool:
    """The others may also hold a tied head, which safetensors leaves out."""
    return all(name in others and lazy.equal(tensor, others[name]) for name, tensor in tensors.items())
