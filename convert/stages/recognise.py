"""Tell the family and the layout from the tensors' names and the config."""

from dataclasses import dataclass
from functools import cached_property

from convert.errors import ConvertError
from convert.families.architecture import Architecture, Model, shapes_of
from convert.families.family import Family
from convert.families.layout import Layout, Tensors
from convert.families.registry import FAMILIES
from convert.files.jsonfile import Json
from convert.formats.stored import Stored
from convert.sources.checkpoint import unwrapped
from convert.sources.repo import Repo
from convert.stages.remap import Leg
from convert.targets.registry import target_of
from convert.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class Checkpoint:
    family: Family
    layout: Layout
    tensors: Tensors
    config: Json  # In the layout's own spelling, complete.
    spec: Architecture
    saved: Json  # The config beside the weights, if it is theirs.
    objection: str | None  # Why it is not. Then nothing else that lies there is taken for theirs either.

    @property
    def heads_were_typed(self) -> bool:
        return self.layout.heads_key is not None and not (self.saved.keys() & {"n_heads", "n_embd", "model_type"})

    @cached_property
    def way_in(self) -> Leg:
        return Leg(self.layout, self.config, shapes_of(self.family.module(self.spec)))

    def tokenizer(self, repo: Repo) -> Tokenizer:
        """Raises NoTokenizer if it has none."""
        return target_of(self.family, self.layout).tokenizer(repo, self.config)

    def model(self, tensors: Tensors) -> Model:
        return Model(self.family.module, self.spec, {name: tensors[name] for name in self.way_in.expected})


def recognise(stored: Stored, n_heads: int | None = None) -> Checkpoint:
    """With no tensors, the config alone is judged."""
    tensors = unwrapped(stored.tensors)
    family, layout = _match(tensors, stored.config)
    named = layout.named(tensors)
    objection = layout.objection(stored.config, named) if stored.config else None
    saved = {} if objection else stored.config
    try:
        config = layout.complete(saved, named, n_heads)
    except ConvertError as error:
        if objection:
            raise ConvertError(f"{error}\nThe config.json that is there is another model's: {objection}.") from error
        raise
    spec = layout.architecture(config)
    if n_heads not in (None, spec.n_heads):
        raise ConvertError(
            f"n_heads={n_heads} contradicts the model's config, which says {spec.n_heads}. "
            "Drop n_heads=, or correct that config."
        )
    return Checkpoint(family, layout, named, config, spec, saved, objection)


def _match(tensors: Tensors, config: Json) -> tuple[Family, Layout]:
    for family in FAMILIES.values():
        for layout in family.layouts.values():
            if layout.matches(tensors, config):
                return family, layout
    if "model_type" in config and "tok_emb.weight" not in tensors:
        finding = f"The config's model_type={config['model_type']} is"
    else:
        finding = f"Tensors such as {', '.join(list(tensors)[:3])} belong to"
    raise ConvertError(f"{finding} another architecture. These convert: {', '.join(FAMILIES)}.")
