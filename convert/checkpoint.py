"""A source's tensors: mapped from the disk or, before the download, only their shapes."""

import re

from torch import Tensor

from convert.errors import ConvertError, report
from convert.formats import safetensors
from convert.formats.reading import read_weights
from convert.sources.hub import HubRepo
from convert.sources.source import Source

MAX_TENSORS = 100_000
WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")  # Added by DataParallel and torch.compile.


def read_tensors(source: Source) -> dict[str, Tensor] | None:
    """None for PyTorch files still on the Hub: they have no header to ask for."""
    absent = source.repo.absent(source.weights)
    if any(not name.endswith(".safetensors") for name in absent):
        return None
    shards = {name: _read_shard(source, name, name in absent) for name in source.weights}
    if source.index:
        _check_index(source.entry, source.index, shards)
    tensors = {name: tensor for shard in shards.values() for name, tensor in shard.items()}
    if len(tensors) > MAX_TENSORS:
        raise ConvertError(f"{source.repo} holds more tensors than the limit of {MAX_TENSORS:,}.")
    if source.twin and not _same_weights(tensors, read_tensors(source.twin) or {}):
        raise source.ambiguity()
    return tensors


def _same_weights(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    """The second may also hold what safetensors leaves out: a tied head, and buffers."""
    first, second = bare_names(first, "transformer."), bare_names(second, "transformer.")
    return all(name in second and tensor.equal(second[name]) for name, tensor in first.items())


def bare_names(tensors: dict[str, Tensor], body: str) -> dict[str, Tensor]:
    """Without the prefixes of wrappers and trainers, and without the one that Hugging Face gives a model's body."""
    originals: dict[str, str] = {}
    for name in tensors:
        bare = WRAPPERS.sub("", name).removeprefix("model.").removeprefix(body)
        if originals.setdefault(bare, name) != name:
            raise ConvertError(f"{originals[bare]} and {name} both stand for {bare}. Remove the stale one.")
    return {bare: tensors[name] for bare, name in originals.items()}


def _read_shard(source: Source, name: str, remote: bool) -> dict[str, Tensor]:
    if remote and isinstance(source.repo, HubRepo):
        return {key: safetensors.placeholder(key, *entry) for key, entry in source.repo.header(name).items()}
    return read_weights(source.repo.fetch(name))


def _check_index(entry: str, index: dict[str, str], shards: dict[str, dict[str, Tensor]]) -> None:
    faults = [f"{name} is not in {shard}" for name, shard in index.items() if name not in shards[shard]]
    for shard, tensors in shards.items():
        faults += [f"{name} is in {shard}, unlisted" for name in tensors if index.get(name) != shard]
    if faults:
        raise report(f"{entry} does not match its shards:", faults, "Download the whole checkpoint again.")
