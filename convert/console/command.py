"""What every entry point does around its own work."""

import gc
import io
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from convert.allocator import limit_kept_memory
from convert.console.text import print_json, say
from convert.errors import describe


def run_and_exit(main: Callable[[list[str]], int]) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    # Collecting among torch's objects, as they are imported and again at exit, takes half a second.
    gc.set_threshold(1_000_000)
    limit_kept_memory()
    status = main(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def report_failure(error: Exception, as_json: object | None) -> None:
    if as_json:
        print_json(as_json)
    if os.environ.get("HYDRA_FULL_ERROR") == "1":
        raise error
    say(f"Error: {describe(error)}")
