"""The one stage that moves weights: a bounded block at a time, into files whose layout is already known."""

from collections.abc import Callable
from pathlib import Path

from convert.config.settings import Settings
from convert.files.digests import Digest
from convert.files.jsonfile import json_bytes
from convert.formats import pth, safetensors, stream
from convert.tensors.lazy import Lazy

FORMATS = {"pth": pth, "safetensors": safetensors}


class Output:
    """The weights files of an artifact, laid out but not yet written."""

    def __init__(self, tensors: dict[str, Lazy], settings: Settings) -> None:
        self._format = FORMATS[str(settings.format)]
        is_bin = settings.target == "hf" and settings.format == "pth"
        stem, suffix = ("pytorch_model", "bin") if is_bin else ("model", settings.format)
        shards = _shards(tensors, settings.shard_bytes)
        self.shards = {
            f"{stem}-{number:05}-of-{len(shards):05}.{suffix}" if len(shards) > 1 else f"{stem}.{suffix}": shard
            for number, shard in enumerate(shards, 1)
        }
        self.payload = [tensor for shard in shards for tensor in self._format.payload(shard)]
        self.size = sum(tensor.nbytes for tensor in self.payload)
        weight_map = {name: file for file, shard in self.shards.items() for name in shard}
        index = {"metadata": {"total_size": self.size}, "weight_map": weight_map}
        self.index = {f"{stem}.{suffix}.index.json": json_bytes(index)} if len(shards) > 1 else {}

    def emit(self, folder: Path, advance: Callable[[int], None]) -> dict[str, Digest]:
        digests = {}
        with stream.prepared(self.payload, advance) as blocks:
            for name, tensors in self.shards.items():
                with stream.create(folder / name) as sink:
                    self._format.write(sink, tensors, blocks)
                    digests[name] = sink.finish()
        return digests


def _shards(tensors: dict[str, Lazy], limit: int | None) -> list[dict[str, Lazy]]:
    shards: list[dict[str, Lazy]] = [{}]
    filled = 0
    for name, tensor in tensors.items():
        if limit is not None and shards[-1] and filled + tensor.nbytes > limit:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor
        filled += tensor.nbytes
    return shards
