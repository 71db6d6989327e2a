"""One job whose failure is reported, not raised."""

import os
import time
import traceback

from convert.config.settings import Settings
from convert.console.text import say
from convert.errors import describe
from convert.files.jsonfile import Json
from convert.jobs.result import FAILED, Result, outcome
from convert.jobs.runner import run_job


def attempt(label: str, settings: Settings, in_sweep: bool) -> Json:
    started = time.perf_counter()
    try:
        result, reason = run_job(settings, in_sweep), None
    except Exception as error:
        result, reason = Result(FAILED, None), describe(error)
        say(traceback.format_exc() if os.environ.get("HYDRA_FULL_ERROR") == "1" else f"Error: {reason}")
    return outcome(label, result, reason, time.perf_counter() - started, settings.shown())
