"""Devices that are present and cannot do the work."""

import pytest
import torch

import convert
from convert.inference import devices, streamed
from tests.support.hub import REPO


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
    monkeypatch.setattr(streamed, "with_copies", run_out)
    result = convert.run(source=source, verify=False)
    assert (result.status, result.sample) == ("built", expected)
    assert "does not fit in the memory of cuda:0" in capsys.readouterr().err


def test_copies_of_transposed_weights_are_contiguous(source):
    loaded, _ = convert.load(convert.run(source=source, target="hf").folder)
    assert all(parameter.is_contiguous() for parameter in loaded.parameters())
