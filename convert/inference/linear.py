"""F.linear, with faster routes for inference on x86 CPUs, where it is bound by reading the weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import has_torch_function

HAS_X86_KERNELS = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
STREAMS = 4


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    is_plain_inference = (
        torch.is_inference_mode_enabled()
        and not has_torch_function((x, weight))
        and not torch.is_autocast_enabled("cpu")
    )
    if not (HAS_X86_KERNELS and is_plain_inference and x.is_cpu and x.dtype == torch.float32):
        return F.linear(x, weight, bias)
    if x.numel() == x.shape[-1] and weight.is_contiguous() and len(weight) >= STREAMS:
        y = _one_row(x.reshape(1, -1), weight).view(*x.shape[:-1], -1)
    elif weight.is_contiguous() or weight.T.is_contiguous():
        # With few rows, oneDNN is several times faster than the BLAS behind F.linear.
        y = torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")
    else:
        y = F.linear(x, weight)
    return y if bias is None else y.add_(bias)


def _one_row(x: Tensor, weight: Tensor) -> Tensor:
    """Takes rows from far-apart parts of the matrix together, so that memory is read in a few long streams.

    Kernels usually take neighbouring rows, and then the CPU's prefetcher starts afresh every few kilobytes.
    """
    height, width = weight.shape
    length, left_over = divmod(height, STREAMS)
    groups = weight.as_strided((length, width, STREAMS), (width, 1, length * width))
    y = torch.bmm(x.expand(length, 1, width), groups).permute(1, 2, 0).reshape(1, -1)
    return torch.cat([y, F.linear(x, weight[-left_over:])], dim=1) if left_over else y


@contextmanager
def kernels_for(rows: int) -> Iterator[None]:
    """For one bfloat16 row, torch's own kernel is twice as fast as oneDNN's, and only a global switch selects it."""
    onednn: Any = torch.backends.mkldnn
    was_enabled = onednn.enabled
    try:
        onednn.enabled = was_enabled and rows > 1
        yield
    finally:
        onednn.enabled = was_enabled
