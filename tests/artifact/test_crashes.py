"""Kills, signals, a full disk and races: never a partial artifact, never a lost one."""

import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, namedtuple
from itertools import count, cycle, islice
from pathlib import Path

import pytest

import convert
from convert import check
from tests.support import victim
from tests.support.commands import ROOT, contents, python
from tests.support.models import hf_model, read_json, save

KILLS = int(os.environ.get("KILLS", 12))
THEIRS = {"notes.txt": b"mine", "runs/step1.pth": b"mine too"}
SAVING_PROGRAM = """
import pathlib, time
step = 0
while not pathlib.Path("../stop").exists():
    pathlib.Path(f"step-{step}").write_text(str(step))
    step += 1
    time.sleep(0.002)
print(step)
"""


@pytest.fixture
def recipe(source):
    return {"source": source, "out": Path("out").resolve(), "sample": {"max_new_tokens": 1}, "device": "cpu"}


def finish(process):
    process.join(120)
    return process.exitcode


def add_their_files():
    Path("out/runs").mkdir(parents=True)
    for name, content in THEIRS.items():
        Path("out", name).write_bytes(content)


def identities():
    return [Path("out", name).stat().st_ino for name in (".", *THEIRS)]


def assert_next_run_succeeds(recipe, theirs):
    convert.run(**recipe)
    assert check.main(["out"]) == 0
    assert os.listdir() == ["out"]
    assert not list(Path("out").glob(".*"))
    ours = {"manifest.json", *read_json(Path("out/manifest.json"))["files"]}
    assert {name: content for name, content in contents("out").items() if name not in ours} == theirs


def test_kills_at_random_moments(recipe, tmp_path):
    recipe["source"] = save(hf_model(n_embd=256, n_layer=6), tmp_path / "larger")
    process, started = victim.start(recipe), time.perf_counter()
    assert finish(process) == 0
    duration, generator, killed = time.perf_counter() - started, random.Random(0), Counter()
    for state in islice(cycle(["absent", "only theirs", "built", "built"]), 20 * KILLS):
        if state != "built":
            shutil.rmtree("out")
        if state == "only theirs":
            add_their_files()
        before = state == "absent" or identities()
        process = victim.start(recipe | {"force": True, "format": generator.choice(["pth", "safetensors"])})
        time.sleep(generator.uniform(0, duration))
        process.kill()
        killed[state] += finish(process) == -signal.SIGKILL
        if state == "absent":
            assert not Path("out").exists() or check.main(["out"]) == 0
            assert_next_run_succeeds(recipe, {})
        else:
            assert identities() == before
            assert_next_run_succeeds(recipe, THEIRS)
        if killed.total() - killed["absent"] == KILLS:
            break
    assert killed.total() - killed["absent"] == KILLS


def test_a_kill_before_each_change_to_the_folder(recipe):
    add_their_files()
    before, verdicts = identities(), set()
    convert.run(**recipe)
    for change in count():
        status = finish(victim.start(recipe | {"format": "safetensors"}, die_at_change=change))
        verdicts.add(check.main(["out"]))
        assert identities() == before
        assert_next_run_succeeds(recipe, THEIRS)
        if status != -signal.SIGKILL:
            break
    assert (status, verdicts) == (0, {0, 1})


@pytest.mark.parametrize("is_rebuild", [False, True])
def test_a_program_that_saves_into_the_folder_loses_nothing(recipe, is_rebuild):
    Path("out").mkdir()
    if is_rebuild:
        convert.run(**recipe)
    with subprocess.Popen([sys.executable, "-c", SAVING_PROGRAM], cwd="out", stdout=subprocess.PIPE) as program:
        try:
            wait_until(Path("out/step-0").exists)
            assert convert.run(**recipe, force=True).status == "built"
        finally:
            Path("stop").touch()
        saved = int(program.communicate(timeout=60)[0])
    Path("stop").unlink()
    assert_next_run_succeeds(recipe, {f"step-{step}": b"%d" % step for step in range(saved)})


def test_a_write_that_fails_leaves_the_old_artifact(recipe):
    before = contents(convert.run(**recipe).folder.parent)
    assert finish(victim.start(recipe | {"force": True}, largest_file=50_000)) == 3
    assert contents(".") == before


def test_free_space_is_checked_before_the_write(source, refused, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "1 kB free" in refused(f"source={source}")


def test_every_file_is_synced_before_the_folder_appears(recipe, monkeypatch):
    early, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (Path("out").exists() or early.add(os.fstat(fd).st_ino), fsync(fd)))
    folder = convert.run(**recipe).folder
    assert {path.stat().st_ino for path in (folder, *folder.iterdir())} <= early


def test_a_disk_fault_that_only_an_early_sync_meets_publishes_nothing(source, refused, monkeypatch):
    faults, fsync = [OSError(errno.EIO, "Input/output error")], os.fsync

    def failing_once(descriptor):
        if faults:
            raise faults.pop()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing_once)
    assert "Input/output error" in refused(f"source={source}", "out=out")


def test_runs_on_one_folder_take_turns(recipe):
    processes = [victim.start(recipe | {"force": True, "dtype": dtype}) for dtype in ("fp32", "bf16", "fp16") * 2]
    assert [finish(process) for process in processes] == [0] * 6
    assert check.main(["out"]) == 0
    assert os.listdir() == ["out"]


@pytest.mark.parametrize(
    ("stop", "flags"),
    [
        (signal.SIGINT, []),
        (signal.SIGTERM, []),
        (signal.SIGINT, ["-m"]),
        (signal.SIGTERM, ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]),
        (signal.SIGTERM, ["-m", "hydra/launcher=submitit_local"]),
    ],
    ids=str,
)
def test_a_signal_exits_and_cleans_up(source, stop, flags):
    endless = [f"source={source}", "sample.max_new_tokens=10000000"]
    command = [sys.executable, "-m", "convert", *flags, *endless]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PYTHONPATH": ROOT}) as run:
        wait_until(lambda: list(Path().glob("artifacts/*/partial/config.json")))
        run.send_signal(stop)
        assert run.wait(60) == 128 + stop
        assert "Traceback" not in run.stderr.read()
    wait_until(lambda: os.listdir() == ["artifacts"] and not os.listdir("artifacts"))


def test_a_signal_that_lands_in_a_finaliser_still_stops_the_run():
    program = """
import runpy, signal, time
from convert.config import overrides
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
def parse(_):
    Doomed()
    for _ in range(200):
        time.sleep(0.05)
overrides.parse_options = parse
runpy.run_module("convert", run_name="__main__")
"""
    assert python("-c", program).returncode == 128 + signal.SIGTERM


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
