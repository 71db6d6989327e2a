"""How forward passes run on weights that stay in their file: a block at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convert.inference.linear import linear

BLOCK_VALUES = 2**20


class Streamed(TorchFunctionMode):
    """Inside, each weight is rounded to `rounded_to`, then used as float32 on `device`.

    So models and reference passes stay plain torch code, and no weight is ever copied whole.
    """

    def __init__(self, device: torch.device, rounded_to: torch.dtype) -> None:
        self.device, self.rounded_to = device, rounded_to

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.linear:
            return self._linear(*args, **kwargs)
        if func is F.embedding:
            return self._fetch(func(*args, **kwargs))
        if func is F.layer_norm or func is F.rms_norm:
            kwargs = {key: self._fetch(v) if isinstance(v, Tensor) else v for key, v in kwargs.items()}
        return func(*args, **kwargs)

    def _is_ready(self, weight: Tensor) -> bool:
        same_dtype = weight.dtype == torch.float32 == self.rounded_to
        return same_dtype and weight.device == self.device and _is_aligned(weight)

    def _fetch(self, weight: Tensor) -> Tensor:
        if self._is_ready(weight):
            return weight
        return (weight if _is_aligned(weight) else weight.clone()).to(self.device, self.rounded_to).float()

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self._is_ready(weight):
            y = linear(x, weight)
        else:
            blocks = weight.split(max(1, BLOCK_VALUES // weight.shape[1]))
            y = torch.cat([linear(x, self._fetch(block)) for block in blocks], dim=-1)
        return y if bias is None else y.add_(self._fetch(bias))


def _is_aligned(weight: Tensor) -> bool:
    """OpenAI's files are not, and some CPUs' matrix kernels then crash or give NaN."""
    return weight.data_ptr() % 16 == 0


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Inference in true float32, whatever the caller has set: no TF32, no autocast."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with (
            torch.inference_mode(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
