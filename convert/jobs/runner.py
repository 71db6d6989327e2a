"""Runs one job: reuses a current artifact if there is one, and only otherwise imports torch and builds."""

import errno
from contextlib import closing
from dataclasses import asdict, replace

from convert.artifact.destination import Destination
from convert.artifact.manifest import Manifest
from convert.config.settings import Settings
from convert.console.progress import Progress
from convert.console.text import say
from convert.errors import ConvertError
from convert.jobs.job import Job
from convert.jobs.result import BUILT, UP_TO_DATE, Result
from convert.jobs.summary import summary


def run_job(settings: Settings, in_sweep: bool = False) -> Result:
    try:
        job = Job(settings, Progress(), in_sweep)
        with closing(job.digests):
            result = _reuse_earlier(job) or _convert(job)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some disk space and run again." if full else "Check the path and its permissions."
        raise ConvertError(f"{error}\n{remedy}") from error
    say(summary(result))
    return result


def _reuse_earlier(job: Job) -> Result | None:
    for destination in [] if job.settings.dry_run else job.earlier_destinations():
        with destination.held():
            if result := _reuse(job, destination):
                return result
    return None


def _reuse(job: Job, destination: Destination) -> Result | None:
    manifest, sampling = job.current_manifest(destination.path), job.settings.sample
    if manifest is None:
        return None
    if sampling.max_new_tokens and (manifest.sample or {}).get("settings") != asdict(sampling):
        from convert.pipeline import take_sample

        manifest = replace(manifest, sample=take_sample(job, destination.path, list(manifest.files)))
        destination.update_manifest(manifest)
    return _result(job, UP_TO_DATE, destination, manifest)


def _convert(job: Job) -> Result:
    repo = job.source.repo
    if job.settings.device not in ("auto", "cpu"):
        from convert.inference.devices import choose_device

        choose_device(job.settings.device)
    if not job.settings.dry_run:
        job.digests.begin(repo.folder / name for name in job.source.files())  # On a core that the import leaves idle.
    with job.progress.stage("import"):
        from convert import pipeline
        from convert.jobs.dry_run import dry_run
        from convert.stages.transform import dtype_name
    if job.settings.dry_run:
        return dry_run(job)
    try:
        plan = pipeline.fetch_and_plan(job)
        destination = job.destination(dtype_name(plan.dtype))
        with destination.held():  # Another run may have built it while we waited.
            return _reuse(job, destination) or _result(job, BUILT, destination, pipeline.build(job, plan, destination))
    except Exception:
        repo.check(job.source.files(), job.digests)  # A corrupt or rewritten source can look like any other fault.
        raise


def _result(job: Job, status: str, destination: Destination, manifest: Manifest) -> Result:
    sample = (manifest.sample if job.settings.sample.max_new_tokens else None) or {}
    return Result(
        status=status,
        folder=destination.path,
        size=manifest.size,
        verification=manifest.verification,
        sample=sample.get("text"),
        no_sample_because=sample.get("skipped"),
        seconds=job.progress.seconds(),
    )
