"""A model between two layouts: its architecture, and lazy tensors under the book's names."""

from dataclasses import dataclass, replace

from convert.model.architecture import EMBEDDING, HEAD, Architecture
from convert.model.decoder import Decoder
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Shape


def parameter_shapes(spec: Architecture) -> dict[str, Shape]:
    return {name: tuple(parameter.shape) for name, parameter in Decoder(spec).named_parameters()}


@dataclass(frozen=True)
class Model:
    spec: Architecture
    tensors: dict[str, Lazy]
    kept_in_float32: tuple[str, ...] = ()  # Computed from other tensors as they will be rounded.
    is_logit_shifted: bool = False  # By one constant for all classes.

    @property
    def is_tied(self) -> bool:
        return self.tensors[HEAD] is self.tensors[EMBEDDING]

    def zero_padded(self, spec: Architecture) -> "Model":
        """With zeros for all that another architecture adds, and without what it lacks."""
        if spec == self.spec:
            return self
        dtype = lazy.common_dtype(self.tensors.values())
        tensors = {
            name: lazy.padded(self.tensors[name], shape) if name in self.tensors else lazy.zeros(shape, dtype)
            for name, shape in parameter_shapes(spec).items()
        }
        return replace(self, spec=spec, tensors=tensors)
