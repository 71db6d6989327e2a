"""Which encoding each tensor of an artifact gets."""

from dataclasses import dataclass

import torch

from convert.tensors.encodings import FLOAT32, FLOATS, Encoding
from convert.tensors.lazy import Shape


@dataclass(frozen=True)
class Precision:
    encoding: Encoding = FLOAT32
    spares_small_tensors: bool = False  # Norms, biases and position embeddings stay in float32.

    def of(self, shape: Shape, is_positions: bool = False) -> Encoding:
        if self.spares_small_tensors and (len(shape) == 1 or is_positions):
            return FLOAT32
        return FLOATS[torch.float16] if shape[-1] % self.encoding.block else self.encoding


def encoding_named(name: str) -> Encoding:
    if found := next((encoding for encoding in FLOATS.values() if encoding.name == name), None):
        return found
    from convert.tensors.quantised import quantised  # Only GGUF pays for the import.

    return quantised(name)
