"""Gives a module its weights: its own copy of them or, to generate on the CPU, the file itself."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from convert.model.aside import Cores
from convert.model.decoder import Decoder
from convert.model.kernels import linear
from convert.model.weights import Model
from convert.tensors.lazy import Lazy, Packed, common_dtype
from convert.tensors.quantised.encodings import RUN, times_16_bit
from convert.tensors.workers import MAX_WORKERS, block_workers

FEW_TOKENS = 8
SHARE_VALUES = 2**20  # A smaller share takes less time than handing it over.
KERNEL_BYTES = 2**19  # A model without such a matrix would not win back the import of numba.


def with_copies(module: Decoder, tensors: Mapping[str, Lazy], device: torch.device) -> Decoder:
    """Trainable, and safe to save over the file that it came from."""
    dtype, copies = common_dtype(tensors.values()), {}
    for tensor in set(tensors.values()):
        copies[tensor] = torch.empty(tensor.shape, dtype=dtype, device=device)
        for box in tensor.blocks():
            copies[tensor][box] = tensor.read(box)
    return module.adopt({name: copies[tensor] for name, tensor in tensors.items()})


@contextmanager
def for_inference(model: Model, device: torch.device, cores: Cores) -> Iterator[Decoder]:
    """On the CPU its matrices cost no memory: each is a view of the file, or is decoded a block at a time."""
    module, tensors = Decoder(model.spec), model.tensors
    if device.type != "cpu":
        yield with_copies(module, tensors, device)
        return
    dtype = common_dtype(tensors.values())
    vectors = {name: tensor.whole().to(dtype) for name, tensor in tensors.items() if len(tensor.shape) == 1}
    are_views = all(tensor.is_view and tensor.dtype == dtype for tensor in tensors.values() if len(tensor.shape) > 1)

    def before_each_pass(*_: object) -> None:
        if (count := cores()) != torch.get_num_threads() and are_views:
            torch.set_num_threads(count)

    module.register_forward_pre_hook(before_each_pass)
    with nullcontext() if are_views else block_workers() as pool:
        for name, layer in list(module.named_modules()):
            if isinstance(layer, nn.Linear):
                bias = vectors.pop(f"{name}.bias", None)
                module.set_submodule(name, MappedLinear(tensors[f"{name}.weight"], bias, pool, cores))
            elif isinstance(layer, nn.Embedding):
                module.set_submodule(name, MappedEmbedding(tensors[f"{name}.weight"], dtype))
        yield module.adopt(vectors)


class MappedLinear(nn.Module):
    def __init__(self, weight: Lazy, bias: Tensor | None, pool: ThreadPoolExecutor | None, cores: Cores) -> None:
        super().__init__()
        self.weight, self.bias, self.pool, self.cores = weight, bias, pool, cores
        self.whole = torch.empty(0) if pool else weight.whole()
        self.suits_16_bit_kernel = _suits_16_bit_kernel(weight)

    def forward(self, x: Tensor) -> Tensor:
        weight, is_few = self.weight, x.numel() <= FEW_TOKENS * x.shape[-1]
        self.cores()  # A long prompt's pass, too, stops soon after an interrupt.
        if not self.pool:
            y = linear(x, self.whole)
        elif is_few and isinstance(weight, Packed):
            y = self._in_shares(weight.encoding.times, x, weight.rows.whole(), self.pool)
        elif is_few and x.dtype == torch.float32 and self.suits_16_bit_kernel:
            y = self._in_shares(times_16_bit, x, weight.whole(), self.pool)
        else:
            parts = self.pool.map(lambda box: linear(x, weight.read(box).to(x.dtype)), weight.blocks())
            y = torch.cat(list(parts), dim=-1)
        return y if self.bias is None else y.add_(self.bias)

    def _in_shares(self, times: Callable[..., Tensor], x: Tensor, rows: Tensor, pool: ThreadPoolExecutor) -> Tensor:
        """A share for each core. This thread takes one, which saves the wait for another to wake."""
        own, *others = rows.chunk(min(self.cores(), MAX_WORKERS, 1 + math.prod(self.weight.shape) // SHARE_VALUES))
        vectors = x.flatten(0, -2)
        started = [pool.submit(times, vectors, share) for share in others]
        y = torch.cat([times(vectors, own), *(share.result() for share in started)], dim=1)
        return y.view(*x.shape[:-1], -1)


def _suits_16_bit_kernel(weight: Lazy) -> bool:
    is_dense = weight.is_view and weight.whole().is_contiguous()
    return is_dense and weight.dtype.itemsize == 2 and weight.shape[1] % RUN == 0 and weight.nbytes >= KERNEL_BYTES


class MappedEmbedding(nn.Module):
    def __init__(self, weight: Lazy, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.dtype = weight, dtype

    def forward(self, ids: Tensor) -> Tensor:
        columns = slice(0, self.weight.shape[1])
        rows = [self.weight.read((slice(row, row + 1), columns)) for row in ids.flatten().tolist()]
        return torch.cat(rows).to(self.dtype).view(*ids.shape, -1)
