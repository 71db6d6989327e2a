"""A command whose reader has left finishes its work quietly, and exits with its usual status."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import convert
from convert import check
from tests.support.commands import ROOT, python

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs a POSIX shell or signal.")


def with_closed(streams, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        outputs = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | dict.fromkeys(streams, pipe)
        return subprocess.run([sys.executable, *arguments], env=ENVIRONMENT, text=True, timeout=300, **outputs)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("convert --help", 0),
        ("convert --version", 0),
        ("convert --cfg job", 0),
        ("convert.inspect ../source", 0),
        ("convert.diff ../source ../source", 0),
        ("convert.check absent", 1),
        ("convert.check --json absent", 1),
    ],
)
def test_closed_stdout(source, command, status):
    done = with_closed(["stdout"], "-m", *command.split())
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize(
    ("command", "status"),
    [("convert dtype=int3", 1), ("convert.inspect --help", 0), ("convert.diff", 2), ("convert.check", 2)],
)
def test_closed_stderr(command, status):
    done = with_closed(["stderr"], "-m", *command.split())
    assert (done.returncode, done.stdout) == (status, "")


@pytest.mark.parametrize("options", [[], ["-m"]])
def test_a_conversion_finishes_with_both_closed(source, options):
    done = with_closed(["stdout", "stderr"], "-m", "convert", *options, f"source={source}", "device=cpu")
    assert done.returncode == 0
    (folder,) = Path("artifacts").iterdir()
    assert check.main([str(folder)]) == 0


def test_what_a_library_printed_does_not_change_the_status():
    script = "from convert.console.command import run_and_exit; run_and_exit(lambda _: print('buffered') or 0)"
    done = with_closed(["stdout"], "-c", script)
    assert (done.returncode, done.stderr) == (0, "")


@posix_only
def test_an_interrupt_keeps_its_status():
    done = with_closed(["stderr"], "-c", "from convert.__main__ import _stop; _stop(15, None)")
    assert done.returncode == 128 + signal.SIGTERM


@posix_only
def test_streams_that_the_shell_closed(source):
    convert.run(source=source, device="cpu")
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", sys.executable, "-m", "convert", "-m", f"source={source}"]
    assert subprocess.run(command, env=ENVIRONMENT, timeout=300).returncode == 0


def test_a_program_that_runs_the_command_within_itself_keeps_its_own_exit():
    program = """
import runpy, sys
sys.argv[1:] = ["--version"]
try:
    runpy.run_module("convert", run_name="__main__")
except SystemExit:
    sys.exit(7)
"""
    assert python("-c", program).returncode == 7
