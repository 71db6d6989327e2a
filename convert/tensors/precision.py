"""Which encoding each tensor of an artifact gets."""

from dataclasses import dataclass
from typing import Literal

from convert.tensors.encodings import FLOAT32, FLOATS, Encoding
from convert.tensors.lazy import Shape
from convert.tensors.quantised.encodings import QUANTISED

Role = Literal["positions", "router", "other"]
ENCODINGS = {encoding.name: encoding for encoding in (*FLOATS.values(), *QUANTISED.values())}


@dataclass(frozen=True)
class Precision:
    """In floats. What a GGUF file quantises, it quantises from float32."""

    encoding: Encoding = FLOAT32
    spares_small_tensors: bool = False  # Norms, biases, routers and position embeddings stay in float32.

    def is_spared(self, shape: Shape, role: Role) -> bool:
        return self.spares_small_tensors and (len(shape) == 1 or role != "other")

    def of(self, shape: Shape, role: Role = "other") -> Encoding:
        return FLOAT32 if self.is_spared(shape, role) else self.encoding
