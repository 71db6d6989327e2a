"""A sweep's jobs run in a worker process, so that one which crashes takes no other with it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from convert import check, pipeline
from convert.__main__ import main
from tests.support.commands import ROOT, python, write_configs

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
ENDLESS = "sample.max_new_tokens=10000000"

# Every Python process of the sweep runs this. It acts when a job makes its staging folder, with its source mapped.
TRAINER = """
import os, signal, sys

def act(event, arguments):
    if event != "os.mkdir" or not str(arguments[0]).endswith("partial"):
        return
    with open("workers.txt", "a") as file:
        print(os.getpid(), os.environ.get("TAG"), file=file)
    if "truncated" in str(arguments[0]):
        os.truncate("runs/2-truncated/last.pth", 0)
    if "killed" in str(arguments[0]):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(act)
"""


def save_runs(model, source, *names):
    for name in names:
        Path("runs", name).mkdir(parents=True)
        shutil.copy(source / "config.json", Path("runs", name))
        torch.save(model.state_dict(), Path("runs", name, "last.pth"))


def sweep_beside_a_trainer(tmp_path, *arguments):
    """Return the outcomes, and the process id and the TAG variable of each job that began to write."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(TRAINER)
    env = {"PYTHONPATH": os.pathsep.join([str(ROOT), str(tmp_path / "site")])}
    settings = ["source=runs/*/last.pth", "dtype=bf16", "sample.max_new_tokens=0"]
    done = python("-m", "convert", "-m", *settings, *arguments, env=env)
    assert "Traceback" not in done.stderr
    workers = dict.fromkeys(tuple(line.split()) for line in Path("workers.txt").read_text().splitlines())
    return json.loads(done.stdout), list(workers)


@posix_only
@pytest.mark.parametrize(
    "launcher",
    ["hydra/launcher=basic", "hydra/launcher=joblib hydra.launcher.n_jobs=2", "hydra/launcher=submitit_local"],
)
def test_a_source_that_is_truncated_during_its_job_fails_alone(model, source, tmp_path, launcher):
    save_runs(model, source, "1", "2-truncated", "3")
    outcomes, _ = sweep_beside_a_trainer(tmp_path, *launcher.split())
    assert [outcome["status"] for outcome in outcomes] == ["built", "failed", "built"]
    assert "truncated while the job read it" in outcomes[1]["reason"]
    assert len(os.listdir("artifacts")) == 2
    assert check.main([outcomes[0]["folder"], outcomes[2]["folder"]]) == 0


@posix_only
def test_one_worker_runs_the_jobs_until_it_is_killed(model, source, tmp_path):
    save_runs(model, source, "1", "2-killed", "3", "4")
    outcomes, workers = sweep_beside_a_trainer(tmp_path)
    assert [outcome["status"] for outcome in outcomes] == ["built", "failed", "built", "built"]
    assert "memory runs out" in outcomes[1]["reason"]
    assert len(workers) == 2


def test_each_job_has_its_own_environment(model, source, tmp_path):
    save_runs(model, source, "1")
    experiment = "target: NAME\nhydra: {job: {env_set: {TAG: NAME}}}"
    write_configs("mine", {f"experiment/{name}": experiment.replace("NAME", name) for name in ("hf", "native")})
    _, workers = sweep_beside_a_trainer(tmp_path, "-cd", "mine", "+experiment=hf,native")
    assert [tag for _, tag in workers] == ["hf", "native"]


@posix_only
@pytest.mark.parametrize("stop", ["Ctrl-C", "SIGKILL"])
def test_the_worker_cleans_up_and_ends_with_its_sweep(source, stop):
    command = [sys.executable, "-m", "convert", "-m", f"source={source}", "dtype=fp32,bf16", ENDLESS]
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env, start_new_session=True) as run:
        while not list(Path().glob("artifacts/*/partial/config.json")):
            assert run.poll() is None
            time.sleep(0.05)
        if stop == "Ctrl-C":
            os.killpg(run.pid, signal.SIGINT)  # As a terminal does.
        else:
            run.kill()
        _, report = run.communicate(timeout=60)  # The pipe stays open for as long as the worker lives.
    assert "Traceback" not in report
    assert "[2/2]" not in report
    assert os.listdir("artifacts") == []


@pytest.mark.parametrize("stage", ["emit", "verify", "describe", "publish"])
def test_a_source_that_is_overwritten_in_place_is_never_published(source, stage, monkeypatch, capsys):
    """The file keeps its inode, its size and its modification time."""
    weights = source / "model.safetensors"
    before = weights.stat()
    run_stage = getattr(pipeline, stage)

    def overwrite_first(*arguments):
        with weights.open("r+b") as file:
            file.seek(-64, os.SEEK_END)
            file.write(bytes(64))
        if sys.platform != "win32":  # Windows keeps no time of the last change beside that of the last write.
            os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
        return run_stage(*arguments)

    monkeypatch.setattr(pipeline, stage, overwrite_first)
    assert main(["-m", f"source={source}", "sample.max_new_tokens=0"]) == 1
    (outcome,) = json.loads(capsys.readouterr().out)
    assert "model.safetensors changed while it was being converted" in outcome["reason"]
    assert os.listdir("artifacts") == []
