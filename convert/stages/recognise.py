"""Tell the family and the layout from the tensors' names and the config."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from convert.errors import ConvertError
from convert.families.architecture import Architecture, Model, shapes_of
from convert.families.family import Family
from convert.families.layout import Layout, Tensors, layer_count, matrix_shape, refuse_tensors
from convert.families.registry import FAMILIES
from convert.files.jsonfile import Json
from convert.formats.stored import Stored
from convert.sources.repo import Repo
from convert.stages.remap import Leg
from convert.targets.registry import target_of
from convert.tensors.low_rank import LowRank, merged
from convert.text.tokenizer import Tokenizer

OTHER_LAYOUTS = {
    r"^tok_embeddings\.weight$": (
        "Meta's own layout, as consolidated.00.pth does.\n"
        "Convert the same model's Hugging Face files: for Llama 3, those beside its original/ folder."
    )
}


@dataclass(frozen=True)
class Hints:
    """What the user says of weights that cannot say it themselves."""

    n_heads: int | None = None
    labels: Sequence[str] | None = None
    preset_config: Callable[[], Json] | None = None
    may_be_unneeded: bool = False  # As in a comparison, where they are for whichever side lacks a config.


NO_HINTS = Hints()


@dataclass(frozen=True)
class Checkpoint:
    family: Family
    layout: Layout
    tensors: Tensors
    updates: Mapping[str, LowRank]
    config: Json  # In the layout's own spelling, complete.
    spec: Architecture
    saved: Json  # The config beside the weights, if it is theirs.
    objection: str | None  # Why it is not. Then nothing else that lies there is taken for theirs either.
    uses_preset: bool
    left_out: list[str]

    @property
    def heads_were_typed(self) -> bool:
        return self.layout.heads_key is not None and not (self.saved.keys() & {"n_heads", "n_embd", "model_type"})

    @cached_property
    def way_in(self) -> Leg:
        return Leg(self.layout, self.config, shapes_of(self.family.module(self.spec)))

    def merged(self) -> Tensors:
        """The tensors, with any LoRA updates added in."""
        tensors = dict(self.tensors)
        for name, update in self.updates.items():
            is_transposed = self.layout.is_transposed(name)
            (outputs, rank), (other_rank, inputs) = update.up.shape, update.down.shape
            shape = (inputs, outputs) if is_transposed else (outputs, inputs)
            if name not in tensors or tensors[name].shape != shape or rank != other_rank:
                raise ConvertError(f"The LoRA update of {name} is {shape}, and the model has no such matrix there.")
            tensors[name] = merged(tensors[name], update, is_transposed)
        return tensors

    def model(self, tensors: Tensors) -> Model:
        return Model(self.family.module, self.spec, {name: tensors[name] for name in self.way_in.expected})

    def tokenizer(self, repo: Repo) -> Tokenizer:
        """Raises NoTokenizer if it has none."""
        return target_of(self.family, self.layout).tokenizer(repo, self.config)


def recognise(stored: Stored, hints: Hints = NO_HINTS) -> Checkpoint:
    """With no tensors, the config alone is judged."""
    family, layout = match(stored.tensors, stored.config)
    tensors = layout.named(stored.tensors)
    objection = layout.objection(stored.config, tensors) if stored.config else None
    saved = {} if objection else stored.config
    borrowed = _from_preset(hints, family, layout, tensors) if hints.preset_config and not saved else {}
    try:
        config = layout.complete(saved or borrowed, tensors, hints.n_heads)
    except ConvertError as error:
        causes = [f"The config.json that is there is another model's: {objection}."] if objection else []
        if hints.preset_config and not saved and not borrowed:
            causes.append("model= supplies nothing, since these weights have another architecture, width or depth.")
        raise ConvertError("\n".join([str(error), *causes])) from error
    spec = layout.architecture(config)
    if hints.n_heads not in (None, spec.n_heads) and not hints.may_be_unneeded:
        raise ConvertError(
            f"n_heads={hints.n_heads} contradicts the model's config, which says {spec.n_heads}. "
            "Drop n_heads=, or correct that config."
        )
    if hints.labels and tensors:
        if len(hints.labels) != len(spec.labels):
            has = f"has {len(spec.labels)}" if spec.labels else "is no classifier"
            raise ConvertError(f"labels= names {len(hints.labels)} classes, and this model {has}.")
        spec = replace(spec, labels=tuple(hints.labels))
    return Checkpoint(
        family, layout, tensors, stored.updates, config, spec, saved, objection, bool(borrowed), stored.left_out
    )


def match(tensors: Tensors, config: Json) -> tuple[Family, Layout]:
    for family in FAMILIES.values():
        for layout in family.layouts.values():
            if layout.matches(tensors, config):
                return family, layout
    refuse_tensors(tensors, OTHER_LAYOUTS)
    if "model_type" in config and "tok_emb.weight" not in tensors:
        finding = f"The config's model_type={config['model_type']} is"
    else:
        finding = f"Tensors such as {', '.join(list(tensors)[:3])} belong to"
    raise ConvertError(f"{finding} another architecture. These convert: {', '.join(FAMILIES)}.")


def _from_preset(hints: Hints, family: Family, layout: Layout, tensors: Tensors) -> Json:
    """A config with the preset's word on all that the weights do not show. Empty if it is not their preset."""
    assert hints.preset_config
    preset = recognise(Stored({}, hints.preset_config()))
    sizes = matrix_shape(tensors, *layout.embedding_and_head)[1], layer_count(tensors)
    if preset.family is not family or sizes != (preset.spec.emb_dim, preset.spec.n_layers):
        return {}
    typed = {layout.heads_key: hints.n_heads} if layout.heads_key and hints.n_heads else {}
    return layout.borrowed(preset.config, preset.spec) | layout.shown(tensors) | typed
