"""The stages that need only headers: from a recognised source to the lazy tensors of the artifact."""

from dataclasses import dataclass
from functools import partial, reduce

import torch

from convert.errors import ConvertError
from convert.families.fields import flag
from convert.files.jsonfile import Json
from convert.mapping.table import in_layer
from convert.stages.recognise import Blueprint
from convert.stages.remap import remap_to_hf, remap_to_native
from convert.stages.transform import Step, cast, dtype_name, outputs, tie, transform
from convert.stages.validate import validate
from convert.tensors import lazy
from convert.tensors.lazy import Lazy

MAX_MASKED_CONTEXT = 2**15


@dataclass(frozen=True)
class Plan:
    blueprint: Blueprint
    steps: list[Step]
    tensors: dict[str, Lazy]
    config: Json
    dtype: torch.dtype
    exact_dtype: torch.dtype  # The narrowest that loses nothing: what dtype=source means.

    @property
    def rounds(self) -> bool:
        return torch.promote_types(self.exact_dtype, self.dtype) != self.dtype


def make_plan(blueprint: Blueprint, target: str, wanted_dtype: str) -> Plan:
    native, steps = to_native(blueprint)
    exact = exact_dtype(native)
    dtype = exact if wanted_dtype == "source" else getattr(torch, wanted_dtype)
    origins = {name: next(iter(step.inputs)) for step in steps for name in step.outputs}
    tensors, config = cast(native, dtype, origins), blueprint.config
    if target == "hf":
        tensors, config, way_back = _to_hf(blueprint, tensors, dtype)
        steps = [step for step in steps if step.inputs.keys() != step.outputs.keys()] + way_back
    elif target == "native":
        tensors |= masks(blueprint, dtype)
    if target == "hf" or blueprint.family.config_has_dtype:
        config = config | {"dtype": dtype_name(dtype)}
    return Plan(blueprint, steps, tensors, config, dtype, exact)


def to_native(blueprint: Blueprint) -> tuple[dict[str, Lazy], list[Step]]:
    """Every conversion passes through the book's layout, where its own model says what must be there."""
    family, table, config, hf = blueprint.family, blueprint.table, blueprint.config, blueprint.hf_config
    source = {name: lazy.stored(tensor) for name, tensor in blueprint.tensors.items()}
    expected = family.shapes(config)

    routing = remap_to_native(source, table, config["n_layers"], from_hf=hf is not None)
    steps = transform(source, routing.moves, partial(family.quantities, hf or family.to_hf(config)))
    native = tie(outputs(steps), table, may_be_absent=not hf or flag(hf, "tie_word_embeddings"))
    validate(native, expected, routing, steps)
    return {name: native[name] for name in expected}, steps


def exact_dtype(tensors: dict[str, Lazy]) -> torch.dtype:
    return reduce(torch.promote_types, {tensor.dtype for tensor in tensors.values()})


def masks(blueprint: Blueprint, dtype: torch.dtype) -> dict[str, Lazy]:
    pattern, context = blueprint.table.mask, blueprint.config["context_length"]
    if pattern is None:
        return {}
    if context > MAX_MASKED_CONTEXT:
        raise ConvertError(
            f"A context of {context:,} tokens is past the limit of {MAX_MASKED_CONTEXT:,} for the square masks "
            f"of the book's {blueprint.family.book_class}. Use target=native-kv, which has none."
        )
    mask = lazy.causal_mask(context, dtype)
    return {in_layer(pattern, layer): mask for layer in range(blueprint.config["n_layers"])}


def _to_hf(
    blueprint: Blueprint, native: dict[str, Lazy], dtype: torch.dtype
) -> tuple[dict[str, Lazy], Json, list[Step]]:
    family, table = blueprint.family, blueprint.table
    tied = native[table.head] is native[table.embedding]
    config = family.to_hf(blueprint.config) | {"tie_word_embeddings": tied}
    # Hugging Face's model may have biases that the book's was built without.
    native = {name: lazy.zeros(shape, dtype) for name, shape in family.shapes(family.from_hf(config)).items()} | native
    if tied:
        del native[table.head]

    routing = remap_to_hf(native, table, blueprint.config["n_layers"])
    steps = transform(native, routing.moves, partial(family.quantities, config))
    tensors = {
        name if table.head in step.inputs else table.body + name: tensor
        for step in sorted(steps, key=lambda step: step.layer)
        for name, tensor in step.outputs.items()
    }
    return tensors, config, steps
