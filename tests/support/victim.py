"""Conversions in processes that are there to be killed. They fork from one that has already imported torch."""

import multiprocessing
import os
import resource
import signal
import sys
from itertools import count
from unittest import mock

import convert
from tests.support.commands import ROOT

CHANGES = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod")


def start(settings, **harm):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["convert.pipeline", "convert.jobs.runner"])
    ready = context.Event()
    process = context.Process(target=_run, args=(settings, ready), kwargs=harm)
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # Or the server would import an installed copy.
        process.start()
    assert ready.wait(120)
    return process


def _run(settings, ready, die_at_change=None, largest_file=None):
    changes = count()
    sys.addaudithook(
        lambda event, _: event in CHANGES and next(changes) == die_at_change and os.kill(os.getpid(), signal.SIGKILL)
    )
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    ready.set()
    try:
        convert.run(**settings)
    except convert.ConvertError:
        os._exit(3)
    os._exit(0)
