"""Patterns in a sweep's source= and adapter=."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from convert import pipeline
from convert.__main__ import main
from convert.config.patterns import is_pattern, matches
from tests.support.commands import write_configs
from tests.support.models import read_json, tuned


@pytest.fixture
def swept(capsys):
    def run(*arguments):
        status = main(["-m", "sample.max_new_tokens=0", *arguments])
        outcomes = json.loads(capsys.readouterr().out)
        assert status == any(outcome["status"] == "failed" for outcome in outcomes)
        return outcomes

    return run


def make_folders(*paths):
    for path in paths:
        Path(path).mkdir(parents=True)


def statuses(outcomes):
    return [outcome["status"] for outcome in outcomes]


def test_matches_come_in_natural_order_and_are_named_from_the_first_wildcard():
    make_folders("runs/r10/out/step-5", "runs/r2/out/step-1000", "runs/r2/out/step-900", "runs/.hidden/out/step-1")
    names = ["r2-out-step-900", "r2-out-step-1000", "r10-out-step-5"]
    assert [match.name for match in matches("runs/*/out/step-*")] == names
    assert [match.name for match in matches("runs/**/step-*")] == names
    Path("runs/r2/out/step-1.log").touch()
    assert [match.name for match in matches("runs/r2/out/step-*/")] == ["step-900", "step-1000"]


def test_a_path_that_exists_or_a_url_is_never_a_pattern():
    make_folders("runs/[ab]/step-1", "runs/a/step-2")
    assert not is_pattern("runs/[ab]")
    assert [match.name for match in matches("runs/[ab]/step-*")] == ["step-1"]
    assert [match.name for match in matches("runs/[ac]/step-*")] == ["a-step-2"]
    assert not is_pattern("https://huggingface.co/a/b/resolve/main/model.safetensors?download=true")
    assert not is_pattern("hf.co/a/b?library=transformers")


def test_matches_are_ordered_as_a_list_is_and_can_come_from_an_experiment(capsys):
    make_folders("runs/a/it's 1,${x}", "runs/a/it's 2")
    first, second = (os.path.join("runs", "a", name) for name in ("it's 1,${x}", "it's 2"))
    write_configs("mine", {"experiment/all": "source: runs/a/*"})

    def jobs(*arguments):
        assert main(["-m", "-cd", "mine", *arguments, "--cfg", "job"]) == 0
        return [(job["source"], job["dtype"]) for job in yaml.safe_load_all(capsys.readouterr().out)]

    expected = [(source, dtype) for source in (first, second) for dtype in ("float16", "float32")]
    assert jobs("source=runs/a/*", "dtype=fp16,fp32") == expected
    assert jobs("+experiment=all") == [(first, "source"), (second, "source")]


def test_a_later_sweep_builds_only_what_is_new(source, swept):
    shutil.copytree(source, "runs/a/checkpoint-100")
    (first,) = swept("source=runs/*/checkpoint-*")
    shutil.copytree(source, "runs/b/checkpoint-100")
    again, new = swept("source=runs/*/checkpoint-*")
    assert (again["status"], again["folder"], new["status"]) == ("up to date", first["folder"], "built")
    assert new["job"] == f"source={Path('runs/b/checkpoint-100')}"
    assert Path(new["folder"]).name.startswith("b-checkpoint-100-")
    manifest = Path(new["folder"], "manifest.json")
    assert read_json(manifest)["source"]["name"] == "b-checkpoint-100"
    assert "runs" not in manifest.read_text()


def test_each_adapter_is_a_job(source, model, swept):
    tuned(model, "gpt2", Path("runs/a/checkpoint-1"))
    shutil.copytree("runs/a", "runs/b")
    outcomes = swept(f"source={source}", "adapter=runs/*/checkpoint-*")
    for run, outcome in zip("ab", outcomes, strict=True):
        assert Path(outcome["folder"]).name.startswith(f"{run}-checkpoint-1-source-")
        assert read_json(Path(outcome["folder"], "manifest.json"))["adapter"]["name"] == f"{run}-checkpoint-1"


def test_a_pattern_needs_a_match_and_a_sweep(source, swept, refused):
    unmatched, other = swept(f"source=runs/*,{source}")
    assert "matches the pattern runs/*" in unmatched["reason"]
    assert other["status"] == "built"
    make_folders("runs/a")
    assert "Add -m" in refused("source=runs/*")


def test_a_checkpoint_that_is_unfinished_or_deleted_fails_alone(source, swept, hub, monkeypatch):
    for step in range(1, 6):
        shutil.copytree(source, f"run/checkpoint-{step}")
    os.truncate("run/checkpoint-3/model.safetensors", 5000)
    shutil.rmtree("run/checkpoint-4")
    make_folders("run/checkpoint-4")
    build = pipeline.build

    def build_while_the_trainer_deletes(*arguments):
        shutil.rmtree("run/checkpoint-1", ignore_errors=True)  # During its own job.
        shutil.rmtree("run/checkpoint-2", ignore_errors=True)  # Before its job.
        return build(*arguments)

    monkeypatch.setattr(pipeline, "build", build_while_the_trainer_deletes)
    outcomes = swept("source=run/checkpoint-*")
    assert statuses(outcomes) == ["failed"] * 4 + ["built"]
    assert not [outcome for outcome in outcomes[:4] if "Unexpected" in outcome["reason"]]
    assert "checkpoint-1" in outcomes[0]["reason"]
    assert "No such file or folder" in outcomes[1]["reason"]
    assert not hub.requests  # run/checkpoint-2 has the form of a Hub id.
    assert len(os.listdir("artifacts")) == 1
