"""Activations, under the names that transformers gives them."""

from collections.abc import Callable
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

TANH_GELU = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu_accurate", "gelu_python_tanh")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(TANH_GELU, partial(F.gelu, approximate="tanh")),
    **dict.fromkeys(("gelu", "gelu_python"), F.gelu),
    **dict.fromkeys(("silu", "swish"), F.silu),
    "relu": F.relu,
}


def usual_name(name: str) -> str:
    return next(usual for usual, function in ACTIVATIONS.items() if function is ACTIVATIONS[name])


class Activation(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.function = ACTIVATIONS[name]

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)
