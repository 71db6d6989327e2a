"""python -m convert.check [--json] FOLDER...: do artifacts still match their manifests? Works offline."""

import signal
import time
from contextlib import closing
from pathlib import Path

from convert.artifact.manifest import MANIFEST, overruling_files, read_manifest
from convert.console.command import run_and_exit
from convert.console.text import print_json, printable, say, show
from convert.errors import ConvertError
from convert.files import paths
from convert.files.digests import Digests
from convert.files.disk import Json
from convert.jobs.result import FAILED, Result, failure, outcome


def check(folder: Path, digests: Digests) -> tuple[bool, str]:
    """Return whether the folder matches its manifest, and the verdict to print."""
    try:
        manifest = read_manifest(folder)
        if manifest is None:
            return False, _why_no_manifest(folder)
        if mismatches := manifest.mismatches(folder, digests):
            return False, ", ".join(f"{name} is {state}" for name, state in mismatches.items())
        if others := overruling_files(folder, manifest.recipe.get("target"), manifest.files):
            return False, f"transformers would load {', '.join(others)} over the artifact's own files"
    except (ConvertError, OSError) as error:
        return False, str(error)
    if not manifest.verification:
        return True, "ok (built with verify=false)"
    return True, "ok"


def _why_no_manifest(path: Path) -> str:
    """Say what is at a path that holds no artifact. For a file in an artifact, name the folder to check."""
    if paths.is_dir(path):
        return f"no valid {MANIFEST}"
    if not paths.exists(path):
        return "no such folder"
    for folder in path.absolute().parents[:2]:  # An artifact's files are at most one level down.
        if paths.is_file(folder / MANIFEST):
            return f"a file, not a folder. Check its artifact's folder: {folder}"
    return f"a file, not a folder. Name an artifact's folder, which holds {MANIFEST}, or try convert.inspect"


def _outcome(name: str, digests: Digests) -> Json:
    """Check one folder, and return the result in the form of a conversion's --json."""
    folder = Path(name).expanduser()
    started = time.perf_counter()
    matches, verdict = check(folder, digests)
    seconds = time.perf_counter() - started
    manifest = read_manifest(folder) if matches else None
    if manifest is None:
        return outcome(name, Result(FAILED, folder), reason=verdict, seconds=seconds, settings=None)
    sample = manifest.sample.get("text") if manifest.sample else None
    result = Result("ok", folder, manifest.size, manifest.verification, sample, files=manifest.files)
    return outcome(name, result, reason=None, seconds=seconds, settings=manifest.recipe)


def _check_and_print_json(names: list[str], digests: Digests) -> bool:
    """Print the verdicts as JSON, and return whether every folder matches."""
    outcomes = [_outcome(name, digests) for name in names]
    if not outcomes:
        outcomes = [failure(None, "Name a folder to check.")]
    print_json(outcomes if len(outcomes) > 1 else outcomes[0])
    return all(found["status"] != FAILED for found in outcomes)


def _check_and_print_lines(names: list[str], digests: Digests) -> bool:
    """Print one line for each folder, and return whether every folder matches."""
    all_match = True
    for name in names:
        matches, verdict = check(Path(name).expanduser(), digests)
        show(printable(f"{name}: {verdict}"))
        if not matches:
            all_match = False
    return all_match


def main(arguments: list[str]) -> int:
    if not arguments:
        say(__doc__)
        return 2
    if "-h" in arguments or "--help" in arguments:
        say(__doc__)
        return 0
    names = [argument for argument in arguments if argument != "--json"]
    with closing(Digests()) as digests:
        if "--json" in arguments:
            all_match = _check_and_print_json(names, digests)
        else:
            all_match = _check_and_print_lines(names, digests)
    return 0 if all_match else 1


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to clean up.
    run_and_exit(main)
