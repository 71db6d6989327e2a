"""How inference runs: in true float32, and on x86 CPUs through faster routes than F.linear takes by itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

HAS_X86_KERNELS = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
STREAMS = 4  # How many parts of a matrix `_one_row` reads side by side.
ROWS_STEP = 8  # The number of rows given to oneDNN is a multiple of this.


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """Return F.linear(x, weight), by the fastest kernel. It supports no gradients."""
    if not (HAS_X86_KERNELS and x.is_cpu and x.dtype == torch.float32):
        return F.linear(x, weight)
    rows = x.reshape(-1, x.shape[-1])
    is_dense = weight.is_contiguous() or weight.T.is_contiguous()
    if len(rows) == 1 and len(weight) >= STREAMS and weight.is_contiguous():
        y = _one_row(rows, weight)
    elif len(rows) > 1 and is_dense and HAS_AVX512:
        y = _through_onednn(rows, weight)
    else:
        y = F.linear(rows, weight)
    return y.view(*x.shape[:-1], -1)


def _through_onednn(rows: Tensor, weight: Tensor) -> Tensor:
    """Multiply with oneDNN. On AMD's CPUs it is twice as fast as torch's BLAS, but only on those with AVX-512."""
    count = len(rows)
    # oneDNN keeps a kernel for each shape that it meets, and every expert gets a different number of rows.
    padding = -count % ROWS_STEP
    if padding:
        rows = F.pad(rows, (0, 0, 0, padding))
    if weight.is_contiguous():
        y = F.linear(rows.to_mkldnn(), weight)
    else:  # F.linear would copy a transposed weight. A linear layer's backward pass multiplies by it as it lies.
        y = torch.ops.aten.mkldnn_linear_backward_input([len(rows), len(weight)], rows.to_mkldnn(), weight.T)
    return y.to_dense()[:count]


def _one_row(x: Tensor, weight: Tensor) -> Tensor:
    """Multiply a single row by the matrix."""
    # Taking rows from far-apart parts of the matrix together reads memory in a few long streams.
    # F.linear takes neighbouring rows, so the CPU's prefetcher has to start afresh every few kilobytes.
    height, width = weight.shape
    length, left_over = divmod(height, STREAMS)
    groups = weight.as_strided((length, width, STREAMS), (width, 1, length * width))
    products = torch.bmm(x.expand(length, 1, width), groups)
    y = products.permute(1, 2, 0).reshape(1, -1)
    if left_over:
        y = torch.cat([y, F.linear(x, weight[-left_over:])], dim=1)
    return y


@contextmanager
def kernels_for(rows: int) -> Iterator[None]:
    """Switch oneDNN off while a single row is multiplied."""
    # For one bfloat16 row, torch's own kernel is twice as fast as oneDNN's, and only a global switch selects it.
    onednn: Any = torch.backends.mkldnn
    was_enabled = onednn.enabled
    try:
        onednn.enabled = was_enabled and rows > 1
        yield
    finally:
        onednn.enabled = was_enabled


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Run in inference mode, without TF32 or autocast, whatever the caller has set."""
    with without_tf32(), torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch TF32 off in the whole process, and restore the caller's setting afterwards."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for backend in backends:
            precision = backend.fp32_precision
            if precision in ("none", "ieee"):
                continue
            # "none" inherits the parent's setting. A value that was inherited must be inherited again afterwards.
            backend.fp32_precision = "none"
            if backend.fp32_precision == precision:
                precision = "none"
            stack.callback(setattr, backend, "fp32_precision", precision)
            backend.fp32_precision = "ieee"
        yield
