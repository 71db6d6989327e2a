"""Which encoding each tensor of an artifact gets."""

from dataclasses import dataclass
from typing import Literal

import torch

from convert.tensors.encodings import FLOAT32, FLOATS, Encoding
from convert.tensors.lazy import Shape

Role = Literal["tokens", "positions", "router", "layer"]  # The embedding and the head have a row for each token.


@dataclass(frozen=True)
class Precision:
    encoding: Encoding = FLOAT32
    spares_small_tensors: bool = False  # Norms, biases, routers and position embeddings stay in float32.

    def of(self, shape: Shape, role: Role = "layer") -> Encoding:
        if self.spares_small_tensors and (len(shape) == 1 or role in ("positions", "router")):
            return FLOAT32
        if shape[-1] % self.encoding.block:
            return FLOATS[torch.float16]
        # Logits are small differences between these rows: below 8 bits, GPT-2's perplexity is many times worse.
        return encoding_named("q8_0") if role == "tokens" and self.encoding.block > 1 else self.encoding


def encoding_named(name: str) -> Encoding:
    if found := next((encoding for encoding in FLOATS.values() if encoding.name == name), None):
        return found
    from convert.tensors.quantised import quantised  # Only GGUF pays for the import.

    return quantised(name)
