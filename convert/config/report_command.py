"""The argument handling that convert.inspect and convert.diff share."""

from collections.abc import Callable

from convert.config.overrides import config_folders, parse_options
from convert.config.search import searching
from convert.console.command import report_failure
from convert.console.text import say
from convert.errors import describe
from convert.files.disk import Json

# Takes the positional arguments and whether --json was given. Prints the report, and returns the exit status.
type PrintReport = Callable[[list[str], bool], int]


def run_report(
    arguments: list[str], print_report: PrintReport, help_text: str, failure_json: Json, failure_status: int
) -> int:
    """Run a command with the user's config folders on the search path, and return its exit status."""
    try:
        options = parse_options(arguments)
        if options.help:
            say(help_text)
            return 0
        names = [name for name in options.settings if "hydra.searchpath=" not in name]
        with searching(config_folders(options)):
            return print_report(names, options.json)
    except Exception as error:
        refusal = failure_json | {"reason": describe(error)}
        report_failure(error, refusal if "--json" in arguments else None)
        return failure_status
