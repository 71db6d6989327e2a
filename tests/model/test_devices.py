"""A second device: one that works, and ones that cannot do the work."""

import json

import pytest
import torch
import transformers

import convert
from convert import diff
from convert.__main__ import main
from convert.config.compose import compose
from convert.model import devices, streamed
from tests.support.card import CARD
from tests.support.hub import REPO
from tests.support.models import SIZES, hf_model, save, token_ids, tuned

RUNS = [("gpt2", "target=gguf dtype=fp16")]  # tests/conformance runs each family and target on the card.
RUNS += [("gpt2", "sample.temperature=0.8 sample.top_k=9"), ("llama", "sample.temperature=1 dtype=bf16")]


def assert_runs_as_on_the_cpu(card, capsys, *arguments):
    outcomes = []
    for device in ("cpu", "cuda"):
        with card:
            assert main(["--json", *arguments, f"device={device}", f"out={device}/out", "sample.max_new_tokens=4"]) == 0
        outcomes.append(json.loads(capsys.readouterr().out))
        assert (card.operations > 100) == (device == "cuda")
    assert outcomes[0]["files"] == outcomes[1]["files"]
    assert outcomes[0]["sample"] == outcomes[1]["sample"]


@pytest.mark.parametrize(("family", "settings"), RUNS)
def test_the_command_load_and_diff_on_a_card(family, settings, card, tmp_path, capsys):
    source = save(hf_model(family, **({"n_embd": 32} if family == "gpt2" else {})), tmp_path / "source")
    assert_runs_as_on_the_cpu(card, capsys, f"source={source}", *settings.split())
    with card:
        model, _ = convert.load("cuda/out", device="cuda")
        assert model(token_ids(5).to(CARD)).device == CARD
        assert diff.main(["cpu/out", "cuda/out", "device=cuda"]) == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_lora_and_a_folded_scale_on_a_card(dtype, card, tmp_path, capsys):
    model = hf_model(scale_attn_by_inverse_layer_idx=True)
    tuned(model, "gpt2", "adapter", target_modules=["wte", "c_attn"])
    source = save(model, tmp_path / "source")
    assert_runs_as_on_the_cpu(card, capsys, f"source={source}", "adapter=adapter", f"dtype={dtype}")


def test_a_classifier_on_a_card(card, tmp_path, capsys):
    config = transformers.GPT2Config(**SIZES["gpt2"], vocab_size=257)
    source = save(transformers.GPT2ForSequenceClassification(config), tmp_path / "source")
    assert_runs_as_on_the_cpu(card, capsys, f"source={source}")


def test_cuda_is_the_current_card_and_mps_has_a_number(monkeypatch):
    monkeypatch.setattr(devices, "accelerators", lambda: ["cuda:0", "cuda:1", "mps"])
    monkeypatch.setattr(devices, "_fault", lambda _: None)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    chosen = [str(devices.choose_device(compose([f"device={name}"]).device)) for name in ("cuda", "auto", "mps:0")]
    assert chosen == ["cuda:1", "cuda:1", "mps"]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_callers_default_device_and_dtype_change_nothing(family, tmp_path):
    source, ids = save(hf_model(family), tmp_path / "source"), token_ids(5)
    expected = convert.run(source=source, out="plain")
    try:
        torch.set_default_device("meta")
        torch.set_default_dtype(torch.float64)
        found = convert.run(source=source, out="other/plain")
        assert convert.load(found.folder)[0](ids).is_cpu
        assert (torch.get_default_device().type, torch.get_default_dtype()) == ("meta", torch.float64)
    finally:
        torch.set_default_device(None)
        torch.set_default_dtype(torch.float32)
    assert (found.files, found.sample) == (expected.files, expected.sample)


def test_tf32_still_follows_the_global_setting_after_a_run(source):
    try:
        torch.backends.fp32_precision = "tf32"
        convert.run(source=source)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


@pytest.fixture
def broken_card(monkeypatch):
    ones = torch.ones

    def without_kernels(*shape, device=None, **options):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "ones", without_kernels)


def test_auto_passes_over_a_card_that_cannot_run(source, broken_card, capsys):
    assert convert.run(source=source).verification["device"] == "cpu"
    assert "Passing over cuda:0, which cannot run: CUDA error: no kernel image" in capsys.readouterr().err


def test_a_named_one_is_refused_before_the_download(hub, broken_card, refused):
    assert "no kernel image" in refused(f"source={REPO}", "device=cuda")
    assert not hub.downloads()


def test_a_model_that_does_not_fit_the_card_is_sampled_on_the_cpu(source, monkeypatch, capsys):
    def run_out(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB")

    expected = convert.run(source=source, device="cpu", out="cpu").sample
    monkeypatch.setattr(devices, "choose_device", lambda _: torch.device("cuda:0"))
    monkeypatch.setattr(streamed, "CopiedWeights", run_out)
    result = convert.run(source=source, verify=False)
    assert (result.status, result.sample) == ("built", expected)
    assert "does not fit in the memory of cuda:0" in capsys.readouterr().err


def test_copies_of_transposed_weights_are_contiguous(source):
    loaded, _ = convert.load(convert.run(source=source, target="hf").folder)
    assert all(parameter.is_contiguous() for parameter in loaded.parameters())
