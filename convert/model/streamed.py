"""Gives a module its weights: its own copy of them or, to generate on the CPU, the file itself."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from convert.model.decoder import Decoder
from convert.model.kernels import linear
from convert.model.weights import Model
from convert.tensors.lazy import Lazy, Packed, common_dtype
from convert.tensors.workers import block_workers

FEW_TOKENS = 4
SHARE_BYTES = 4 * 2**20  # Of decoded values. A smaller one takes less time than handing it over.


def with_copies(module: Decoder, tensors: Mapping[str, Lazy], device: torch.device) -> Decoder:
    """Trainable, and safe to save over the file that it came from."""
    dtype, copies = common_dtype(tensors.values()), {}
    for tensor in set(tensors.values()):
        copies[tensor] = torch.empty(tensor.shape, dtype=dtype, device=device)
        for box in tensor.blocks():
            copies[tensor][box] = tensor.read(box)
    return module.adopt({name: copies[tensor] for name, tensor in tensors.items()})


@contextmanager
def for_inference(model: Model, device: torch.device) -> Iterator[Decoder]:
    """On the CPU its matrices cost no memory: each is a view of the file, or is decoded a block at a time."""
    module, tensors = Decoder(model.spec), model.tensors
    if device.type != "cpu":
        yield with_copies(module, tensors, device)
        return
    dtype = common_dtype(tensors.values())
    vectors = {name: tensor.whole().to(dtype) for name, tensor in tensors.items() if len(tensor.shape) == 1}
    are_views = all(tensor.is_view and tensor.dtype == dtype for tensor in tensors.values() if len(tensor.shape) > 1)
    with nullcontext() if are_views else block_workers() as pool:
        for name, layer in list(module.named_modules()):
            if isinstance(layer, nn.Linear):
                bias = vectors.pop(f"{name}.bias", None)
                module.set_submodule(name, MappedLinear(tensors[f"{name}.weight"], bias, pool))
            elif isinstance(layer, nn.Embedding):
                module.set_submodule(name, MappedEmbedding(tensors[f"{name}.weight"], dtype))
        yield module.adopt(vectors)


class MappedLinear(nn.Module):
    def __init__(self, weight: Lazy, bias: Tensor | None, pool: ThreadPoolExecutor | None) -> None:
        super().__init__()
        self.weight, self.bias, self.pool = weight, bias, pool
        self.whole = torch.empty(0) if pool else weight.whole()

    def forward(self, x: Tensor) -> Tensor:
        if not self.pool:
            y = linear(x, self.whole)
        elif isinstance(self.weight, Packed) and x.numel() <= FEW_TOKENS * x.shape[-1]:
            y = _packed_linear(x.flatten(0, -2), self.weight, self.pool).view(*x.shape[:-1], -1)
        else:
            parts = self.pool.map(lambda box: linear(x, self.weight.read(box).to(x.dtype)), self.weight.blocks())
            y = torch.cat(list(parts), dim=-1)
        return y if self.bias is None else y.add_(self.bias)


def _packed_linear(x: Tensor, weight: Packed, pool: ThreadPoolExecutor) -> Tensor:
    """A share for each core. This thread takes one, which saves the wait for another to wake."""
    count = min(pool._max_workers, 1 + weight.nbytes // SHARE_BYTES)
    own, *others = weight.rows.whole().chunk(count)
    started = [pool.submit(weight.encoding.times, x, rows) for rows in others]
    return torch.cat([weight.encoding.times(x, own), *(share.result() for share in started)], dim=1)


class MappedEmbedding(nn.Module):
    def __init__(self, weight: Lazy, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.dtype = weight, dtype

    def forward(self, ids: Tensor) -> Tensor:
        columns = slice(0, self.weight.shape[1])
        rows = [self.weight.read((slice(row, row + 1), columns)) for row in ids.flatten().tolist()]
        return torch.cat(rows).to(self.dtype).view(*ids.shape, -1)
