"""All that the headers tell: what was found, and what will be written into which files."""

from dataclasses import dataclass
from functools import cached_property

from convert.config.settings import Settings
from convert.families.architecture import EMBEDDING, HEAD
from convert.files.jsonfile import json_bytes
from convert.formats.registry import Format, format_named
from convert.stages.fit import Fitted
from convert.stages.recognise import Checkpoint
from convert.stages.transform import Transformed
from convert.tensors.encodings import FLOAT32, Encoded
from convert.tensors.lazy import Lazy
from convert.tensors.precision import Role

ROLES: dict[str, Role] = {EMBEDDING: "tokens", HEAD: "tokens", "pos_emb.weight": "positions"}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    source: Checkpoint
    way_in: Transformed
    fitted: Fitted
    way_out: Transformed

    @property
    def format(self) -> Format:
        return format_named(str(self.settings.format))

    @cached_property
    def tensors(self) -> dict[str, Encoded]:
        """Tensors that were one stay one."""
        in_source, in_book = self.way_in.origins(), self.way_out.origins()
        encoded: dict[Lazy, Encoded] = {}
        for name, tensor in self.way_out.tensors.items():
            native = in_book.get(name, name)
            encoding = self.fitted.precision.of(tensor.shape, ROLES.get(native, "layer"))
            encoding = FLOAT32 if native in self.fitted.model.unrounded else encoding
            encoded.setdefault(tensor, Encoded(tensor, encoding, in_source.get(native, native)))
        return {name: encoded[tensor] for name, tensor in self.way_out.tensors.items()}

    @cached_property
    def shards(self) -> dict[str, dict[str, Encoded]]:
        shards, filled, limit = [dict[str, Encoded]()], 0, self.settings.shard_bytes
        for name, tensor in self.tensors.items():
            if limit is not None and shards[-1] and filled + tensor.nbytes > limit:
                shards.append({})
                filled = 0
            shards[-1][name] = tensor
            filled += tensor.nbytes
        if len(shards) == 1:
            return {self._file_name: shards[0]}
        stem, suffix = self._file_name.split(".")
        return {f"{stem}-{number:05}-of-{len(shards):05}.{suffix}": shard for number, shard in enumerate(shards, 1)}

    @cached_property
    def payload(self) -> list[Encoded]:
        return [tensor for shard in self.shards.values() for tensor in self.format.payload(shard)]

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.payload)

    def notes(self) -> list[str]:
        wanted = self.fitted.encoding
        reasons = {
            "float16": f"their rows do not divide into blocks of {wanted.block}",
            "q8_0": "fewer bits there ruin a model",
        }
        wider = {kind: [name for name, t in self.tensors.items() if t.encoding.name == kind] for kind in reasons}
        return [
            f"{len(names)} of the tensors, such as {names[0]}, stay in {kind}: {reasons[kind]}"
            for kind, names in wider.items()
            if names and kind != wanted.name
        ]

    def index(self) -> dict[str, bytes]:
        weight_map = {name: file for file, shard in self.shards.items() for name in shard}
        index = {"metadata": {"total_size": self.size}, "weight_map": weight_map}
        return {f"{self._file_name}.index.json": json_bytes(index)} if len(self.shards) > 1 else {}

    @property
    def _file_name(self) -> str:
        return self.fitted.target.weights_file(str(self.settings.format))
