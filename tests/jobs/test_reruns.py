"""When an artifact is current, and what a rerun may touch."""

import os
import shutil
from pathlib import Path

import pytest

import convert
from convert import check, pipeline
from tests.support.commands import contents, imported
from tests.support.models import assert_same_logits, card_names, edit_json, hf_model, read_json, save


def stamps(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.iterdir()}


@pytest.fixture
def built(source):
    return convert.run(source=source, out="out").folder


def test_a_current_artifact_is_not_rewritten_and_needs_no_torch(source):
    first = convert.run(source=source)
    before = stamps(first.folder)
    assert "torch" not in imported(f"source={source}")
    for settings in ({}, {"dtype": "fp32"}, {"verify": False}):
        again = convert.run(source=source, **settings)
        assert (again.status, again.sample, again.verification) == ("up to date", first.sample, first.verification)
    assert stamps(first.folder) == before


def test_a_new_prompt_changes_only_the_sample(source, built):
    before = stamps(built)
    result = convert.run(source=source, out="out", sample={"prompt": "Other"})
    assert result.sample == convert.run(source=source, out="fresh", sample={"prompt": "Other"}).sample
    assert [name for name, stamp in stamps(built).items() if stamp != before[name]] == ["manifest.json"]
    assert read_json(built / "manifest.json")["sample"]["text"] == result.sample


@pytest.mark.parametrize("change", ["weights", "tokenizer", "table", "recipe", "deleted file", "force"])
def test_what_rebuilds(source, built, change, edit_table):
    if change == "weights":
        times = (source / "model.safetensors").stat()
        save(hf_model(seed=1), source)
        os.utime(source / "model.safetensors", ns=(times.st_atime_ns, times.st_mtime_ns))
    if change == "tokenizer":
        (source / "tokenizer.json").unlink()
    if change == "table":
        edit_table(lambda rules: rules["wpe.weight"].update(ops=["transpose", "transpose"]))
    if change == "deleted file":
        (built / "model.pth").unlink()
    settings = {"recipe": {"format": "safetensors"}, "force": {"force": True}}.get(change, {})
    assert convert.run(source=source, out="out", **settings).status == "built"
    assert set(contents(built)) == {"manifest.json", *read_json(built / "manifest.json")["files"]}


def test_an_unverified_artifact_never_passes_for_a_verified_one(source):
    assert convert.run(source=source, verify=False).verification is None
    result = convert.run(source=source)
    assert result.status == "built"
    assert result.verification


def test_different_recipes_never_share_a_default_folder(source, tmp_path):
    namesake = shutil.copytree(source, tmp_path / "other" / source.name)
    recipes = [{}, {"source": namesake}, {"dtype": "bf16"}, {"format": "safetensors"}, {"target": "native-kv"}]
    recipes += [{"target": "hf"}, {"target": "hf", "max_shard_size": "9kB"}, {"tokenizer": namesake}]
    assert len({convert.run(**{"source": source, "dry_run": True} | r).folder for r in recipes}) == len(recipes)


def test_a_changed_file_is_replaced_only_with_force(source, built, refused):
    original = (built / "model.pth").read_bytes()
    (built / "model.pth").write_bytes(original[::-1])
    for setting in ("verify=true", "format=safetensors"):
        assert "model.pth" in refused(f"source={source}", "out=out", setting)
    convert.run(source=source, out="out", force=True)
    assert (built / "model.pth").read_bytes() == original


def test_a_file_saved_during_the_build_is_not_replaced(source, built, monkeypatch):
    monkeypatch.setattr(pipeline, "take_sample", lambda *_: (built / "model.pth").write_text("tuned") and None)
    with pytest.raises(convert.ConvertError, match="changed after it was written"):
        convert.run(source=source, out="out", dtype="bf16")
    assert (built / "model.pth").read_text() == "tuned"


def test_the_users_files_survive_even_force(source, built):
    (built / "runs").mkdir()
    theirs = {"notes.txt": b"mine", "runs/step1.pth": b"mine too", ".hidden": b""}
    for name, content in theirs.items():
        (built / name).write_bytes(content)
    convert.run(source=source, out="out", force=True, target="hf")
    assert theirs.items() <= contents(built).items()
    assert os.listdir() == ["out"]


@pytest.mark.parametrize("name", ["model.pth", "manifest.json", "README.md"])
def test_a_file_we_did_not_write_is_never_replaced(source, refused, name):
    Path("out").mkdir()
    Path("out", name).write_text("{}")
    for setting in ("force=true", "dry_run=true"):
        assert name in refused(f"source={source}", "out=out", setting)


def test_out_may_be_the_working_directory(source):
    Path("notes.txt").write_text("mine")
    statuses = [convert.run(source=source, out=".", dtype=dtype).status for dtype in ("fp32", "bf16", "bf16")]
    assert statuses == ["built", "built", "up to date"]
    assert check.main(["."]) == 0
    assert set(os.listdir()) == {"notes.txt", "manifest.json", *read_json(Path("manifest.json"))["files"]}


def test_out_may_not_be_the_source(built, refused):
    Path("link").symlink_to(built)
    Path("weights.pth").symlink_to(built / "model.pth")
    for spelling, out in (("out", "out/"), ("out/model.pth", "link"), ("weights.pth", "out")):
        assert "where the source is" in refused(f"source={spelling}", f"out={out}", "force=true")


def test_files_get_the_umasks_permissions(source):
    before = os.umask(0o027)
    try:
        folder = convert.run(source=source, format="safetensors").folder
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o640}
    assert folder.stat().st_mode & 0o777 == 0o750


def test_an_artifact_holds_none_of_the_users_paths(source, tmp_path):
    edit_json(source / "config.json", _name_or_path=str(source))
    edit_json(source / "generation_config.json", _name_or_path=str(source))
    (source / "tokenizer_config.json").write_text(f'{{"name_or_path": "{source}", "model_max_length": 48}}')
    folder = convert.run(source=source, tokenizer=source, target="hf").folder
    assert [name for name, content in contents(folder).items() if bytes(tmp_path) in content] == []
    assert read_json(folder / "tokenizer_config.json")["model_max_length"] == 48


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "qwen3_moe"])
@pytest.mark.parametrize("settings", [{}, {"format": "safetensors", "target": "native-kv"}, {"target": "hf"}], ids=str)
def test_the_lines_in_the_card_load_the_model(family, settings, tmp_path):
    model = hf_model(family)
    folder = convert.run(source=save(model, tmp_path / "source"), **settings).folder
    assert_same_logits(card_names(folder)["model"], model)


def test_check_names_what_does_not_match(built, capsys):
    good = shutil.copytree(built, "good")
    (built / "config.json").write_text((built / "config.json").read_text().replace("2", "3"))
    (built / "tokenizer.json").unlink()
    assert check.main([good]) == 0
    assert check.main(["out", ".", "nowhere", good]) == 1
    assert capsys.readouterr().out.splitlines()[1:] == [
        "out: config.json is changed, tokenizer.json is missing",
        ".: no valid manifest.json",
        "nowhere: no such folder",
        "good: ok",
    ]


def test_a_newer_format_is_left_alone(source, built, refused):
    edit_json(built / "manifest.json", format_version=2)
    assert "newer release" in refused(f"source={source}", "out=out", "force=true")
