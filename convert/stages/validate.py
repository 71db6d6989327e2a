"""Hold a leg's result against the names and shapes that are expected, and report every fault at once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from convert.errors import ConvertError, report
from convert.families.buffers import wrong_buffer
from convert.stages.recognise import Checkpoint
from convert.stages.remap import Leg, source_of
from convert.stages.transform import Transformed
from convert.tensors.encodings import FLOATS, dtype_name

REMEDY = "Check that the config belongs to these weights, and that they are a whole, plain language model."


def validate(result: Transformed, leg: Leg) -> None:
    faults = [*_missing(result, leg), *_misshapen(result, leg), *_surplus(result, leg)]
    count, faults = len(faults), _once_for_all_layers(faults)
    if faults and leg.backward:
        title = f"mapping/{leg.layout.table}.yaml does not give the target's tensors ({count} fault(s)):"
        raise report(title, faults, "Correct that table.")
    if faults:
        raise report(f"The checkpoint does not fit its model ({count} fault(s)):", faults, REMEDY)


def _once_for_all_layers(faults: list[str]) -> list[str]:
    alike = defaultdict(list)
    for fault in faults:
        alike[re.sub(r"(?<!ff\.layers)\.\d+\.", ".", fault)].append(fault)
    return [first + (f" (and {len(more)} more like it)" if more else "") for first, *more in alike.values()]


def validate_source(source: Checkpoint, preset_sizes: Mapping[str, int]) -> None:
    if reason := source.layout.not_a_source:
        raise ConvertError(f"The source {reason}")
    found = vars(source.spec)
    if wrong := [f"{k}: expected {v}, found {found.get(k)}" for k, v in preset_sizes.items() if found.get(k) != v]:
        raise report("The checkpoint does not have its preset's sizes:", wrong, "Correct the preset, or use source=.")
    if name := wrong_buffer(source.tensors, source.spec):
        raise ConvertError(
            f"The saved buffer {name} is not the causal mask or the RoPE table that the config gives, so this model "
            "computes something else.\nCorrect the config or, if the buffer is stale, save the model without it."
        )


def _missing(result: Transformed, leg: Leg) -> Iterator[str]:
    for name in leg.expected:
        if name not in result.tensors:
            source = source_of(name, leg)
            cause = f"{source}, for {name}" if source else f"no rule of the table gives {name}"
            yield f"missing: {name if source == name else cause}"


def _misshapen(result: Transformed, leg: Leg) -> Iterator[str]:
    for step in result.steps:
        for name, tensor in step.inputs.items():
            if tensor.dtype not in FLOATS and step.outputs.keys() & leg.expected.keys():
                kind = "convert it to float32 first" if tensor.dtype.itemsize == 8 else "it looks quantised"
                yield f"dtype: {name} is {dtype_name(tensor.dtype)}, not float32, bfloat16 or float16; {kind}"
        for name, tensor in step.outputs.items():
            if tensor.shape != leg.expected.get(name, tensor.shape):
                origin = ", ".join([*(f"{key} {value.shape}" for key, value in step.inputs.items()), *step.ops])
                yield f"shape: {name} should be {leg.expected[name]}, found {tensor.shape}, from {origin}"


def _surplus(result: Transformed, leg: Leg) -> Iterator[str]:
    yield from (f"extra: {name}" for name in result.routing.unused)
    made = Counter(name for step in result.steps for name in step.outputs)
    for name, origin in result.origins().items():
        if name not in leg.expected:
            yield f"extra: {origin}" + ("" if origin == name else f" gives {name}, which the model does not have")
        elif made[name] > 1:
            yield f"twice: {name} comes from {origin} and from another tensor"
