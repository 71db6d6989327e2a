"""What llama.cpp's layouts have in common."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar

from convert.errors import ConvertError
from convert.families.architecture import Model, inexpressible
from convert.families.layout import Tensors, WritableLayout, matrix_shape
from convert.files.jsonfile import Json
from convert.inference.weights import Weights

PROGRAM = "llama.cpp"
MAX_LAYERS = 512
SIZES = {
    "LLM.CONTEXT_LENGTH": "context_length",
    "LLM.EMBEDDING_LENGTH": "emb_dim",
    "LLM.FEED_FORWARD_LENGTH": "hidden_dim",
    "LLM.BLOCK_COUNT": "n_layers",
    "Attention.HEAD_COUNT": "n_heads",
}


class GGUF(WritableLayout):
    name: ClassVar[str]  # llama.cpp's, for the architecture.
    sizes: ClassVar[Mapping[str, str]]  # From each metadata key's constant in gguf.Keys to the architecture's field.
    not_a_source = "is a GGUF file. Convert the checkpoint that it was made from."

    def matches(self, tensors: Tensors, saved: Json) -> bool:
        return saved.get("general.architecture") == self.name

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        known = {*self.keys().values(), f"{self.name}.vocab_size"}
        if unknown := [key for key in saved if key.startswith(f"{self.name}.") and key not in known]:
            raise ConvertError(f"The GGUF file has {unknown[0]}, which is not supported.")
        return saved | {f"{self.name}.vocab_size": matrix_shape(tensors, "token_embd.weight")[0]}

    def config(self, model: Model) -> Json:
        if model.spec.n_layers > MAX_LAYERS:
            raise inexpressible(f"more than {MAX_LAYERS} layers", PROGRAM)
        sizes = {key: getattr(model.spec, self.sizes[constant]) for constant, key in self.keys().items()}
        return {"general.architecture": self.name, f"{self.name}.vocab_size": model.spec.vocab_size, **sizes}

    def keys(self) -> dict[str, str]:
        from gguf import Keys  # Only GGUF pays for the import.

        return {constant: attrgetter(constant)(Keys).format(arch=self.name) for constant in self.sizes}

    def own(self, config: Json) -> dict[str, Any]:
        """The architecture's metadata, without its name in front."""
        prefix = f"{self.name}."
        return {key.removeprefix(prefix): value for key, value in config.items() if key.startswith(prefix)}

    def head(self, w: Weights) -> str:
        return "output" if "output.weight" in w.tensors else "token_embd"
