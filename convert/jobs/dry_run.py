"""The pipeline stopped after validate, and its plan in words."""

import re
from collections.abc import Iterator

from convert import pipeline
from convert.artifact.recipe import Recipe
from convert.console.progress import Progress
from convert.console.text import columns, say, size_text
from convert.jobs.result import PLANNED, Result
from convert.stages.download import download_size
from convert.stages.emit import check_output
from convert.stages.gather import gather
from convert.stages.plan import Plan
from convert.tensors.lazy import Lazy

LATER_LAYER_OR_EXPERT = re.compile(r"(?<!ff\.layers)\.[1-9]\d*\.")


def dry_run(recipe: Recipe, progress: Progress) -> Result:
    plan = pipeline.plan(recipe, progress)
    download = f"Download: {size_text(download_size(recipe))} from {recipe.source.repo}"
    if plan is None:
        say(download, "The config passes. A PyTorch file's tensors cannot be listed before its download.")
        return Result(PLANNED, None, seconds=progress.seconds())
    destination = recipe.destination(plan.fitted.encoding.name)
    folder, is_current = destination.path, recipe.current_manifest(destination.path)
    if not is_current:
        check_output(recipe, plan, gather(recipe, plan), destination, download_size(recipe))
    say(
        f"{plan.source.family.name}, {plan.source.spec.n_layers} layers; number 0 stands for all of them.",
        *columns(list(_rules(plan))),
        download,
        f"Output: {size_text(plan.size)}, {len(plan.tensors)} tensors in {plan.fitted.encoding.name}",
        "Names and shapes are valid." + (" The artifact is already up to date." if is_current else ""),
    )
    return Result(PLANNED, folder, plan.size, seconds=progress.seconds())


def _rules(plan: Plan) -> Iterator[list[str]]:
    steps = [step for step in plan.way_in.steps + plan.way_out.steps if step.inputs != step.outputs]
    for step in steps or plan.way_out.steps:
        if all(LATER_LAYER_OR_EXPERT.search(" ".join(names)) for names in (step.inputs, step.outputs)):
            continue
        inputs, outputs = _described(step.inputs), _described(step.outputs)
        for line in range(max(len(inputs), len(outputs))):
            arrow = "" if line else " ".join(["->", *step.ops])
            yield ["".join(inputs[line : line + 1]), arrow, "".join(outputs[line : line + 1])]


def _described(tensors: dict[str, Lazy]) -> list[str]:
    return [f"{name} {list(tensor.shape)}" for name, tensor in tensors.items()]
