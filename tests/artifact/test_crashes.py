"""Kills, signals, a full disk and races: never a partial artifact, never a lost one."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import namedtuple
from itertools import count
from pathlib import Path

import pytest

import convert
from convert import check
from tests.support import victim
from tests.support.commands import ROOT, contents
from tests.support.models import hf_model, save

KILLS = int(os.environ.get("KILLS", 12))


@pytest.fixture
def recipe(source):
    return {"source": source, "out": Path("out").resolve(), "sample": {"max_new_tokens": 1}, "device": "cpu"}


def finish(process):
    process.join(120)
    return process.exitcode


def assert_next_run_succeeds(recipe):
    convert.run(**recipe)
    assert check.main(["out"]) == 0
    assert os.listdir() == ["out"]


def test_kills_at_random_moments(recipe, tmp_path):
    recipe["source"] = save(hf_model(n_embd=256, n_layer=6), tmp_path / "larger")
    process, started = victim.start(recipe), time.perf_counter()
    assert finish(process) == 0
    duration, generator, killed = time.perf_counter() - started, random.Random(0), 0
    for attempt in range(20 * KILLS):
        is_rebuild = attempt % 2
        if not is_rebuild:
            shutil.rmtree("out")
        process = victim.start(recipe | {"force": True, "format": generator.choice(["pth", "safetensors"])})
        time.sleep(generator.uniform(0, duration))
        process.kill()
        killed += finish(process) == -signal.SIGKILL
        if is_rebuild or Path("out").exists():
            assert check.main(["out"]) == 0
        assert_next_run_succeeds(recipe)
        if killed == KILLS:
            break
    assert killed == KILLS


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_before_each_change_to_the_folders(recipe, can_exchange):
    convert.run(**recipe)
    Path("out/notes.txt").write_text("mine")
    for change in count():
        status = finish(victim.start(recipe | {"dtype": "bf16"}, die_at_change=change, can_exchange=can_exchange))
        if (can_exchange and sys.platform == "linux") or Path("out").exists():
            assert check.main(["out"]) == 0
        assert_next_run_succeeds(recipe)
        assert Path("out/notes.txt").read_text() == "mine"
        if status != -signal.SIGKILL:
            break
    assert status == 0
    assert change > 8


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


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
