"""What we write, read by the formats' own libraries."""

import hashlib
import threading
import zipfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import convert
from tests.support.commands import contents
from tests.support.models import read_json


def test_a_pth_is_a_sound_zip_of_aligned_contiguous_tensors_stored_once(source):
    path = convert.run(source=source).folder / "model.pth"
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
    state = torch.load(path, weights_only=True, mmap=True)
    assert all(tensor.is_contiguous() and tensor.data_ptr() % 64 == 0 for tensor in state.values())
    assert len({tensor.data_ptr() for name, tensor in state.items() if name.endswith("mask")}) == 1
    assert state["out_head.weight"].data_ptr() == state["tok_emb.weight"].data_ptr()


def test_safetensors_data_is_aligned_and_equal_to_the_pths(source):
    path = convert.run(source=source, format="safetensors").folder / "model.safetensors"
    assert (8 + int.from_bytes(path.read_bytes()[:8], "little")) % 64 == 0
    pth = torch.load(convert.run(source=source).folder / "model.pth", weights_only=True)
    torch.testing.assert_close(load_file(path), pth, atol=0, rtol=0)


@pytest.mark.parametrize("settings", [{}, {"format": "safetensors", "dtype": "bf16"}, {"target": "hf"}], ids=str)
def test_the_bytes_depend_on_neither_folder_nor_threads_nor_blocks(source, settings, monkeypatch):
    first = contents(convert.run(source=source, out="first", **settings).folder)
    threads, running = torch.get_num_threads(), threading.active_count()
    monkeypatch.setattr(convert.tensors.lazy, "BLOCK_BYTES", 700)
    try:
        torch.set_num_threads(5)
        second = contents(convert.run(source=source, out="elsewhere/first", **settings).folder)
        assert (torch.get_num_threads(), threading.active_count()) == (5, running)
    finally:
        torch.set_num_threads(threads)
    del first["manifest.json"], second["manifest.json"]
    assert first == second
    assert read_json(Path("first/manifest.json"))["files"] == {
        name: {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data)} for name, data in first.items()
    }
