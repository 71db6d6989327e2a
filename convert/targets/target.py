"""What the pipeline asks of a target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from convert.config.settings import Settings
from convert.errors import ConvertError
from convert.families.architecture import Architecture
from convert.families.family import Family
from convert.families.hf import INERT
from convert.families.layout import WritableLayout
from convert.files.jsonfile import Json, json_bytes
from convert.sources.repo import Repo
from convert.sources.source import CONFIG, GENERATION_CONFIG
from convert.tensors.encodings import Encoding
from convert.text.bundle import Bundle
from convert.text.tokenizer import Tokenizer, load_tokenizer


@dataclass(frozen=True)
class Contents:
    """All of an artifact but its weights."""

    settings: Settings
    family: Family
    spec: Architecture
    config: Json  # The layout's.
    encoding: Encoding
    source: Repo
    text: Bundle
    other_config: Json  # Keys of a Hugging Face source's config that we do not read.

    @property
    def text_files(self) -> dict[str, bytes]:
        return self.text.files | {GENERATION_CONFIG: json_bytes(self.text.generation_config)}

    @property
    def skips_padding(self) -> bool:
        """Was this classifier trained as transformers trains one, on the last token that is not padding?"""
        return self.text.config_pad_id is not None


class Target(ABC):
    layout_name: str
    usual_files: tuple[str, ...] = (CONFIG, GENERATION_CONFIG)
    spares_small_tensors = False

    def layout(self, family: Family, spec: Architecture) -> WritableLayout:
        own = f"{self.layout_name}-classifier"
        layout = family.layouts.get(own if spec.labels and own in family.layouts else self.layout_name)
        if not isinstance(layout, WritableLayout):
            raise ConvertError(f"There is no {self.layout_name} layout for a {family.name} model. Use target=hf.")
        return layout

    def weights_file(self, format: str) -> str:
        return f"model.{format}"

    @abstractmethod
    def files(self, contents: Contents, metadata: Json) -> dict[str, bytes]:
        """Those beside the weights."""

    def notes(self, contents: Contents, metadata: Json) -> list[str]:
        return []

    def left_out(self, contents: Contents) -> list[str]:
        unknown = [
            key for key, value in contents.other_config.items() if value is not None and not INERT.fullmatch(key)
        ]
        return [f"{key} (unknown in the config)" for key in unknown]

    def metadata(self, contents: Contents) -> Json:
        """What goes inside the weights file."""
        return {}

    def as_shipped(self, tokenizer: Tokenizer) -> Tokenizer:
        """The source's tokenizer, less what is said to be left out."""
        return tokenizer

    def tokenizer(self, artifact: Repo, config: Json) -> Tokenizer:
        return load_tokenizer(artifact)
