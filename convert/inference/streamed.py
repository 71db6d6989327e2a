"""Gives a module its weights: its own copy of them or, to generate on the CPU, the file itself."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from convert.inference.decoder import Decoder
from convert.inference.kernels import linear
from convert.tensors.lazy import Lazy, common_dtype


def with_copies(module: Decoder, tensors: Mapping[str, Lazy], device: torch.device) -> Decoder:
    """Trainable, and safe to save over the file that it came from."""
    dtype, copies = common_dtype(tensors.values()), {}
    for tensor in set(tensors.values()):
        copies[tensor] = torch.empty(tensor.shape, dtype=dtype, device=device)
        for box in tensor.blocks():
            copies[tensor][box] = tensor.read(box)
    return module.adopt({name: copies[tensor] for name, tensor in tensors.items()})


def with_views(module: Decoder, tensors: Mapping[str, Lazy]) -> Decoder:
    """For inference only. Its matrices cost no memory."""
    dtype = common_dtype(tensors.values())
    vectors = {name: tensor.whole().to(dtype) for name, tensor in tensors.items() if len(tensor.shape) == 1}
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear):
            module.set_submodule(
                name, MappedLinear(tensors[f"{name}.weight"], vectors.pop(f"{name}.bias", None), dtype)
            )
        elif isinstance(layer, nn.Embedding):
            module.set_submodule(name, MappedEmbedding(tensors[f"{name}.weight"], dtype))
    return module.adopt(vectors)


class MappedLinear(nn.Module):
    def __init__(self, weight: Lazy, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias
        self.view = weight.whole() if weight.is_view and weight.dtype == dtype else None

    def forward(self, x: Tensor) -> Tensor:
        if self.view is not None:
            y = linear(x, self.view)
        else:
            y = torch.cat([linear(x, self.weight.read(box).to(x.dtype)) for box in self.weight.blocks()], dim=-1)
        return y if self.bias is None else y.add_(self.bias)


class MappedEmbedding(nn.Module):
    def __init__(self, weight: Lazy, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.dtype = weight, dtype

    def forward(self, ids: Tensor) -> Tensor:
        columns = slice(0, self.weight.shape[1])
        rows = [self.weight.read((slice(row, row + 1), columns)) for row in ids.flatten().tolist()]
        return torch.cat(rows).to(self.dtype).view(*ids.shape, -1)
