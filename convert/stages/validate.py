"""Hold the result against the target's own names and shapes, and report every fault at once."""

from collections import Counter
from collections.abc import Mapping

from convert.config.settings import DTYPES
from convert.errors import report
from convert.files.jsonfile import Json
from convert.stages.remap import Routing
from convert.stages.transform import Step, dtype_name
from convert.tensors.lazy import Lazy, Shape

REMEDY = "Check that the config belongs to these weights, and that they are a whole, plain language model."


def validate(tensors: Mapping[str, Lazy], expected: Mapping[str, Shape], routing: Routing, steps: list[Step]) -> None:
    faults = [
        *_missing(tensors, expected, routing),
        *_misshapen(expected, steps),
        *_surplus(expected, routing),
    ]
    if faults:
        raise report(f"The checkpoint does not fit its model ({len(faults)} fault(s)):", faults, REMEDY)


def validate_sizes(config: Json, preset_sizes: Mapping[str, int]) -> None:
    wrong = [f"{k}: expected {v}, found {config.get(k)}" for k, v in preset_sizes.items() if config.get(k) != v]
    if wrong:
        raise report("The checkpoint does not have its preset's sizes:", wrong, "Correct the preset, or use source=.")


def _missing(tensors: Mapping[str, Lazy], expected: Mapping[str, Shape], routing: Routing) -> list[str]:
    sources = {name: move.inputs[0] for move in reversed(routing.unmet) for name in move.outputs}
    return [
        f"missing: {sources[name]}" + ("" if sources[name] == name else f", for {name}")
        if name in sources
        else f"missing: no rule of the table gives {name}"
        for name in expected
        if name not in tensors
    ]


def _misshapen(expected: Mapping[str, Shape], steps: list[Step]) -> list[str]:
    faults = []
    for step in steps:
        origin = ", ".join([*(f"{name} {tensor.shape}" for name, tensor in step.inputs.items()), *step.ops])
        for name, tensor in step.inputs.items():
            if dtype_name(tensor.dtype) not in DTYPES:
                kind = "convert it to float32 first" if tensor.dtype.itemsize == 8 else "it looks quantised"
                faults.append(f"dtype: {name} is not {', '.join(DTYPES)} but {dtype_name(tensor.dtype)}; {kind}")
        for name, tensor in step.outputs.items():
            if tensor.shape != expected.get(name, tensor.shape):
                faults.append(f"shape: {name} should be {expected[name]}, found {tensor.shape}, from {origin}")
    return faults


def _surplus(expected: Mapping[str, Shape], routing: Routing) -> list[str]:
    made = Counter(name for move in routing.moves for name in move.outputs)
    faults = [f"extra: {name}" for name in routing.unused]
    for move in routing.moves:
        for name in move.outputs:
            if name not in expected:
                faults.append(f"extra: {move.inputs[0]} gives {name}, which the model does not have")
            elif made[name] > 1:
                faults.append(f"twice: {name} comes from {move.inputs[0]} and from another tensor")
    return faults
