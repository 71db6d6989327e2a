"""Keeps the source's side of the KL between jobs, so that a sweep over dtypes runs the source only once."""

import hashlib
from functools import lru_cache

from torch import Tensor

from convert.verification.reference import Reference

MOST_BYTES = 32 * 2**20  # 2,000 tokens of a model that is 4,096 wide. Later tokens are run again for each job.


class Remembered:
    """What one source's head was given for each batch of tokens."""

    def __init__(self) -> None:
        self._head_inputs: dict[str, Tensor] = {}
        self._size = 0

    def head_inputs(self, source: Reference, ids: Tensor, positions: Tensor, scored: Tensor) -> Tensor:
        """Return `source.head_inputs`, from an earlier job if one ran the same tokens under the same config."""
        device = source.weights.device
        description = repr((source.spec, device, ids.tolist(), positions.tolist(), scored.tolist()))
        key = hashlib.sha256(description.encode()).hexdigest()
        if key in self._head_inputs:
            return self._head_inputs[key].to(device)
        computed = source.head_inputs(ids, positions, scored)
        if self._size + computed.nbytes <= MOST_BYTES:
            self._head_inputs[key] = computed.cpu()
            self._size += computed.nbytes
        return computed


@lru_cache(maxsize=1)
def remembered_for(weights_identity: bytes) -> Remembered:
    """Return what is remembered of these weights, and forget any others."""
    return Remembered()
