"""python -m convert.diff"""

import json
import shutil
from pathlib import Path

import pytest
import torch

import convert
from convert import diff
from tests.support.commands import contents, python
from tests.support.models import LLAMA3_ROPE, byte_tokenizer, edit_json, edit_tensors, hf_model, save, state_dict


@pytest.fixture
def compared(capsys):
    def run(*arguments):
        capsys.readouterr()
        before, status = contents("."), diff.main(["--json", *map(str, arguments)])
        report = json.loads(capsys.readouterr().out)
        assert status == {True: 0, False: 1, None: 2}[report["same"]]
        assert contents(".") == before
        return report

    return run


@pytest.mark.parametrize("target", ["native", "hf", "gguf"])
@pytest.mark.parametrize(
    ("family", "changes"),
    [("gpt2", {"n_inner": 40}), ("llama", {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0}}), ("qwen3", {})],
    ids=str,
)
def test_a_model_is_the_same_in_every_layout(family, changes, target, tmp_path, compared):
    source = save(hf_model(family, **changes), tmp_path / "source")
    report = compared(source, convert.run(source=source, target=target).folder)
    assert report["same"], report
    assert report["logit_difference"] < 1e-4


def test_one_changed_value_setting_or_token(source, compared):
    folder = convert.run(source=source).folder
    edit_tensors(source, lambda tensors: tensors["transformer.h.1.attn.c_attn.weight"][3, 50].add_(0.5))
    report = compared(folder, source)
    changed = {"changed": 1, "values": 576, "largest": pytest.approx(0.5)}
    assert (report["tensors"], report["config"], report["tokenizer"]) == (
        {"trf_blocks.1.att.W_value.weight": changed},
        {},
        [],
    )
    assert report["logit_difference"] > 1e-3

    edit_json(source / "config.json", n_head=4)
    definition = json.loads(byte_tokenizer().to_str())
    definition["model"]["vocab"] |= {"!": 1, '"': 0}
    (source / "tokenizer.json").write_text(json.dumps(definition))
    report = compared(folder, source)
    assert report["config"]["n_heads"] == [2, 4]
    assert report["tokenizer"] == ["2 ids stand for other text, the first being 0"]


def test_bare_weights_are_read_with_the_other_sides_config(source, compared):
    torch.save(state_dict(convert.run(source=source).folder), "model.pth")
    byte_tokenizer().save("tokenizer.json")
    for report in (compared("model.pth", source), compared(source, "model.pth")):
        assert report["same"]
        assert "has no config" in report["notes"][0]
    assert compared("model.pth", "model.pth", "n_heads=2")["same"]


def test_trouble(source, compared):
    assert "No such file" in compared(source, "./nowhere")["reason"]
    assert "Name two" in compared(source)["reason"]


def test_gpt2_small_its_native_artifact_and_its_gguf_are_the_same():
    native, as_gguf = (convert.run(target=t, sample={"max_new_tokens": 0}).folder for t in ("native", "gguf"))
    for pair in (("gpt2-small", native), (native, as_gguf)):
        done = python("-m", "convert.diff", *pair)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "Same model."), done
    with Path(as_gguf, "model.gguf").open("r+b") as file:
        file.seek(-4000, 2)
        file.write(b"\0\0\0\0")
    assert "1 of " in python("-m", "convert.diff", "gpt2-small", as_gguf).stdout


def test_a_missing_merge_an_extra_template_and_a_nan(source, tmp_path, compared):
    definition = json.loads(byte_tokenizer().to_str())
    definition["model"]["vocab"]["zq"] = definition["model"]["vocab"].pop("~")
    edit_tensors(source, lambda tensors: tensors["transformer.ln_f.bias"][0].fill_(torch.nan))
    (source / "tokenizer.json").write_text(json.dumps(definition))
    other = shutil.copytree(source, tmp_path / "other")
    assert compared(source, other)["same"]
    definition["model"]["merges"] = [["z", "q"]]
    (other / "tokenizer.json").write_text(json.dumps(definition))
    (other / "additional_chat_templates").mkdir()
    (other / "additional_chat_templates/tool.jinja").write_text("{{ tools }}")
    merge, template = compared(source, other)["tokenizer"]
    assert "other ids" in merge
    assert "tool.jinja differs" in template


def test_own_tables_and_a_typed_head_count(source, compared):
    folder = convert.run(source=source).folder
    edit_tensors(source, lambda tensors: tensors | {"loss_scale": torch.ones(1)})
    Path("mine/mapping").mkdir(parents=True)
    Path("mine/mapping/gpt2.yaml").write_text("{extends: gpt2, ignore: [loss_scale]}")
    assert "extra: loss_scale" in compared(source, folder)["reason"]
    assert compared("--config-dir", "mine", source, folder)["same"]
    torch.save(state_dict(folder), "model.pth")
    Path("config.json").write_text('{"lr": 0.1}')
    assert compared("model.pth", folder, "n_heads=4")["config"]["n_heads"] == [4, 2]
