"""Which of a repo's files make up its checkpoint."""

from functools import cached_property
from pathlib import PurePath

from convert.errors import ConvertError
from convert.sources.repo import Repo

CONFIG, GENERATION_CONFIG, CARD = "config.json", "generation_config.json", "README.md"
TOKENIZER_FILES = (
    "tokenizer.json",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
)
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".ckpt")
PREFERRED = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "model.pth",
)
MAX_SHARDS = 10_000


def tokenizer_files(repo: Repo) -> list[str]:
    return [name for name in TOKENIZER_FILES if name in repo.sizes]


def has_vocabulary(repo: Repo) -> bool:
    return "tokenizer.json" in repo.sizes or {"vocab.json", "merges.txt"} <= repo.sizes.keys()


class Source:
    def __init__(self, repo: Repo) -> None:
        self.repo = repo

    @cached_property
    def entry(self) -> str:
        """The weights file, or the index of several."""
        names = self.repo.sizes
        if self.repo.chosen:
            found = [self.repo.chosen] if self.repo.chosen in names else []
        elif "model.safetensors" in names and "model.pth" in names:
            found = ["model.safetensors", "model.pth"]  # Probably a conversion and its fine-tune.
        else:
            found = [name for name in PREFERRED if name in names][:1]
            found = found or [name for name in names if PurePath(name).suffix in WEIGHT_SUFFIXES]
        if "adapter_config.json" in names and all(name not in PREFERRED for name in found):
            raise ConvertError(
                f"{self.repo} holds only an adapter, not a model.\n"
                "Merge it into its base model (peft's merge_and_unload), save that, and convert it."
            )
        if not found:
            raise ConvertError(f"{self.repo} holds no weights: no {', '.join(WEIGHT_SUFFIXES)} file.")
        if len(found) > 1:
            raise ConvertError(
                f"{self.repo} holds several weights files and no index: {', '.join(found[:8])}.\n"
                "Name the file that you mean or, if they are shards, restore their index.json."
            )
        return found[0]

    @cached_property
    def index(self) -> dict[str, str] | None:
        """Each tensor's shard."""
        if not self.entry.endswith(".index.json"):
            return None
        index = self.repo.json(self.entry).get("weight_map")
        if not index or not isinstance(index, dict) or not all(isinstance(v, str) for v in index.values()):
            raise ConvertError(f"{self.entry} has no weight_map from tensor names to files. Download it again.")
        shards = set(index.values())
        if len(shards) > MAX_SHARDS:
            raise ConvertError(f"{self.entry} names more shards than the limit of {MAX_SHARDS:,}.")
        for shard in sorted(shards):
            if PurePath(shard).name != shard or shard == ".." or "\\" in shard:
                raise ConvertError(f"{self.entry} names the shard {shard!r}, outside its folder. Mend the index.")
            if shard not in self.repo.sizes:
                raise ConvertError(f"{self.entry} names the shard {shard!r}, which is missing from {self.repo}.")
        return index

    @property
    def weights(self) -> list[str]:
        return sorted(set(self.index.values())) if self.index else [self.entry]

    def files(self) -> list[str]:
        """Everything that a conversion reads."""
        small = [name for name in (CONFIG, GENERATION_CONFIG, CARD) if name in self.repo.sizes]
        return list(dict.fromkeys([*small, *tokenizer_files(self.repo), self.entry, *self.weights]))
