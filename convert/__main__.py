"""python -m convert: settings in, report out."""

import gc
import io
import json
import os
import signal
import sys
import textwrap
from pathlib import Path

from convert.config import preset_names
from convert.console.text import say
from convert.errors import describe
from convert.version import __version__

SWEEP_FLAGS = ("-m", "--multirun")


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(_help(), end="")
        return 0
    if "--version" in arguments:
        print(__version__)
        return 0
    try:
        return _convert(arguments)
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        say(f"Error: {describe(error)}")
        return 1


def _convert(arguments: list[str]) -> int:
    from convert.config.compose import compose
    from convert.config.overrides import from_command_line
    from convert.jobs.runner import run_job

    is_sweep = any(flag in arguments for flag in SWEEP_FLAGS)
    overrides = [from_command_line(argument, is_sweep) for argument in arguments if argument not in SWEEP_FLAGS]
    if is_sweep:
        return _sweep(overrides)
    if (sample := run_job(compose(overrides)).sample) is not None:
        print(sample)
    return 0


def _sweep(overrides: list[str]) -> int:
    from convert.jobs.result import FAILED
    from convert.jobs.summary import sweep_table
    from convert.jobs.sweep import run_sweep

    outcomes = run_sweep(overrides)
    print(json.dumps(outcomes, indent=2), flush=True)
    say("", sweep_table(outcomes))
    return int(any(outcome["status"] == FAILED for outcome in outcomes))


def _help() -> str:
    page = (Path(__file__).parent / "console" / "help.txt").read_text()
    return page.format(
        presets=f"\n{' ' * 24}".join(textwrap.wrap(", ".join(preset_names()), 56, break_on_hyphens=False))
    )


def _stop(number: int, _: object) -> None:
    for other in (signal.SIGINT, signal.SIGTERM):
        signal.signal(other, signal.SIG_DFL)  # A second one ends the clean-up too.
    os.write(2, b"\nInterrupted.\n")
    sys.exit(128 + number)


if __name__ == "__main__":
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, _stop)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Collecting among torch's objects, as they are imported and again at exit, takes half a second.
    gc.set_threshold(1_000_000)
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
