"""make bench [ARGS="SECTION... --rounds N"]: prints the tables of docs/performance.md. Linux only."""

import argparse
import os
import shutil
import sys
import time

from huggingface_hub import constants

from convert.tensors.quantised.encodings import QUANTISED, SEARCHED_Q4_0, SEARCHED_Q5_0
from tests.benchmarks import breadth, machine, peers, quality, sweeps, wrapped
from tests.benchmarks.measure import ASSETS, GENERATED, OUT

DOCUMENTED = {
    "machine": machine.machine,
    "job": peers.whole_job,
    "gguf": peers.gguf,
    "dtypes": sweeps.dtypes,
    "conversion": peers.conversion,
    "distributed": peers.distributed,
    "checkpoints": sweeps.checkpoints,
    "first-sweep": sweeps.first_sweep,
    "lora": peers.lora,
    "wide": breadth.wide,
    "quality": quality.quality,
    "wrapped": wrapped.wrapped,
    "scale": breadth.scale,
    "calibration-memory": quality.calibration_memory,
}
SECTIONS = DOCUMENTED | {"gpu": peers.gpu}
PROGRAMS = {
    "gguf": ["llama-quantize"],
    "dtypes": ["llama-quantize"],
    "quality": ["llama-quantize"],
    "wrapped": ["llama-quantize", "ollama"],
}


def clear():
    for folder in (OUT, GENERATED):
        shutil.rmtree(folder, ignore_errors=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", default=list(DOCUMENTED), help=", ".join(SECTIONS))
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--device", default="cuda", help="for the gpu section")
options = parser.parse_args()
for name in options.sections:
    if name not in SECTIONS:
        parser.error(f"There is no section {name}. Choose from {', '.join(SECTIONS)}.")
    for program in PROGRAMS.get(name, []):
        if not shutil.which(program):
            parser.error(f"The section {name} needs {program} on PATH.")

# The benchmark forgets the hashes that it has seen, so it keeps them apart from the user's.
constants.HF_ASSETS_CACHE = os.environ["HF_ASSETS_CACHE"] = str(ASSETS)
for encoding in (*QUANTISED.values(), SEARCHED_Q4_0, SEARCHED_Q5_0):
    encoding.compile()  # Or a dtype's first timed run would.
for name in options.sections:
    clear()
    GENERATED.mkdir(parents=True)
    started = time.perf_counter()
    SECTIONS[name](options)
    print(f"The section {name} took {time.perf_counter() - started:.0f} s.", file=sys.stderr)
clear()
