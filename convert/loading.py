"""From an artifact to our native module, with no random initialisation."""

import torch

from convert.checkpoint import read_tensors
from convert.inference.decoder import Decoder
from convert.plan import exact_dtype, masks, to_native
from convert.sources.repo import Repo
from convert.sources.source import CONFIG, Source
from convert.stages.recognise import recognise


def load_model(repo: Repo, device: torch.device, mapped: bool) -> Decoder:
    """A mapped model costs no memory, but saving it over its own file would destroy both."""
    blueprint = recognise(repo.json(CONFIG), read_tensors(Source(repo)) or {}, n_heads=None, approximate=False)
    native, _ = to_native(blueprint)
    dtype = exact_dtype(native)
    # With masks exactly when the file has them, so that the state dict loads into the same class of the book.
    buffers = masks(blueprint, dtype) if any(name.endswith(".mask") for name in blueprint.tensors) else {}
    layout = torch.preserve_format if mapped else torch.contiguous_format
    values = {
        tensor: tensor.whole().to(device, dtype, copy=not mapped, memory_format=layout)
        for tensor in {*native.values(), *buffers.values()}
    }
    model = blueprint.family.model(blueprint.config)
    return model.adopt({k: values[v] for k, v in native.items()}, {k: values[v] for k, v in buffers.items()})
