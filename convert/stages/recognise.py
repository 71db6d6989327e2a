"""Recognise a checkpoint's family and layout from its tensors' names and its config."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from convert.errors import ConvertError
from convert.families import FAMILIES
from convert.families.family import Checkpoint, Family
from convert.files.disk import Json
from convert.formats.stored import Stored
from convert.layouts.hf import HuggingFaceLayout
from convert.layouts.layout import Layout, find, layer_count, matrix_shape
from convert.layouts.sizes import check_sizes
from convert.layouts.torchtitan import EXPORT, TOKEN_EMBEDDINGS, TorchtitanLayout
from convert.mapping.table import load_table
from convert.model.model import EMBEDDING
from convert.tensors.lazy import Tensors

# Each pattern identifies an unsupported model, whose other tensors look like those of a supported one.
OTHER_MODELS = {
    r"^trf_blocks\.0\.att\.W_DKV\.": "the book's GPT with latent attention",
    r"^trf_blocks\.0\.ff\.fc1\.0\.bias": "the book's GPT with experts",
    r"^trf_blocks\.0\.att\.(W_gate|W_beta|A_log)": "the book's Gated DeltaNet",
}
RESAVE = "Convert the model that it was made from."
REFUSED_TENSORS = {
    r"\.lora[._]": "LoRA weights without their config. Save the adapter with save_pretrained, and pass adapter=.",
    r"^(classifier|qa_outputs)\.": f"a classifier head other than GPT2ForSequenceClassification's. {RESAVE}",
    r"\.mlp\.experts\.gate_up_proj$": "every expert in one tensor. Save the model with save_pretrained instead.",
}


@dataclass(frozen=True)
class Hints:
    """The user's settings for what a checkpoint does not record."""

    n_heads: int | None = None
    labels: Sequence[str] | None = None
    lora_scale: float | None = None
    base_config: Callable[[Stored], Json] | None = None  # Gives the base model's config, in transformers' spelling.
    are_optional: bool = False  # Ignore an n_heads or lora_scale that does not fit: it may be for a diff's other side.


NO_HINTS = Hints()


def recognise(stored: Stored, hints: Hints = NO_HINTS) -> Checkpoint:
    """Return the checkpoint with its family, layout and complete config. With no tensors, only the config is read."""
    family, layout = match(stored.tensors, stored.config)
    tensors = layout.named(stored.tensors)

    saved = stored.config
    mismatch = layout.config_mismatch(saved, tensors) if saved else None
    causes = []  # Why the config may be incomplete.
    if mismatch:
        saved = {}
        causes.append(f"The config.json that is there is another model's: {mismatch}.")

    from_base: Json = {}
    if hints.base_config and not saved:
        base_model = recognise(Stored({}, hints.base_config(stored)))
        family, layout = match(stored.tensors, {}, preferred=base_model.family)
        if base_model.family is family:
            from_base = _config_from_base(base_model, layout, tensors, hints.n_heads)
        if not from_base:
            causes.append("model= supplies nothing, since these weights have another architecture, width or depth.")
    try:
        config = layout.complete(saved or from_base, tensors, hints.n_heads)
    except ConvertError as error:
        error.args = ("\n".join([str(error), *causes]),)
        raise
    if from_base and isinstance(layout, HuggingFaceLayout):
        # Later stages treat the base model's config.json as if it had been saved beside these weights.
        saved = from_base

    spec = layout.read(config, family.features)
    check_sizes(layout, config, spec)
    if from_base and isinstance(layout, TorchtitanLayout):
        layout.check_base_config(config, family.features)
    n_heads = spec.main_attention.n_heads
    if hints.n_heads not in (None, n_heads) and not hints.are_optional:
        raise ConvertError(
            f"n_heads={hints.n_heads} contradicts the model's config, which says {n_heads}. "
            "Drop n_heads=, or correct that config."
        )
    if hints.labels and tensors:
        if len(hints.labels) != len(spec.labels):
            has = f"has {len(spec.labels)}" if spec.labels else "is not a classifier"
            raise ConvertError(f"labels= names {len(hints.labels)} classes, and this model {has}.")
        spec = replace(spec, labels=tuple(hints.labels))
    return Checkpoint(
        family=family,
        layout=layout,
        tensors=tensors,
        updates=stored.updates,
        config=config,
        spec=spec,
        saved=saved,
        config_mismatch=mismatch,
        has_base_config=bool(from_base),
        left_out=stored.left_out,
        wrapping=stored.wrapping,
    )


def match(tensors: Tensors, config: Json, preferred: Family | None = None) -> tuple[Family, Layout]:
    """Return the family and layout that model_type names, or else those whose first block is most like the tensors'."""
    preferred_first = sorted(FAMILIES.values(), key=lambda family: family is not preferred)
    candidates = [(family, layout) for family in preferred_first for layout in family.layouts.values()]
    if TOKEN_EMBEDDINGS in tensors:
        return _torchtitan_model(tensors, config, candidates)
    if "model_type" in config and EMBEDDING not in tensors:
        family, layout = _by_model_type(config, candidates)  # First, since no remedy helps an unknown model_type.
        _refuse_known_others(tensors)
    else:
        _refuse_known_others(tensors)
        possible = [(family, layout) for family, layout in candidates if layout.may_own(config)]
        family, layout = _most_alike(tensors, possible)
    if "score.weight" in tensors and isinstance(layout, HuggingFaceLayout):
        if "hf-classifier" not in family.layouts:
            raise ConvertError(
                f"score.weight shows that this {family.name} has a classifier head. Only GPT-2's converts."
            )
        layout = family.layouts["hf-classifier"]
    return family, layout


def _by_model_type(config: Json, candidates: list[tuple[Family, Layout]]) -> tuple[Family, Layout]:
    for family, layout in candidates:
        if getattr(layout, "model_type", "") == config["model_type"]:
            return family, layout
    raise _another_architecture(f"The config's model_type={config['model_type']} is")


def _torchtitan_model(tensors: Tensors, config: Json, candidates: list[tuple[Family, Layout]]) -> tuple[Family, Layout]:
    """Return the torchtitan model that has exactly these names in its first block. They decide the order of RoPE."""
    for family, layout in candidates:
        if not isinstance(layout, TorchtitanLayout):
            continue
        first_block = {name for name in layout.named(tensors) if name.startswith(f"{layout.wiring.blocks}.0.")}
        if first_block != layout.first_block(family.features):
            continue
        if config and config.get("model_type") != layout.model_type:
            raise ConvertError(
                f"These are weights of {layout}, and the config.json beside them lacks model_type={layout.model_type}."
                "\nReplace it with the model's config for transformers, or remove it and name the base with model=."
            )
        return family, layout
    raise ConvertError(
        f"{TOKEN_EMBEDDINGS} shows that this is a torchtitan checkpoint, and its layers are not those of "
        f"Llama 3 or a dense Qwen3.\n{EXPORT}"
    )


def _most_alike(tensors: Tensors, candidates: list[tuple[Family, Layout]]) -> tuple[Family, Layout]:
    """Return the candidate that shares the most names with the first block. The fewest missing names break a tie."""
    first_block = [name for name in tensors if re.match(r"(\w+\.){1,2}0\.", name)]

    def likeness(candidate: tuple[Family, Layout]) -> tuple[int, int]:
        shared, missing = _count_names(first_block, *candidate)
        return shared, -missing

    family, layout = max(candidates, key=likeness)
    named = layout.named(tensors)
    unexpected = named.keys() - layout.first_block(family.features)
    if foreign := _in_every_block(named, unexpected, layout):
        raise _foreign_tensors(foreign)
    shared, missing = _count_names(first_block, family, layout)
    if missing > shared:
        raise _foreign_tensors(list(tensors))
    return family, layout


def _count_names(first_block: list[str], family: Family, layout: Layout) -> tuple[int, int]:
    """Return how many of the names that the layout expects in a first block are there, and how many are missing."""
    found = {layout.name_for(name) for name in first_block}
    expected = layout.first_block(family.features)
    return len(found & expected), len(expected - found)


def _in_every_block(tensors: Tensors, names: Iterable[str], layout: Layout) -> list[str]:
    """Return the names that both the first and the last block have, but not experts or what the table ignores."""
    first = f"{layout.wiring.blocks}.0."
    last = f"{layout.wiring.blocks}.{layer_count(tensors) - 1}."
    table = load_table(layout.table, layout.quantities)
    found = []
    for name in sorted(names):
        if not name.startswith(first) or table.ignores(name):
            continue
        suffix = name.removeprefix(first)
        is_expert = re.search(r"\.\d+\.", suffix)
        if not is_expert and last + suffix in tensors:
            found.append(name)
    return found


def _refuse_known_others(tensors: Tensors) -> None:
    if tensors and all(".lora_" in name for name in tensors):
        raise ConvertError(
            "This file holds only LoRA factors, without their config or the weights that they update.\n"
            "Save the adapter with PEFT's save_pretrained, and pass that folder as adapter=."
        )
    for pattern, feature in REFUSED_TENSORS.items():
        if name := find(pattern, tensors):
            raise ConvertError(f"{name} shows that this checkpoint has {feature}")
    for pattern, model in OTHER_MODELS.items():
        if name := find(pattern, tensors):
            raise _another_architecture(f"{name} shows that this is {model}, which is")


def _foreign_tensors(names: list[str]) -> ConvertError:
    return _another_architecture(f"Tensors such as {', '.join(names[:3])} belong to")


def _another_architecture(finding: str) -> ConvertError:
    return ConvertError(f"{finding} another architecture. These convert: {', '.join(FAMILIES)}.")


def _config_from_base(base_model: Checkpoint, layout: Layout, tensors: Tensors, n_heads: int | None) -> Json:
    """Fill in the config from the base model, where the shapes do not give it. Empty for another width or depth."""
    width = matrix_shape(tensors, f"{layout.wiring.embedding}.weight", f"{layout.wiring.head}.weight")[1]
    if width != base_model.spec.emb_dim or layer_count(tensors) != base_model.spec.n_layers:
        return {}
    if isinstance(layout, HuggingFaceLayout):
        # A synonym would overrule the size that the shapes give.
        config = {key: value for key, value in base_model.config.items() if key not in layout.synonyms}
    else:
        context = base_model.spec.stated_context or base_model.spec.context_length
        config = layout.write(replace(base_model.spec, context_length=context))
    config |= layout.config_from_shapes(tensors)
    if n_heads and layout.needs_only_n_heads:
        config |= layout.spelled({"n_heads": n_heads})
    return config
