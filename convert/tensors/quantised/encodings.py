"""The quantised encodings: the size of each one's blocks, and the bound on its error."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from convert.tensors.encodings import Encoding, dtype_name, is_finite
from convert.tensors.lazy import Lazy, Shape

RUN = 32  # How many values the kernels take at a time.
SMALLEST_ERROR = 2**-17  # A float16 scale is a multiple of 2**-24, and a value is up to 127 times its scale.


@dataclass(frozen=True, kw_only=True)
class Quantised(Encoding):
    """One of GGUF's block quantisations."""

    dtype: torch.dtype = torch.float32
    block_bytes: int
    bound: float  # The largest error, as a share of the largest magnitude in its block.
    units: tuple[int, int] = (0, 2)  # The byte offsets at which a block's float16 scales start and stop.
    prefix: str = ""  # Its function in `packing` is named prefix + name.
    gains: Lazy | None = field(default=None, compare=False)  # The weights of the norm before this matrix.

    def size(self, shape: Shape) -> int:
        return math.prod(shape) // self.block * self.block_bytes

    def encode(self, block: Tensor) -> Tensor:
        from convert.tensors.quantised import packing

        encoded = packing.encode(self.grid, self._in_blocks(block), self._importance)
        return torch.from_numpy(encoded).view(*block.shape[:-1], -1)

    def grid(self, blocks: Any, importance: Any) -> Any:
        """Return the `packing.Grid` that fits these blocks best."""
        from convert.tensors.quantised import packing

        return getattr(packing, self.prefix + self.name)(blocks, importance)

    def decode(self, encoded: Tensor) -> Tensor:
        width = encoded.shape[-1] // self.block_bytes * self.block
        values = torch.empty(*encoded.shape[:-1], width, dtype=self.dtype)
        self._kernels.decode(encoded.contiguous().numpy().ravel(), values.numpy().ravel())
        return values

    def is_finite(self, block: Tensor, encoded: Tensor) -> bool:
        units = encoded.view(-1, self.block_bytes)[:, slice(*self.units)]
        return is_finite(block) and is_finite(units.view(torch.float16))

    def is_near(self, block: Tensor, decoded: Tensor) -> bool:
        from convert.tensors.quantised.unpacking import is_within

        return is_within(self._in_blocks(block), self._in_blocks(decoded), self.bound, SMALLEST_ERROR)

    def _in_blocks(self, block: Tensor) -> Any:
        from convert.tensors.quantised.search import LANES, transposed

        block = block.float()
        if block.ndim == 2 and block.stride(0) == 1 and min(block.shape) >= LANES:  # Such as GPT-2's matrices.
            return transposed(block.T.numpy()).reshape(-1, self.block)
        return block.contiguous().numpy().reshape(-1, self.block)

    @cached_property
    def _importance(self) -> Any:
        """How much an error counts in each column: as much as its input. That cuts gpt2-small's KL several times."""
        if self.gains is None:
            return np.ones(self.block, np.float32)
        gains = np.abs(self.gains.whole().float().numpy())
        with np.errstate(all="ignore"):
            relative = np.nan_to_num(gains / np.median(gains), nan=1)
        return np.square(relative.clip(1, 100))  # A small gain often tames a huge input, so it counts as a usual one.

    def times(self, x: Tensor, rows: Tensor) -> Tensor:
        """Return F.linear(x, weight), straight from the weight's quantised rows."""
        return _times(self._kernels, x, rows)

    def compile(self) -> None:
        """Compile, or load from their cache, the kernels that writing, verifying and sampling will call."""
        block = torch.zeros(self.block, RUN).T  # Transposed, so that the kernel that transposes is compiled too.
        encoded = replace(self, gains=None).encode(block)
        self.is_near(block, self.decode(encoded))
        self.times(block, encoded)

    @cached_property
    def _kernels(self) -> Any:
        from convert.tensors.quantised.unpacking import kernels

        return kernels(self.name, self.block, self.block_bytes)


def times_16_bit(x: Tensor, rows: Tensor) -> Tensor:
    """Return F.linear(x, rows) in float32, for 16-bit rows whose length is a multiple of RUN."""
    from convert.tensors.quantised.unpacking import kernels

    return _times(kernels(dtype_name(rows.dtype), RUN, RUN), x, rows.view(torch.uint16))


def _times(kernels: Any, x: Tensor, rows: Tensor) -> Tensor:
    """Multiply a few vectors by encoded rows, which is faster than decoding the rows first."""
    y = np.empty((len(x), len(rows)), np.float32)
    kernels.times(rows.contiguous().numpy(), x.contiguous().numpy(), y)
    return torch.from_numpy(y)


# Plain rounding misses by half a step, or by a whole one at the end that has a level less. The search may cut
# off a step and a half, and a K-quant's own rounding of the scales up to one more.
QUANTISED = {
    encoding.name: encoding
    for encoding in (
        Quantised(name="q8_0", block=32, block_bytes=34, bound=0.0045),
        Quantised(name="q5_0", block=32, block_bytes=22, bound=0.064),
        Quantised(name="q4_0", block=32, block_bytes=18, bound=0.126),
        Quantised(name="q5_1", block=32, block_bytes=24, bound=0.1, units=(0, 4)),
        Quantised(name="q6_k", block=256, block_bytes=210, bound=0.085, units=(208, 210)),
        Quantised(name="q5_k", block=256, block_bytes=176, bound=0.165, units=(0, 4)),
        Quantised(name="q4_k", block=256, block_bytes=144, bound=0.265, units=(0, 4)),
        Quantised(name="q3_k", block=256, block_bytes=110, bound=0.6, units=(108, 110)),
    )
}
SEARCHED_Q5_0 = replace(QUANTISED["q5_0"], bound=0.16, prefix="searched_")
SEARCHED_Q4_0 = replace(QUANTISED["q4_0"], bound=0.3, prefix="searched_")
