"""Which files are the model, and what happens when they change."""

import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.utils.serialization

import convert
from convert import pipeline
from tests.support.models import as_bin, assert_same_logits, book_model, byte_tokenizer, hf_model, save


@pytest.fixture
def sharded(model, tmp_path):
    return save(model, tmp_path / "sharded", max_shard_size="30KB")


@pytest.mark.parametrize("stray", ["model.safetensors", "pytorch_model.bin", "model.pth", "tuned.pt"])
def test_two_candidates_are_asked_about_and_the_named_one_is_used(sharded, model, stray, refused, tmp_path):
    other = hf_model(seed=1)
    if stray.endswith("safetensors"):
        (save(other, tmp_path / "other") / stray).rename(sharded / stray)
    else:
        torch.save(other.state_dict(), sharded / stray)
    message = refused(f"source={sharded}")
    assert stray in message
    assert "model.safetensors.index.json" in message
    for name, meant in (("model.safetensors.index.json", model), (stray, other)):
        assert_same_logits(book_model(convert.run(source=sharded / name).folder), meant)


def test_a_clone_in_both_formats_and_a_trainers_state_are_one_model(source, model):
    torch.save(model.state_dict(), source / "pytorch_model.bin")
    for name in ("optimizer.pt", "scheduler.pt", "training_args.bin", "rng_state_0.pth", "._model.safetensors"):
        torch.save({"step": 1}, source / name)
    assert_same_logits(book_model(convert.run(source=source).folder), model)


@pytest.mark.parametrize("verify", ["true", "false"])
def test_a_pth_is_held_against_its_crcs(source, model, refused, verify):
    as_bin(source, model.state_dict())
    path, start = source / "pytorch_model.bin", model.transformer.wpe.weight.detach().numpy().tobytes()[:64]
    path.write_bytes(path.read_bytes().replace(start, bytes(64)))
    assert "fails its CRC" in refused(f"source={source}", f"verify={verify}")


def test_a_pth_saved_without_crcs(source, model):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        as_bin(source, model.state_dict())
    assert_same_logits(book_model(convert.run(source=source).folder), model)


@pytest.mark.parametrize("stage", ["verify", "sample"])
@pytest.mark.parametrize("how", ["replaced", "overwritten"])
def test_a_source_that_changes_during_the_run(source, tmp_path, monkeypatch, refused, how, stage):
    path, newer = source / "model.safetensors", hf_model(seed=1)
    content, before = (save(newer, tmp_path / "newer") / path.name).read_bytes(), path.stat()
    original = getattr(pipeline, stage)

    def save_then_go_on(*arguments):
        if how == "replaced":
            path.unlink()
        with path.open("r+b" if path.exists() else "wb") as file:
            file.write(content)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        return original(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(pipeline, stage, save_then_go_on)
        assert "changed while it was being converted" in refused(f"source={source}")
    assert_same_logits(book_model(convert.run(source=source).folder), newer)


def test_calls_from_threads_leave_the_callers_state_alone(source, model):
    def state():
        backends = torch.backends
        precision = backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision
        with ThreadPoolExecutor(1) as fresh:
            threads = torch.get_num_threads(), fresh.submit(torch.get_num_threads).result()
        return threads, precision, backends.mkldnn.enabled, list(warnings.filters)

    as_bin(source, model.state_dict())
    convert.run(source=source)
    before = state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: convert.run(source=source, out=Path(str(n)), dtype="bf16"), range(8)))
    assert {result.status for result in results} == {"built"}
    assert state() == before


def test_a_named_file_is_used_or_refused_but_never_passed_over(source, refused):
    for name in ("config", "tokenizer"):
        shutil.copy(source / f"{name}.json", source / f"{name}.new")
    shutil.copy(source / "config.json", source / "config-v2.json")
    assert "read only as config.json" in refused(f"source={source / 'config-v2.json'}")
    assert "name ends in" in refused(f"source={source}", f"tokenizer={source / 'tokenizer.new'}")
    (source / "chat_template.jinja").write_text("{{ messages }}")
    byte_tokenizer().model.save(".", "my")
    result = convert.run(source=source, tokenizer="my-vocab.json", target="hf")
    assert (result.folder / "vocab.json").read_bytes() == Path("my-vocab.json").read_bytes()
    assert "the source's chat template" in result.left_out[0]


def test_a_stray_generation_config_does_not_vouch_for_a_tokenizer(tmp_path):
    large = save(hf_model(vocab_size=2000), tmp_path / "large")
    (large / "config.json").unlink()
    assert "it has 257 tokens" in convert.run(source=large, n_heads=2).left_out[0]
