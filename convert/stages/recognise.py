"""Tell the family and the layout from the tensors' names and the config."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from convert.errors import ConvertError
from convert.families.architecture import Architecture, Model, shapes_of
from convert.families.buffers import BUFFER
from convert.families.family import Family
from convert.families.layout import Layout, Tensors, find, layer_count, matrix_shape
from convert.families.registry import FAMILIES
from convert.files.jsonfile import Json
from convert.formats.stored import Stored
from convert.sources.repo import Repo
from convert.stages.remap import Leg
from convert.targets.registry import target_of
from convert.tensors.low_rank import LowRank, merged
from convert.text.tokenizer import Tokenizer

# Tensors that tell a model which does not convert, and which its other tensors could pass off as one that does.
OTHER_MODELS = {
    r"^embed_tokens_per_layer\.|^blocks\.0\.layer_scalar": "the book's Gemma 4",
    r"^blocks\.0\.pre_feedforward_layernorm\.": "the book's Gemma 3",
    r"^blocks\.0\.post_feedforward_layernorm\.": "the book's Olmo 3",
    r"^trf_blocks\.0\.input_layernorm\.": "the book's Tiny Aya",
    r"^trf_blocks\.0\.token_mixer\.": "the book's Qwen3.5",
    r"^trf_blocks\.0\.att\.W_DKV\.": "the book's GPT with latent attention",
    r"^trf_blocks\.0\.ff\.fc1\.0\.bias": "the book's GPT with experts",
    r"^trf_blocks\.0\.att\.(W_gate|W_beta|A_log)": "the book's Gated DeltaNet",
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
    if tensors and all(re.search(r"\.lora_", name) for name in tensors):
        raise ConvertError(
            "This file holds only LoRA factors, without their config or the weights that they update.\n"
            "Save the adapter with PEFT's save_pretrained, and pass that folder as adapter=."
        )
    if "tok_embeddings.weight" in tensors:
        raise ConvertError(
            "This checkpoint has Meta's own layout, as consolidated.00.pth does.\n"
            "Convert the same model's Hugging Face files: for Llama 3, those beside its original/ folder."
        )
    for pattern, model in OTHER_MODELS.items():
        if name := find(pattern, tensors):
            raise _another_architecture(f"{name} shows that this is {model}, which is")
    has_type = "model_type" in config and "tok_emb.weight" not in tensors
    for family in FAMILIES.values():
        for layout in family.layouts.values():
            if layout.matches(tensors, config):
                if not has_type and (names := _foreign_layers(layout.named(tensors), layout)):
                    raise _another_architecture(f"Tensors such as {', '.join(names[:3])} belong to")
                return family, layout
    if has_type:
        raise _another_architecture(f"The config's model_type={config['model_type']} is")
    raise _another_architecture(f"Tensors such as {', '.join(list(tensors)[:3])} belong to")


def _foreign_layers(tensors: Tensors, layout: Layout) -> list[str]:
    """Weights that every block has, and that no block of this layout has."""
    first_block = [name for name in tensors if re.match(r"\w+\.0\.", name) and not BUFFER.search(name)]
    foreign = [name for name in first_block if not re.search(layout.block_parts, name.split(".", 2)[2])]
    last = layer_count(tensors) - 1
    return [name for name in foreign if name.replace(".0.", f".{last}.", 1) in tensors]


def _another_architecture(finding: str) -> ConvertError:
    return ConvertError(f"{finding} another architecture. These convert: {', '.join(FAMILIES)}.")


def _from_preset(hints: Hints, family: Family, layout: Layout, tensors: Tensors) -> Json:
    """A config with the preset's word on all that the weights do not show. Empty if it is not their preset."""
    assert hints.preset_config
    preset = recognise(Stored({}, hints.preset_config()))
    sizes = matrix_shape(tensors, *layout.embedding_and_head)[1], layer_count(tensors)
    if preset.family is not family or sizes != (preset.spec.emb_dim, preset.spec.n_layers):
        return {}
    typed = {layout.heads_key: hints.n_heads} if layout.heads_key and hints.n_heads else {}
    return layout.borrowed(preset.config, preset.spec) | layout.shown(tensors) | typed
