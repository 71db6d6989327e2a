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

import numpy as np

from tests.support.commands import ROOT

WORK = ROOT / ".bench"
OUT, GENERATED, ASSETS = WORK / "out", WORK / "generated", WORK / "assets"
NO_SAMPLE = "sample.max_new_tokens=0"
ONLY_CONVERT = (NO_SAMPLE, "verify=false")
LAST_ROUND_STARTS = 30  # Seconds into a comparison. Long work gets fewer rounds, to keep the benchmark short.


@dataclass
class Measured:
    seconds: float
    mib: float
    stages: dict
    output: str
    rounds: int = 1


def ours(*settings):
    return [sys.executable, "-m", "convert", "device=cpu", f"out={OUT}", *settings]


def first_use(command):
    """As if no file had been hashed before."""
    return ["sh", "-c", 'rm -rf "$0" && exec "$@"', ASSETS / "checkpoint-convert/default/sha256", *command]


def anonymous_mib(pid):
    """RssAnon of a process and its descendants."""
    with suppress(OSError, TypeError):
        own = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
        with suppress(OSError):
            own += sum(map(anonymous_mib, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        return own
    return 0


def measure(command, fresh=True, warm_bytes=0):
    if fresh:
        shutil.rmtree(OUT, ignore_errors=True)
    os.sync()  # Or this run would wait for what the last one left unwritten.
    # A virtual machine gives idle memory back to its host, and is slow to get it again. So all start with it at hand.
    np.ones(warm_bytes, np.uint8)
    env = os.environ | {"HF_HUB_OFFLINE": "1", "TIKTOKEN_CACHE_DIR": ""}
    # llama-completion prints a token's bytes even if they are only part of a character.
    with tempfile.TemporaryFile("w+", errors="replace") as out, tempfile.TemporaryFile("w+") as err:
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


def take_turns(commands, rounds, source, continuing=()):
    """Median times and the highest memory, with the source in the page cache.

    The commands that are `continuing` find what the one before them wrote.
    """
    runs = {name: [] for name in commands}
    files = [*source.glob("*.safetensors"), *source.glob("*.distcp")]
    started = time.perf_counter()
    for _ in range(rounds):
        if time.perf_counter() - started > LAST_ROUND_STARTS:
            break
        for name, command in commands.items():
            subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)
            warm_bytes = min(8 * 2**30, 2 * sum(file.stat().st_size for file in files))
            runs[name].append(measure(command, fresh=name not in continuing, warm_bytes=warm_bytes))
    return {name: summarised(measured) for name, measured in runs.items()}


def summarised(runs):
    stages = {name: statistics.median(run.stages[name] for run in runs) for name in runs[0].stages}
    seconds = statistics.median(run.seconds for run in runs)
    return Measured(seconds, max(run.mib for run in runs), stages, runs[0].output, len(runs))


def in_turn(*runs):
    """Programs that run one after the other."""
    return Measured(sum(run.seconds for run in runs), max(run.mib for run in runs), {}, runs[-1].output)


def report(title, results):
    """A row for each piece of work. A peer's cell says how many times our time it takes."""

    def cell(name, runs):
        if name not in runs:
            return "-"
        ratio = "" if name.startswith("convert") else f"**{runs[name].seconds / runs['convert'].seconds:.2f}x** "
        return f"{ratio}{runs[name].seconds:.1f}/{runs[name].mib:,.0f}"

    names = list(dict.fromkeys(name for runs in results.values() for name in runs))
    rows = (
        [work, *(cell(name, runs) for name in names), str(runs["convert"].rounds)] for work, runs in results.items()
    )
    print_table(title, ["Seconds/MiB", *names, "Rounds"], rows)


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
