"""The stages, in order."""

from dataclasses import replace

from torch import device as Device

from convert.artifact.destination import Destination
from convert.artifact.manifest import Manifest
from convert.artifact.recipe import Recipe
from convert.config.settings import Sampling
from convert.console.progress import Progress
from convert.families.architecture import Model
from convert.families.layout import Tensors
from convert.files.jsonfile import Json
from convert.sources.checkpoint import read_stored, unwrapped
from convert.stages.adapt import adapt
from convert.stages.download import download
from convert.stages.emit import Written, emit
from convert.stages.fit import fit
from convert.stages.gather import gather
from convert.stages.plan import Plan
from convert.stages.publish import describe, publish
from convert.stages.recognise import Checkpoint, Hints, recognise
from convert.stages.remap import Leg, remap
from convert.stages.sample import sample
from convert.stages.transform import Transformed, transform
from convert.stages.validate import validate, validate_source
from convert.stages.verify import HEAD_COUNTS, verify


def prepare(recipe: Recipe, progress: Progress) -> Plan:
    early = plan(recipe, progress) if recipe.source.is_absent else None  # Refuses what it can before the download.
    download(recipe, early, progress)
    final = plan(recipe, progress)
    assert final is not None
    return final


def plan(recipe: Recipe, progress: Progress) -> Plan | None:
    """From headers alone. None where the download must come first, and only the config can be judged."""
    with progress.stage("plan"):
        stored, settings = read_stored(recipe.source), recipe.settings
        if not stored.tensors and "model_type" not in stored.config:
            return None
        hints = Hints(settings.n_heads, settings.labels, recipe.preset_config if settings.lends_preset else None)
        source = recognise(adapt(stored, recipe.adapter, settings.lora_scale), hints)
        validate_source(source, settings.model.sizes if settings.uses_preset else {})
        if not stored.tensors:
            fit(source, Model.blank(source.family.module, source.spec), settings)
            return None
        way_in = translate(source.merged(), source.way_in)
        fitted = fit(source, source.model(way_in.tensors), settings)
        way_out = translate(fitted.tensors, fitted.way_out())
        return Plan(settings, source, way_in, fitted, way_out)


def translate(tensors: Tensors, leg: Leg) -> Transformed:
    routing = remap(tensors, leg)
    result = transform(tensors, routing, leg)
    validate(result, leg)
    return result


def build(recipe: Recipe, plan: Plan, device: Device, destination: Destination, progress: Progress) -> Manifest:
    settings = recipe.settings
    contents = gather(recipe, plan)
    written = emit(recipe, plan, contents, destination, progress)
    with progress.stage("checksums"):
        manifest = describe(recipe, plan, contents, written)
    if settings.verify or plan.fitted.model.approximations:
        with progress.stage("verify"):
            manifest = replace(manifest, verification=verify(plan, contents, written, device))
    if plan.source.heads_were_typed and HEAD_COUNTS not in (manifest.verification or {}).get("compared", ()):
        manifest.assumed.append(f"the model has {plan.source.spec.n_heads} attention heads, which nothing confirmed")
    if settings.sample.max_new_tokens:
        manifest = replace(manifest, sample=take_sample(written, settings.sample, device, progress))
    with progress.stage("publish"):
        publish(recipe, manifest, written, destination)
    return manifest


def take_sample(artifact: Written, sampling: Sampling, device: Device, progress: Progress) -> Json:
    with progress.stage("sample", sampling.max_new_tokens) as advance:
        checkpoint = recognise(unwrapped(artifact.stored))
        return sample(checkpoint, to_model(checkpoint), artifact.repo, sampling, device, advance)


def to_model(checkpoint: Checkpoint) -> Model:
    return checkpoint.model(translate(checkpoint.merged(), checkpoint.way_in).tensors)
