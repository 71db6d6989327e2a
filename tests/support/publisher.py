"""Publishes made-up artifacts, here or in a process of its own. Needs no compiled package, so it runs under Wine."""

import errno
import hashlib
import os
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

from convert.artifact.destination import Destination
from convert.artifact.manifest import MANIFEST, Manifest
from convert.files.digests import Digests
from tests.support.commands import ROOT

OLD = {"model.pth": b"old", "config.json": b"{}", "templates/config.json": b"old one", "gone/a": b"a"}
NEW = {"model.safetensors": b"new", "config.json": b"{ }", "templates/config.json": b"new one", "more/b": b"b"}
KILLED = 9


def manifest_of(files):
    digests = {name: {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)} for name, data in files.items()}
    return Manifest("gpt2", {}, None, {}, digests, {}, None, None)


def whole(files):
    return files | {MANIFEST: manifest_of(files).to_bytes()}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def publish(folder, files, force=False, meanwhile=lambda: None):
    destination = Destination(folder)
    with closing(Digests()) as digests, destination.held():
        write(destination.staging(), whole(files))
        meanwhile()
        destination.guard(whole(files), force, digests)
        destination.publish()


def start(function, *arguments):
    """Calls one of the functions below in a new process."""
    code = f"import sys, {__name__} as module; module.{function.__name__}(*sys.argv[1:])"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def die_at_change(folder, number):
    changes = count()

    def hook(event, _):
        if event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir") and next(changes) == int(number):
            os._exit(KILLED)

    sys.addaudithook(hook)
    publish(Path(folder), NEW)


def pause_before_publishing(folder):
    publish(Path(folder), NEW, meanwhile=lambda: (print("staged", flush=True), input()))


def count_up(folder, times):
    """Loses a count unless runs take turns."""
    destination, counter = Destination(Path(folder)), Path(folder, "counter")
    for _ in range(int(times)):
        with destination.held():
            number = int(counter.read_bytes()) if counter.exists() else 0
            write(destination.staging(), whole({"counter": b"%d" % (number + 1)}))
            destination.publish()


def failing(number):
    def fail(*_, **__):
        raise OSError(number, errno.errorcode[number])

    return fail
