"""python -m convert.check FOLDER...: do artifacts still match their manifests? Works offline."""

import signal
import sys
from contextlib import closing
from pathlib import Path

from convert.artifact.manifest import MANIFEST, read_manifest
from convert.console.text import printable, say
from convert.errors import ConvertError
from convert.files.digests import Digests


def check(folder: Path, digests: Digests) -> tuple[bool, str]:
    try:
        manifest = read_manifest(folder)
        if manifest is None:
            return False, f"no valid {MANIFEST}" if folder.is_dir() else "no such folder"
        if mismatches := manifest.mismatches(folder, digests):
            return False, ", ".join(f"{name} is {state}" for name, state in mismatches.items())
    except (ConvertError, OSError) as error:
        return False, str(error)
    return True, "ok" if manifest.verification else "ok (built with verify=false)"


def main(arguments: list[str]) -> int:
    if not arguments or {"-h", "--help"} & set(arguments):
        say(__doc__)
        return 0 if arguments else 2
    all_match = True
    with closing(Digests()) as digests:
        for argument in arguments:
            matches, verdict = check(Path(argument).expanduser(), digests)
            print(printable(f"{argument}: {verdict}"), flush=True)
            all_match &= matches
    return int(not all_match)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to clean up.
    sys.exit(main(sys.argv[1:]))
