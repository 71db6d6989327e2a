"""make bench [ARGS="SECTION... --rounds N"]: prints the tables of docs/performance.md. Linux only."""

import argparse
import shutil

from tests.benchmarks import breadth, peers
from tests.benchmarks.measure import OUT, WORK

SECTIONS = {
    "job": peers.whole_job,
    "conversion": peers.conversion,
    "wide": breadth.wide,
    "scale": breadth.scale,
}


def clear():
    for folder in (OUT, WORK / "generated"):
        shutil.rmtree(folder, ignore_errors=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=["job", "conversion"], help=", ".join(SECTIONS))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
WORK.mkdir(exist_ok=True)
for section in [SECTIONS[name] for name in arguments.sections]:
    clear()
    section(arguments.rounds)
clear()
