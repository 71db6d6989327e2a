"""What a source stores: tensors mapped from the disk or, before the download, only their shapes. Imports torch."""

import re

from convert.errors import ConvertError, report
from convert.formats import safetensors
from convert.formats.reading import read_weights
from convert.formats.stored import Stored
from convert.sources.hub import HubRepo
from convert.sources.source import CONFIG, Source
from convert.tensors import lazy
from convert.tensors.lazy import Lazy

MAX_TENSORS = 100_000
WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")  # Added by DataParallel and torch.compile.


def read_stored(source: Source) -> Stored:
    """With no tensors for PyTorch files still on the Hub: they have no header to ask for."""
    config, absent = source.repo.json(CONFIG), source.repo.absent(source.weights)
    if any(not name.endswith(".safetensors") for name in absent):
        return Stored({}, config)
    files = [_read_shard(source, name, name in absent) for name in source.weights]
    shards = {name: file.tensors for name, file in zip(source.weights, files, strict=True)}
    if source.index:
        _check_index(source.entry, source.index, shards)
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    if len(tensors) > MAX_TENSORS:
        raise ConvertError(f"{source.repo} holds more tensors than the limit of {MAX_TENSORS:,}.")
    if source.twin and not _is_within(tensors, read_stored(source.twin).tensors):
        raise source.ambiguity()
    return Stored(tensors, files[0].config or config, files[0].left_out)


def unwrapped(tensors: dict[str, Lazy]) -> dict[str, Lazy]:
    """Without the prefixes of wrappers and trainers."""
    return lazy.renamed(tensors, lambda name: WRAPPERS.sub("", name).removeprefix("model."))


def _read_shard(source: Source, name: str, remote: bool) -> Stored:
    if remote and isinstance(source.repo, HubRepo):
        header = source.repo.header(name)
        return Stored({key: lazy.stored(safetensors.placeholder(key, *entry)) for key, entry in header.items()})
    return read_weights(source.repo.fetch(name))


def _check_index(entry: str, index: dict[str, str], shards: dict[str, dict[str, Lazy]]) -> None:
    faults = [f"{name} is not in {shard}" for name, shard in index.items() if name not in shards[shard]]
    for shard, tensors in shards.items():
        faults += [f"{name} is in {shard}, unlisted" for name in tensors if index.get(name) != shard]
    if faults:
        raise report(f"{entry} does not match its shards:", faults, "Download the whole checkpoint again.")


def _is_within(tensors: dict[str, Lazy], others: dict[str, Lazy]) -> bool:
    """The others may also hold a tied head, which safetensors leaves out."""
    return all(name in others and lazy.equal(tensor, others[name]) for name, tensor in tensors.items())
