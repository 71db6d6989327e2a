"""How inference runs: in true float32, and on x86 CPUs through faster routes than F.linear takes by itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_X86_KERNELS = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
STREAMS = 4
ROWS_STEP = 8


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """For inference only."""
    if not (HAS_X86_KERNELS and x.is_cpu and x.dtype == torch.float32):
        return F.linear(x, weight)
    if x.numel() == x.shape[-1] and weight.is_contiguous() and len(weight) >= STREAMS:
        return _one_row(x.reshape(1, -1), weight).view(*x.shape[:-1], -1)
    return _through_onednn(x, weight) if weight.is_contiguous() else F.linear(x, weight)


def _through_onednn(x: Tensor, weight: Tensor) -> Tensor:
    """With few rows, it is twice as fast as the BLAS behind dense tensors."""
    rows = x.reshape(-1, x.shape[-1])
    # It keeps a kernel for each shape that it meets, and every expert gets another number of rows.
    padded = F.pad(rows, (0, 0, 0, missing)) if (missing := -len(rows) % ROWS_STEP) else rows
    return F.linear(padded.to_mkldnn(), weight).to_dense()[: len(rows)].view(*x.shape[:-1], -1)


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


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """For inference, whatever the caller has set: no TF32, no autocast."""
    with without_tf32(), torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """In the whole process."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for backend in backends:
            if (chosen := backend.fp32_precision) not in ("none", "ieee"):
                # Reading gives an inherited value too, which must go on following its parent afterwards.
                backend.fp32_precision = "none"
                stack.callback(
                    setattr, backend, "fp32_precision", "none" if backend.fp32_precision == chosen else chosen
                )
                backend.fp32_precision = "ieee"
        yield
