import json
import os
from pathlib import Path

import pytest

from convert import check
from convert.__main__ import main
from convert.jobs.sweep_task import SweepTask
from tests.support.commands import python, write_configs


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
    assert "hydra/launcher" in refused("-m", "hydra/launcher=nothing")
    assert "'abc'" in refused("-m", "n_heads=2,abc")
    assert "Use out=" in refused("-m", "hydra.job.chdir=true")
    assert "Add -m" in refused("hydra/launcher=joblib")


def test_an_unknown_preset_or_a_broken_experiment_fails_alone(source, capsys):
    write_configs("mine", {"experiment/broken": "dtype: [", "experiment/fine": "dtype: bf16"})
    assert main(["-m", "-cd", "mine", "+experiment=glob(*)", "model=gpt2-larg,gpt2", f"source={source}"]) == 1
    outcomes = json.loads(capsys.readouterr().out)
    assert [outcome["status"] for outcome in outcomes] == ["failed", "failed", "failed", "built"]
    assert "not valid YAML" in outcomes[1]["reason"]
    assert "Did you mean gpt2-large?" in outcomes[2]["reason"]
    assert outcomes[2]["job"] == f"experiment=fine model=gpt2-larg source={source}"
    assert main(["-m", "model=nothing"]) == 1
    assert [outcome["status"] for outcome in json.loads(capsys.readouterr().out)] == ["failed"]


def test_jobs_that_would_share_a_folder_are_refused(source, refused):
    write_configs("mine", {"experiment/a": "license: mit", "experiment/b": "license: apache-2.0"})
    message = refused("-m", "-cd", "mine", "+experiment=glob(*)", f"source={source}")
    assert "would share a folder" in message
    assert f"experiment=a source={source} and experiment=b" in message
    assert "would share a folder" in refused("-m", "model=gpt2,gpt2-small")
    assert "matches nothing" in refused("-m", "+experiment=glob(*)")


def test_jobs_that_turn_out_to_share_a_folder_fail(source, capsys):
    write_configs("mine", {"experiment/a": "license: mit", "experiment/b": "dtype: float32"})
    assert main(["-m", "-cd", "mine", "+experiment=a,b", f"source={source}"]) == 1
    assert all("wrote one folder" in outcome["reason"] for outcome in json.loads(capsys.readouterr().out))


def test_several_samples_share_one_artifact(source, capsys):
    assert main(["-m", f"source={source}", "sample.prompt='Hello, you','null'"]) == 0
    first, second = json.loads(capsys.readouterr().out)
    assert (first["status"], second["status"]) == ("built", "up to date")
    assert second["sample"].startswith("null")


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_workers_have_the_search_path(source, launcher):
    files = {"experiment/run": f"source: {source}", "mapping/gpt2": "extends: gpt2\nignore: [1]"}
    arguments = ["hydra.searchpath=[mine]", "+experiment=glob(*)", f"hydra/launcher={launcher}"]
    write_configs("mine", files)
    done = python("-m", "convert", "-m", *arguments)
    (outcome,) = json.loads(done.stdout)
    assert "mapping/gpt2.yaml is not a valid table" in outcome["reason"], done.stderr


def test_a_terminal_gets_the_table_alone(source, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert main(["-m", f"source={source}"]) == 0
    out, err = capsys.readouterr()
    assert (out, "Status" in err) == ("", True)
    assert main(["-m", f"source={source}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["status"] == "up to date"
