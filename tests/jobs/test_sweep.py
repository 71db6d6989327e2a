import json
import os
from pathlib import Path

import pytest

from convert import check
from convert.__main__ import main
from convert.jobs.sweep_task import SweepTask
from tests.support.commands import python


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_one_failure_stops_no_other_job(source, tmp_path, launcher):
    (tmp_path / "empty").mkdir()
    arguments = [f"source={tmp_path / 'empty'},{source}", "dtype=FP32,bf16", "out=all", "sample.prompt=Hi, ${you}"]
    done = python("-m", "convert", "-m", f"hydra/launcher={launcher}", *arguments)
    outcomes = json.loads(done.stdout)
    assert done.returncode == 1
    assert [outcome["status"] for outcome in outcomes] == ["failed", "failed", "built", "built"], done.stderr
    assert "holds no weights" in outcomes[0]["reason"]
    assert outcomes[3]["job"] == f"source={source} dtype=bf16"
    assert outcomes[3]["folder"].endswith("bfloat16")
    assert outcomes[3]["sample"].startswith("Hi, ${you}")
    table = done.stderr.splitlines()[-4:]
    assert all(outcome["status"] in row for outcome, row in zip(outcomes, table, strict=True))
    assert "holds no weights" in table[0]
    assert "Traceback" not in done.stderr
    assert os.listdir() == ["all"]
    assert len(os.listdir("all")) == 2
    assert check.main([outcome["folder"] for outcome in outcomes[2:]]) == 0


def test_a_second_sweep_is_up_to_date(source, capsys):
    source = source.rename(source.with_name("a,b"))
    for status in ("built", "up to date"):
        assert main(["-m", f"source={source}", "format=pth,safetensors"]) == 0
        assert [outcome["status"] for outcome in json.loads(capsys.readouterr().out)] == [status] * 2


def test_a_launcher_that_loses_a_job_still_reports_the_others(source, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = SweepTask.__call__
    monkeypatch.setattr(SweepTask, "__call__", lambda task, job: run(task, job) if job.dtype == "fp32" else 1 / 0)
    assert main(["-m", f"source={source}", "dtype=fp16,fp32"]) == 1
    lost, built = json.loads(capsys.readouterr().out)
    assert "launcher returned no result" in lost["reason"]
    assert Path(built["folder"]).is_dir()


def test_a_mistyped_sweep_is_refused_whole(refused):
    assert "Did you mean gpt2-large?" in refused("-m", "model=gpt2,gpt2-larg")
    assert "hydra/launcher" in refused("-m", "hydra/launcher=nothing")
    assert "'abc'" in refused("-m", "n_heads=2,abc")
    assert "Use out=" in refused("-m", "hydra.job.chdir=true")
    assert "Add -m" in refused("hydra/launcher=joblib")
