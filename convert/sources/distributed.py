"""Read the model of a distributed checkpoint in place, from the chunks that its ranks saved."""

import math
import re
from collections.abc import Mapping
from functools import partial
from pathlib import PurePosixPath

import torch

from convert.errors import ConvertError
from convert.formats.dcp_metadata import Metadata, TensorEntry, read_metadata
from convert.formats.distcp import Part
from convert.formats.state_dict import TOP, choose_state_dict
from convert.formats.stored import Stored
from convert.sources.distributed_files import PART_SUFFIX
from convert.sources.repo import Repo
from convert.tensors import lazy
from convert.tensors.chunked import Chunk, chunked, is_grid
from convert.tensors.lazy import Lazy

OPTIMIZER = re.compile(r"(^|\.)optim(izers?)?(_\w+)?\.")
SAVE_AGAIN = "Wait until the trainer has saved the whole checkpoint, or copy it again from every node."


def read_distributed(repo: Repo, entry: str) -> Stored:
    """Return the model that a .metadata file lists. While its parts are still on the Hub, it has no values."""
    path = repo.fetch(entry)
    metadata = read_metadata(path)
    files = _part_files(repo, entry, metadata)
    state_dicts = _state_dicts(metadata)
    if not state_dicts:
        raise ConvertError(
            f"{path} lists no model's weights.\nIf it is the optimizer's checkpoint, name the model's in source=."
        )
    chosen, left_out = choose_state_dict(path, list(state_dicts))
    saved = {tensor.keys[-1]: tensor for tensor in state_dicts[chosen]}
    for tensor in saved.values():
        _check_size(entry, tensor)

    if repo.is_published and repo.absent(files.values()):
        tensors = {name: _placeholder(tensor) for name, tensor in saved.items()}
    else:
        parts = {name: Part(repo.fetch(file)) for name, file in files.items()}
        tensors = {name: _joined(entry, tensor, parts) for name, tensor in saved.items()}
    scalars = frozenset(tensors[name] for name, tensor in saved.items() if not tensor.shape)
    return Stored(tensors, left_out=left_out, scalars=scalars)


def _part_files(repo: Repo, entry: str, metadata: Metadata) -> dict[str, str]:
    """Return each part's name in the repo. Refuse one that is outside the folder, missing or short."""
    files = {}
    for name, expected in sorted(metadata.part_sizes.items()):
        if "/" in name or "\\" in name or not name.endswith(PART_SUFFIX):
            raise ConvertError(f"{entry} names {name!r}, and may name only {PART_SUFFIX} files in its own folder.")
        file = str(PurePosixPath(entry).with_name(name))
        if file not in repo.sizes:
            raise ConvertError(f"The part {file} is missing from {repo}.\n{SAVE_AGAIN}")
        if repo.sizes[file] < expected:
            raise ConvertError(
                f"The part {file} of {repo} is short: it has {repo.sizes[file]:,} of {expected:,} bytes.\n{SAVE_AGAIN}"
            )
        files[name] = file
    return files


def _state_dicts(metadata: Metadata) -> dict[str, list[TensorEntry]]:
    """Return the saved dicts that could be a model's, by their path of keys. An optimizer's state is never one."""
    dicts: dict[str, list[TensorEntry]] = {}
    for tensor in metadata.tensors:
        if not OPTIMIZER.search(".".join(tensor.keys)):
            place = "/".join(tensor.keys[:-1]) or TOP
            dicts.setdefault(place, []).append(tensor)
    return {place: tensors for place, tensors in dicts.items() if any(map(_is_weight_matrix, tensors))}


def _is_weight_matrix(tensor: TensorEntry) -> bool:
    """Return whether the tensor is a matrix with a dotted name, such as lm_head.weight."""
    return "." in tensor.keys[-1] and len(tensor.shape) > 1


def _check_size(entry: str, tensor: TensorEntry) -> None:
    """Refuse a shape that the tensor's chunks are too small to hold."""
    saved_bytes = sum(chunk.span.length for chunk in tensor.chunks)
    if math.prod(tensor.shape) * tensor.dtype.itemsize > saved_bytes:
        raise _incomplete(entry, tensor)


def _placeholder(tensor: TensorEntry) -> Lazy:
    return lazy.stored(torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))


def _joined(entry: str, tensor: TensorEntry, parts: Mapping[str, Part]) -> Lazy:
    """Return the whole tensor. Each chunk is opened and checked when it is first read."""
    chunks = []
    for chunk in tensor.chunks:
        values = partial(parts[chunk.span.part].values, tensor.keys[-1], tensor.dtype, chunk)
        chunks.append(Chunk(chunk.offsets, chunk.sizes, values))
    if not is_grid(tensor.shape, chunks):
        raise _incomplete(entry, tensor)
    if not tensor.shape:
        return lazy.stored(chunks[0].values())
    return chunked(tensor.shape, tensor.dtype, chunks)


def _incomplete(entry: str, tensor: TensorEntry) -> ConvertError:
    return ConvertError(
        f"The chunks that {entry} lists for {tensor.keys[-1]} are not a grid that fills its shape, "
        f"{list(tensor.shape)}.\nSave the checkpoint again, from every rank."
    )
