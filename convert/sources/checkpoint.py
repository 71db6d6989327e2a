"""Read a source's tensors: mapped from the disk or, before the download, only their shapes. Imports torch."""

import re
from dataclasses import replace

import torch

from convert.errors import JOIN_RANKS, JOIN_ZERO, ConvertError, report
from convert.formats import safetensors
from convert.formats.registry import read_weights
from convert.formats.state_dict import AVERAGED
from convert.formats.stored import Stored
from convert.layouts.torchtitan import TOKEN_EMBEDDINGS
from convert.sources.distributed import read_distributed
from convert.sources.fp8 import decode_fp8
from convert.sources.hub import HubRepo
from convert.sources.quantised import quantised_error, refuse_quantised, without_quantisation_keys
from convert.sources.repo import Repo
from convert.sources.source import Source
from convert.sources.wrappers import language_model, tower_key
from convert.tensors import lazy
from convert.tensors.lazy import Lazy

MAX_TENSORS = 100_000
# Added by DataParallel, AveragedModel, torch.compile, FSDP, activation checkpointing and Fabric.
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module|_(forward|original)_module)\.")
# The embedding of a model that is an attribute of a trainer's module. The first group is that attribute.
HELD_MODEL = re.compile(r"([^.]+)\.(.*\.)?(tok_emb|transformer\.wte|model\.embed_tokens)\.")
METRIC = re.compile(r"(\w+_)?(loss(es|_fn|_fct|_func)?|criterion|metrics?|acc|accuracy|f1|perplexity|ppl)")
STACKED_EXPERTS = re.compile(r"(?P<mlp>.+)\.switch_mlp\.(?P<matrix>\w+\.weight)")
TIED_HEADS = ("lm_head.weight", "out_head.weight")


def read_stored(source: Source) -> Stored:
    """Return a source's model under its own tensor names. FP8 is decoded, and other quantised weights are refused."""
    try:
        stored = read_raw(source)
    except safetensors.UnknownDtype as error:
        raise quantised_error(source, Stored({}, source.config), str(error)) from error
    stored = decode_fp8(stored)
    refuse_quantised(source, stored)
    stored = unwrapped(stored)
    _refuse_metas_layout(source, stored)
    if source.pickle_copy and not _is_within(_all_tensors(stored), _all_tensors(read_stored(source.pickle_copy))):
        raise source.ambiguity()
    return stored


def read_raw(source: Source) -> Stored:
    """Return a source's tensors under their saved names, or only its config if they cannot be listed yet."""
    config = source.config
    if not source.has_headers:
        return Stored({}, config)
    files = _read_weights_files(source)
    tensors = {name: tensor for file in files for name, tensor in file.tensors.items()}
    if len(tensors) > MAX_TENSORS:
        raise ConvertError(f"{source.repo} holds more tensors than the limit of {MAX_TENSORS:,}.")
    _refuse_shards(source, tensors)
    copies = [f"{name} (Mistral's or Meta's own layout; {source.entry} was taken)" for name in source.consolidated]
    copies += [f"{name} (a distributed checkpoint; {source.entry} was taken)" for name in source.unused_distributed]
    scalars = frozenset(tensor for file in files for tensor in file.scalars)
    return Stored(tensors, files[0].config or config, [*files[0].left_out, *copies], scalars=scalars)


def _read_weights_files(source: Source) -> list[Stored]:
    """Return the content of each weights file. A distributed checkpoint counts as one file."""
    if source.is_distributed:
        return [read_distributed(source.repo, source.entry)]
    files = {name: read_file(source.repo, name) for name in source.weights}
    if source.index:
        _check_index(source.entry, source.index, {name: file.tensors for name, file in files.items()})
    return list(files.values())


def unwrapped(stored: Stored) -> Stored:
    """Return the model's own tensors under its own names, without what wrappers and trainers add."""
    tensors = lazy.renamed(stored.tensors, lambda name: WRAPPERS.sub("", name))
    stored = replace(stored, tensors=_unstack_experts(tensors))
    stored = language_model(stored)
    stored = without_quantisation_keys(stored)
    stored = _without_trainers_extras(stored)
    stored = _without_averaged_copies(stored)
    return replace(stored, tensors=_without_common_prefix(stored.tensors))


def _top_module(name: str) -> str:
    return name.partition(".")[0]


def _without_averaged_copies(stored: Stored) -> Stored:
    """Leave out the EMA or SWA copies of a model, unless the file holds nothing else."""
    modules = {_top_module(name) for name in stored.tensors if "." in name}
    copies = sorted(module for module in modules if AVERAGED.search(module))
    if len(copies) == len(modules):
        return stored
    tensors = {name: tensor for name, tensor in stored.tensors.items() if _top_module(name) not in copies}
    left_out = [f"{copy} (an averaged copy of the weights; the trained ones were taken)" for copy in copies]
    return replace(stored, tensors=tensors, left_out=[*stored.left_out, *left_out])


def _without_common_prefix(tensors: dict[str, Lazy]) -> dict[str, Lazy]:
    """Remove the names of the modules that hold the model, and transformers' `model.`."""
    # A model has several top modules, so a single one must be a wrapper.
    while len({_top_module(name) for name in tensors}) == 1 and all(name.count(".") > 1 for name in tensors):
        tensors = lazy.renamed(tensors, lambda name: name.partition(".")[2])
    return lazy.renamed(tensors, lambda name: name.removeprefix("model."))


def _unstack_experts(tensors: dict[str, Lazy]) -> dict[str, Lazy]:
    """Split the stacks in which mlx-lm saves a layer's experts into one matrix an expert. Reads no values."""
    unstacked: dict[str, Lazy] = {}
    for name, tensor in tensors.items():
        stack = STACKED_EXPERTS.fullmatch(name)
        if not stack or len(tensor.shape) != 3:
            unstacked[name] = tensor
            continue
        if len(unstacked) + tensor.shape[0] > MAX_TENSORS:
            raise ConvertError(f"The experts in {name} make more tensors than the limit of {MAX_TENSORS:,}.")
        for expert in range(tensor.shape[0]):
            expert_name = f"{stack['mlp']}.experts.{expert}.{stack['matrix']}"
            if expert_name in tensors:
                raise ConvertError(f"{name} holds {expert_name}, which is also saved by itself. Remove the stale one.")
            unstacked[expert_name] = lazy.item(tensor, expert)
    return unstacked


def _without_trainers_extras(stored: Stored) -> Stored:
    """Leave out the counters, losses and metrics that a trainer saves beside the model."""
    model_holders = {found[1] for name in stored.tensors if (found := HELD_MODEL.match(name))}
    tensors = {}
    left_out = list(stored.left_out)
    for name, tensor in stored.tensors.items():
        if kind := _kind_of_extra(name, tensor, model_holders):
            left_out.append(f"{name} ({kind})")
        else:
            tensors[name] = tensor
    return replace(stored, tensors=tensors, left_out=left_out)


def _kind_of_extra(name: str, tensor: Lazy, model_holders: set[str]) -> str | None:
    """Describe a tensor that a trainer added. Return None if it may belong to the model."""
    if tensor.shape == (1,) and tensor.dtype in (torch.int32, torch.int64):
        return "a counter"
    module = _top_module(name)
    is_matrix = len(tensor.shape) > 1 and tensor.dtype.is_floating_point
    if is_matrix or module in model_holders:
        return None
    if METRIC.fullmatch(module):
        return "a loss or a metric"
    if model_holders and not AVERAGED.search(module):
        return "beside the model"
    return None


def _refuse_metas_layout(source: Source, stored: Stored) -> None:
    """Refuse torchtitan's names outside a distributed checkpoint: Meta's and Mistral's own files have them too."""
    if TOKEN_EMBEDDINGS in stored.tensors and not source.is_distributed:
        raise ConvertError(
            f"{TOKEN_EMBEDDINGS} shows that this checkpoint has Meta's own layout, as consolidated.00.pth does.\n"
            "Convert the same model's Hugging Face files: for Llama 3, those beside its original/ folder. "
            "If torchtitan trained it, convert the step's own folder."
        )


def _refuse_shards(source: Source, tensors: dict[str, Lazy]) -> None:
    if any("flat_param" in name for name in tensors):
        raise ConvertError(f"{source.entry} is one rank's part of a sharded model, as FSDP saves it.\n{JOIN_RANKS}")
    if empty := next((name for name, tensor in tensors.items() if 0 in tensor.shape), None):
        raise ConvertError(
            f"{empty} in {source.entry} is empty, as ZeRO stage 3 leaves a model's weights.\n{JOIN_ZERO}"
        )


def read_file(repo: Repo, name: str) -> Stored:
    """Read one weights file. Of a safetensors file that is still on the Hub, only the header is fetched."""
    if isinstance(repo, HubRepo) and name.endswith(".safetensors") and repo.absent([name]):
        header = repo.header(name)
        return Stored.of({key: safetensors.placeholder(key, *entry) for key, entry in header.items()})
    return read_weights(repo.fetch(name))


def _check_index(entry: str, index: dict[str, str], shards: dict[str, dict[str, Lazy]]) -> None:
    # Some trainers list a tied head, and save it only as the embedding.
    absent = [name for name, shard in index.items() if name not in shards[shard] and name not in TIED_HEADS]
    faults = [f"{name} is not in {index[name]}" for name in absent]
    for shard, tensors in shards.items():
        faults += [f"{name} is in {shard}, unlisted" for name in tensors if index.get(name) != shard]
    if faults:
        raise report(f"{entry} does not match its shards:", faults, "Download the whole checkpoint again.")


def _all_tensors(stored: Stored) -> dict[str, Lazy]:
    """Return the language model's tensors and the towers'."""
    if not stored.wrapping:
        return stored.tensors
    return stored.tensors | lazy.renamed(stored.wrapping.towers, tower_key)


def _is_within(tensors: dict[str, Lazy], others: dict[str, Lazy]) -> bool:
    """Return whether `others` has an equal of each tensor. It may hold more: safetensors leaves out a tied head."""
    others = {name.removeprefix("transformer."): tensor for name, tensor in others.items()}
    for name, tensor in tensors.items():
        other = others.get(name.removeprefix("transformer."))
        if other is None or not lazy.equal(tensor, other):
            return False
    return True
