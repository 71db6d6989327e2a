"""Whole processes, taking turns: their time, their peak anonymous memory, and the stage times that they print."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import ROOT

WORK = ROOT / ".bench"
OUT = WORK / "out"


@dataclass
class Measured:
    seconds: float
    mib: float
    stages: dict
    output: str


def ours(*settings):
    return [sys.executable, "-m", "convert", "device=cpu", f"out={OUT}", *settings]


def anonymous_mib(pid):
    """RssAnon of a process and its descendants."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
        with suppress(OSError):
            own += sum(map(anonymous_mib, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        return own
    return 0


def measure(command, fresh=True):
    if fresh:
        shutil.rmtree(OUT, ignore_errors=True)
    os.sync()  # Or this run would wait for what the last one left unwritten.
    env = os.environ | {"HF_HUB_OFFLINE": "1", "TIKTOKEN_CACHE_DIR": ""}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, env=env, cwd=ROOT)
        while process.poll() is None:
            peak = max(peak, anonymous_mib(process.pid))
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        out.seek(0), err.seek(0)
        output, log = out.read(), err.read()
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{log[-2000:]}")
    line = re.search(r"^Seconds +(.*)", log, re.MULTILINE)
    stages = {name: float(value) for name, value in re.findall(r"(\w+) ([\d.]+)", line[1])} if line else {}
    return Measured(seconds, peak, stages, output)


def take_turns(commands, rounds):
    """Median times and the highest memory, after one round that warms the caches and is not counted."""
    runs = {name: [] for name in commands}
    for _ in range(1 + rounds):
        for name, command in commands.items():
            runs[name].append(measure(command))
    return {name: _summarised(measured[1:]) for name, measured in runs.items()}


def _summarised(runs):
    stages = {name: statistics.median(run.stages[name] for run in runs) for name in runs[0].stages}
    return Measured(
        statistics.median(run.seconds for run in runs), max(run.mib for run in runs), stages, runs[0].output
    )


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
