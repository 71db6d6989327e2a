"""The command in a process of its own, and what a folder holds."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
NOTEBOOK_SAMPLE = (
    "Every effort moves forward, but it's not enough.\n\n"
    "\"I'm not going to sit here and say, 'I'm not going to do this,'"
)


def python(*arguments, env=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600, **options)


def imported(*arguments):
    """The top-level modules that the command imports."""
    done = python("-X", "importtime", "-m", "convert", *arguments)
    assert done.returncode == 0, done.stderr[-2000:]
    lines = (line for line in done.stderr.splitlines() if line.startswith("import time:"))
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def write_configs(folder, files):
    for name, text in files.items():
        path = Path(folder, f"{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(("# @package _global_\n" if name.startswith("experiment/") else "") + text, "utf-8")
