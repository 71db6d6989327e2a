"""Start-up, exit and error reports, shared by every command."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from convert.allocator import limit_kept_memory
from convert.console.text import print_json, say, write
from convert.errors import describe

# Only Windows has SIGBREAK, and it is the one signal that another program can send there.
STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGBREAK")]


def run_and_exit(main: Callable[[list[str]], int]) -> NoReturn:
    """Prepare the process, call `main` with the arguments, and exit with its status."""
    exit_status: list[int] = []  # It stays empty after an exception or a signal.
    _open_missing_streams()
    atexit.register(_leave, exit_status)  # It runs after the exit handlers of the libraries that `main` imports.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Garbage collection of torch's objects would slow its import.
    gc.set_threshold(1_000_000)
    limit_kept_memory()
    status = main(sys.argv[1:])
    exit_status.append(status)
    sys.exit(status)


def _leave(exit_status: list[int]) -> None:
    """End the process without unloading torch's modules, which would take a twentieth of a small job's time."""
    _flush_streams()
    # If a profiler or another program runs our command through runpy, that program chooses how to exit.
    spec = getattr(sys.modules["__main__"], "__spec__", None)
    if exit_status and spec and spec.name.startswith("convert."):
        os._exit(exit_status[0])


def _open_missing_streams() -> None:
    """Discard the output to a stream that the shell closed, as with `2>&-`. Python leaves None in its place."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: SIM115


def _flush_streams() -> None:
    """Flush what libraries printed. Python's own last flush would report a closed pipe, and exit with 120."""
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            write(stream, "")


def report_failure(error: Exception, as_json: object | None) -> None:
    """Print `as_json` if there is one, then the error. With HYDRA_FULL_ERROR=1, raise the error instead."""
    if as_json:
        print_json(as_json)
    if os.environ.get("HYDRA_FULL_ERROR") == "1":
        raise error
    say(f"Error: {describe(error)}")
