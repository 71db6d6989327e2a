"""The sample runs beside verification."""

import threading
import time

import pytest
import torch

import convert
from convert import pipeline
from convert.model.forward import forward
from convert.stages import emit, sample
from tests.support.faults import change_written


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(before)


@pytest.mark.parametrize("settings", [{}, {"target": "gguf", "dtype": "q8_0"}])
def test_the_two_overlap_and_give_what_they_give_in_turn(source, monkeypatch, settings):
    torch.set_num_threads(1)
    in_turn = convert.run(source=source, out="in turn", **settings)
    torch.set_num_threads(2)
    both = threading.Barrier(2, timeout=20)
    for name in ("verify", "sample"):
        stage = getattr(pipeline, name)
        monkeypatch.setattr(pipeline, name, lambda *arguments, stage=stage: (both.wait(), stage(*arguments))[1])
    overlapped = convert.run(source=source, **settings)
    weights = next(name for name in in_turn.files if name.startswith("model."))
    assert (overlapped.sample, overlapped.files[weights]) == (in_turn.sample, in_turn.files[weights])


def test_the_two_share_one_reading_of_the_written_file(source, monkeypatch):
    readings = []
    read_raw = emit.read_raw

    def slow_reading(written):
        readings.append(written)
        time.sleep(0.2)  # Long enough for the other thread to ask too.
        return read_raw(written)

    monkeypatch.setattr(emit, "read_raw", slow_reading)
    convert.run(source=source)
    assert len(readings) == 1


def test_a_failed_verification_stops_the_sample_and_shows_none(source, monkeypatch, refused):
    def endless(spec, weights, prompt, *_):
        while True:
            forward(spec, weights, torch.tensor([prompt]))

    monkeypatch.setattr(sample, "generate", endless)
    change_written(monkeypatch, "final_norm.shift", lambda values: values.add_(1))
    assert "Verification failed" in refused(f"source={source}")


def test_a_failed_sample_publishes_nothing(source, monkeypatch, tmp_path):
    monkeypatch.setattr(sample, "generate", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        convert.run(source=source, out="out")
    assert not list((tmp_path / "cwd").iterdir())
