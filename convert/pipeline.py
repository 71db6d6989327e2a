"""The stages in order."""

from importlib.metadata import version
from pathlib import Path

from convert import __version__
from convert.artifact.companions import companions
from convert.artifact.destination import Destination
from convert.artifact.manifest import MANIFEST, Manifest
from convert.checkpoint import read_tensors
from convert.files.disk import require_space
from convert.files.jsonfile import Json
from convert.inference.devices import choose_device
from convert.jobs.job import Job
from convert.plan import Plan, make_plan
from convert.sources.local import LocalRepo
from convert.sources.repo import Repo
from convert.sources.source import CARD, CONFIG, GENERATION_CONFIG
from convert.stages.download import download, download_size
from convert.stages.emit import Output
from convert.stages.recognise import recognise
from convert.stages.sample import sample
from convert.stages.transform import dtype_name
from convert.stages.validate import validate_sizes
from convert.stages.verify import verify
from convert.text.bundle import bundle
from convert.text.files import tokenizer_files

LIBRARIES = ("torch", "safetensors", "huggingface_hub", "tiktoken", "tokenizers", "hydra-core")


def plan_from_headers(job: Job) -> Plan | None:
    """recognise, remap, transform, validate. None if only the config can be judged before the download."""
    settings, config = job.settings, job.source.repo.json(CONFIG)
    with job.progress.stage("plan"):
        tensors = read_tensors(job.source)
        if tensors is None and "model_type" not in config:
            return None
        blueprint = recognise(config, tensors or {}, settings.n_heads, settings.approximate)
        validate_sizes(blueprint.config, settings.model.sizes if settings.uses_preset else {})
        return None if tensors is None else make_plan(blueprint, settings.target, settings.dtype)


def foresee(job: Job, plan: Plan) -> tuple[Output, Destination]:
    """What would be written and where, unless it would replace something of the user's."""
    output, destination = Output(plan.tensors, job.settings), job.destination(dtype_name(plan.dtype))
    small_files = [CONFIG, GENERATION_CONFIG, CARD, MANIFEST, *tokenizer_files(job.named_tokenizer or job.source.repo)]
    destination.guard([*output.shards, *output.index, *small_files], job.settings.force, job.digests)
    return output, destination


def fetch_and_plan(job: Job) -> Plan:
    """Whatever can be refused before the download is."""
    repo, files = job.source.repo, job.source.files()
    plan = plan_from_headers(job)
    weights_were_absent = bool(repo.absent(job.source.weights))
    if size := download_size(repo, files):
        needs = [(repo.folder, size)]
        if plan:
            output, destination = foresee(job, plan)
            needs.append((destination.path, output.size))
        require_space(needs)
        with job.progress.stage("download", size) as advance:
            download(repo, files, advance)
        job.digests.begin(repo.folder / name for name in files)
    plan = plan_from_headers(job) if weights_were_absent else plan
    assert plan is not None
    return plan


def build(job: Job, plan: Plan, destination: Destination) -> Manifest:
    """emit, verify, sample, publish."""
    settings, stage, blueprint = job.settings, job.progress.stage, plan.blueprint
    own = job.source.repo.only(job.source.weights) if blueprint.among_strangers else job.source.repo
    preset = None if blueprint.hf_config else blueprint.family.stock_tokenizer(blueprint.config)
    text = bundle(
        own,
        job.named_tokenizer,
        job.stock_tokenizer(own, preset),
        model_config=own.json(CONFIG) if blueprint.hf_config else {},
        vocab_size=blueprint.config["vocab_size"],
        context_length=blueprint.config["context_length"],
        chat_template=None,
    )
    tokenizer = text.origin or own
    output = Output(plan.tensors, settings)
    small_files = output.index | companions(plan, own, text, settings)
    names = [*output.shards, *small_files, MANIFEST]
    destination.guard(names, settings.force, job.digests)
    require_space([(destination.path, output.size + sum(map(len, small_files.values())))])

    folder = destination.staging()
    with stage("emit", output.size) as advance:
        files = output.emit(folder, advance)
        for name, content in small_files.items():
            (folder / name).write_bytes(content)
        files |= job.digests.of(folder / name for name in small_files)

    with stage("checksums"):
        source = _provenance(job, job.source.repo, job.source.files()) | {"dtype": dtype_name(plan.exact_dtype)}
        borrowed = None if tokenizer is own else _provenance(job, tokenizer, tokenizer_files(tokenizer))

    verification = None
    if settings.verify or blueprint.approximated:
        with stage("verify"):
            verification = verify(plan, folder, settings.target, choose_device(settings.device))

    manifest = Manifest(
        family=blueprint.family.name,
        source=source,
        tokenizer=borrowed,
        recipe=job.recipe(blueprint.family.name, dtype_name(plan.dtype)),
        files=files,
        libraries={"checkpoint-convert": __version__} | {name: version(name) for name in LIBRARIES},
        verification=verification,
        sample=take_sample(job, folder, list(files)),
    )
    with stage("publish"):
        job.source.repo.check(job.source.files(), job.digests)
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
        destination.guard(names, settings.force, job.digests)  # The user may have saved there meanwhile.
        destination.publish()
    return manifest


def take_sample(job: Job, folder: Path, files: list[str]) -> Json | None:
    sampling = job.settings.sample
    if not sampling.max_new_tokens:
        return None
    with job.progress.stage("sample", sampling.max_new_tokens) as advance:
        return sample(LocalRepo(folder).only(files), sampling, choose_device(job.settings.device), advance)


def _provenance(job: Job, repo: Repo, names: list[str]) -> Json:
    repo.check(names, job.digests)
    files = job.digests.of(repo.folder / name for name in names)
    return {"name": repo.name, **repo.identity(lambda: names, job.digests), "files": files}
