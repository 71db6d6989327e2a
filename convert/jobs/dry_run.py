"""The pipeline stopped after validate, and its plan in words."""

from collections.abc import Iterator

from convert.console.text import columns, say, size_text
from convert.jobs.job import Job
from convert.jobs.result import PLANNED, Result
from convert.pipeline import foresee, plan_from_headers
from convert.plan import Plan
from convert.stages.download import download_size
from convert.stages.transform import dtype_name
from convert.tensors.lazy import Lazy


def dry_run(job: Job) -> Result:
    plan, repo = plan_from_headers(job), job.source.repo
    download = f"Download: {size_text(download_size(repo, job.source.files()))} from {repo}"
    if plan is None:
        say(
            download,
            "The config passes. A PyTorch file's tensors cannot be listed before its download.",
        )
        return Result(PLANNED, None, seconds=job.progress.seconds())
    output, destination = foresee(job, plan)
    blueprint = plan.blueprint
    say(
        f"{blueprint.family.name}, {blueprint.config['n_layers']} layers; layer 0 stands for all of them.",
        *columns(list(_rules(plan))),
        download,
        f"Output: {size_text(output.size)}, {len(plan.tensors)} tensors in {dtype_name(plan.dtype)}",
        "Names and shapes are valid."
        + (" The artifact is already up to date." if job.current_manifest(destination.path) else ""),
    )
    return Result(PLANNED, destination.path, output.size, seconds=job.progress.seconds())


def _rules(plan: Plan) -> Iterator[list[str]]:
    for step in (step for step in plan.steps if step.layer == 0):
        inputs, outputs = _described(step.inputs), _described(step.outputs)
        for line in range(max(len(inputs), len(outputs))):
            arrow = "" if line else " ".join(["->", *step.ops])
            yield ["".join(inputs[line : line + 1]), arrow, "".join(outputs[line : line + 1])]


def _described(tensors: dict[str, Lazy]) -> list[str]:
    return [f"{name} {list(tensor.shape)}" for name, tensor in tensors.items()]
