"""The stages, in order. Planning works on headers and lazy tensors; `emit` moves the bytes, once."""

from dataclasses import replace
from functools import partial

import torch

from convert.artifact.destination import Destination
from convert.artifact.gate import check_kl
from convert.artifact.inputs import Inputs
from convert.artifact.manifest import Manifest
from convert.artifact.output import Output
from convert.artifact.plan import Plan
from convert.config.settings import Sampling
from convert.console.progress import Progress
from convert.families.family import Checkpoint
from convert.files.disk import Json
from convert.model.background import Cores, in_background
from convert.model.model import Model
from convert.stages.base_model import base_config, preset_sizes, with_base_wrapper
from convert.stages.download import download
from convert.stages.dtypes import choose_dtypes
from convert.stages.emit import Written, check_destination, emit
from convert.stages.fit import fit, fitted_model
from convert.stages.gather import gather
from convert.stages.pad import pad
from convert.stages.plan import make_plan
from convert.stages.precompile import compiling_kernels
from convert.stages.publish import describe, publish
from convert.stages.read import read
from convert.stages.recognise import Hints
from convert.stages.remap import book_model, remap_to_book, remap_to_layout
from convert.stages.sample import sample
from convert.stages.select import select_text
from convert.stages.validate import validate, validate_source
from convert.stages.verify import verify
from convert.stages.wrap import dtypes_with_towers


def prepare(inputs: Inputs, output: Output, progress: Progress) -> Plan:
    """Download the source, unless its headers already show that it cannot convert, and plan its conversion."""
    previewed = preview(inputs, output, progress) if inputs.source.is_absent else None
    with compiling_kernels(previewed):
        download(inputs, progress)
    return plan(inputs, output, progress)


def plan(inputs: Inputs, output: Output, progress: Progress) -> Plan:
    """Work out all that will be written."""
    settings = inputs.settings
    with progress.stage("plan"):
        source = read_source(inputs)
        to_book = remap_to_book(source)
        model = book_model(source, validate(to_book))
        dtypes = choose_dtypes(source, model, settings)
        dtypes = dtypes_with_towers(dtypes, source, settings)
        target = fit(source, settings)
        model = fitted_model(model, target, dtypes.precision)
        to_target = remap_to_layout(model, target.layout)
        validate(to_target)
        text = gather(inputs, source, model.spec.context_length)
        model, text = pad(inputs, source, model, text)
        name = output.folder(dtypes.name).resolve().name
        planned = make_plan(inputs, name, source, to_book, model, dtypes, target, to_target, text)
        if settings.calibration:
            planned = select_text(planned, inputs)
        return planned


def build(plan: Plan, output: Output, destination: Destination, device: torch.device, progress: Progress) -> Manifest:
    """Write the artifact, verify it while its sample runs, and publish it."""
    inputs = output.inputs
    settings = inputs.settings
    if settings.calibration:
        from convert.stages.calibrate import calibrate  # It imports numba, which most jobs do not need.

        check_destination(plan, output, destination)
        with progress.stage("calibrate", plan.size) as advance:
            plan = calibrate(plan, destination, device, advance)
    written = emit(plan, output, destination, progress)
    with in_background(partial(take_sample, written, settings.sample, device, progress), device) as wait_for_sample:
        verification = None
        if settings.verify or plan.approximations:
            text_bytes = inputs.eval_file.path.stat().st_size if inputs.eval_file else None
            with progress.stage("verify", text_bytes) as advance:
                verification = verify(inputs, plan, written, device, advance)
            check_kl(verification.figures, settings.max_kl)
        with progress.stage("checksums"):
            manifest = describe(inputs, plan, written, verification)
        manifest = replace(manifest, sample=wait_for_sample())
    with progress.stage("finish"):
        publish(manifest, written, output, destination)
    return manifest


def preview(inputs: Inputs, output: Output, progress: Progress) -> Plan | None:
    """Refuse all that can be refused without the weights. A PyTorch file on the Hub has no header, and so no plan."""
    if inputs.source.has_headers:
        planned = plan(inputs, output, progress)
        check_destination(planned, output, output.destination(planned.dtype))
        return planned
    if "model_type" in inputs.source.config:
        fit(read_source(inputs), inputs.settings)
    return None


def read_source(inputs: Inputs) -> Checkpoint:
    """Read a job's source with its adapter, and refuse one that does not convert."""
    settings = inputs.settings
    hints = Hints(n_heads=settings.n_heads, labels=settings.labels, lora_scale=settings.lora_scale)
    if settings.base_model_name:
        hints = replace(hints, base_config=partial(base_config, inputs))
    source = read(inputs.source, inputs.adapter, hints)
    validate_source(source, preset_sizes(inputs))
    return with_base_wrapper(inputs, source)


def take_sample(
    written: Written, sampling: Sampling, device: torch.device, progress: Progress, cores: Cores
) -> Json | None:
    if not sampling.max_new_tokens:
        return None
    with progress.stage("sample", sampling.max_new_tokens) as advance:
        return sample(written, sampling, device, advance, cores)


def to_model(checkpoint: Checkpoint) -> Model:
    """Return a checkpoint's model under the book's names."""
    return book_model(checkpoint, validate(remap_to_book(checkpoint)))
