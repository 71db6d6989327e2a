"""LoRA's updates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from convert.tensors.lazy import Box, Lazy


@dataclass(frozen=True)
class LowRank:
    """scale * up @ down is added to a matrix of outputs by inputs, or to an embedding of tokens by width."""

    up: Lazy
    down: Lazy
    scale: float


def merged(weight: Lazy, update: LowRank, transposed: bool) -> Lazy:
    """In float32. The small product is summed in float64, so that its bits do not depend on the block or the CPU."""

    def read(box: Box) -> Tensor:
        rows, columns = box[::-1] if transposed else box
        up, down = update.up.whole()[rows].double() * update.scale, update.down.whole()[:, columns].double()
        block = weight.read(box)
        product = down.T @ up.T if transposed else up @ down
        return product.to(block.device, torch.float32).add_(block)

    return Lazy(weight.shape, torch.float32, read)
