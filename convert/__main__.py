"""python -m convert: run one conversion or a sweep, and report on it."""

import os
import signal
import sys
import threading
from argparse import Namespace
from contextlib import suppress
from typing import Any

from convert.config.overrides import config_folders, from_command_line, parse_options
from convert.config.search import option_names, searching
from convert.console.command import STOP_SIGNALS, report_failure, run_and_exit
from convert.console.text import help_page, print_json, say, show
from convert.errors import describe
from convert.version import __version__


def main(arguments: list[str]) -> int:
    try:
        options = parse_options(arguments)
        with searching(config_folders(options)):
            return _command(options)
    except Exception as error:
        from convert.jobs.result import failure

        refusal = failure(None, describe(error))
        if "--json" not in arguments:
            report_failure(error, None)
        elif "-m" in arguments or "--multirun" in arguments:
            report_failure(error, [refusal])
        else:
            report_failure(error, refusal)
        return 1


def _command(options: Namespace) -> int:
    """Do what the options ask for, and return the exit status. Each branch imports only what it needs."""
    if options.help:
        lists = {group: option_names(group) for group in ("model", "experiment", "mapping")}
        show(help_page(**lists), end="")
        return 0
    if options.version:
        show(__version__)
        return 0

    overrides = [from_command_line(setting, options.multirun) for setting in options.settings]
    if options.cfg or options.info or options.hydra_help:
        show(_hydra_page(options, overrides), end="")
        return 0
    if options.multirun:
        return _sweep(overrides, options.config_name, options.json)
    return _single(overrides, options.config_name, options.json)


def _hydra_page(options: Namespace, overrides: list[str]) -> str:
    from convert.config.pages import config_page, hydra_help_page, info_page

    if options.hydra_help:
        return hydra_help_page()
    if options.info:
        return info_page(options.info, overrides, options.config_name)
    return config_page(options, overrides)


def _single(overrides: list[str], config_name: str, as_json: bool) -> int:
    from convert.config.compose import compose
    from convert.config.jobs import label
    from convert.jobs.result import FAILED
    from convert.jobs.runner import attempt, run_job

    settings = compose(overrides, config_name)
    if as_json:
        outcome = attempt(label(overrides), settings, in_sweep=False)
        print_json(outcome)
        return 1 if outcome["status"] == FAILED else 0
    result = run_job(settings)
    if result.sample is not None:
        show(result.sample)
    return 0


def _sweep(overrides: list[str], config_name: str, as_json: bool) -> int:
    from convert.jobs.result import FAILED
    from convert.jobs.sweep import run_sweep
    from convert.jobs.sweep_table import sweep_report

    outcomes = run_sweep(overrides, config_name)
    if as_json or not sys.stdout.isatty():
        print_json(outcomes)
    say("", sweep_report(outcomes, overrides))
    has_failure = any(outcome["status"] == FAILED for outcome in outcomes)
    return 1 if has_failure else 0


def _stop(number: int, _: object) -> None:
    """Handle a signal by raising SystemExit, so that the clean-up runs."""
    for other in STOP_SIGNALS:
        signal.signal(other, signal.SIG_DFL)  # A second signal ends the clean-up too.
    with suppress(OSError):  # Standard error may be a closed pipe.
        os.write(2, b"\nInterrupted.\n")
    sys.exit(128 + number)


def _stop_again(unraisable: Any) -> None:
    """Send the signal again if its SystemExit was raised inside a finaliser, where Python drops exceptions."""
    error = unraisable.exc_value
    if not isinstance(error, SystemExit) or not isinstance(error.code, int):
        sys.__unraisablehook__(unraisable)
        return
    number = error.code - 128
    signal.signal(number, _stop)
    threading.Timer(0.05, signal.raise_signal, [number]).start()


if __name__ == "__main__":
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, _stop)
    sys.unraisablehook = _stop_again
    run_and_exit(main)
