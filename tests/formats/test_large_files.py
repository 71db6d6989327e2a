"""Files that are too large to hash twice, to keep in the page cache, or to fit in memory."""

import hashlib
import json
import os
import sys

import pytest
import torch
from huggingface_hub import constants
from hypothesis import given
from hypothesis import strategies as st

import convert
from convert import check
from convert.files import hash_cache
from convert.formats import pth, sink
from convert.formats.registry import read_weights
from tests.support.models import as_bin, assert_same_logits, book_model, hf_model, save


@pytest.fixture
def remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(hash_cache, "SMALLEST_BYTES", 50_000)
    return lambda: [path for path in (tmp_path / "assets").rglob("*") if path.is_file()]


def test_a_hash_is_recalled_by_content_and_never_by_check(source, remembered, refused):
    folder = convert.run(source=source, out="out").folder
    weights = folder / "model.pth", source / "model.safetensors"
    assert {entry.read_text() for entry in remembered()} == {
        hashlib.sha256(w.read_bytes()).hexdigest() for w in weights
    }
    for entry in remembered():
        entry.write_text("0" * 64)
    assert check.main(["out"]) == 0
    assert "model.pth" in refused(f"source={source}", "out=out")
    for entry in remembered():
        entry.write_text("cut sho")
    assert convert.run(source=source, out="out").status == "up to date"


def test_a_changed_byte_under_the_same_timestamp_is_seen(source, remembered):
    convert.run(source=source)
    before = (source / "model.safetensors").stat()
    save(hf_model(seed=1), source)
    os.utime(source / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert convert.run(source=source).status == "built"


@given(st.lists(st.integers(0, 3 * 4096) | st.just(4096), max_size=12), st.booleans())
def test_a_sink_writes_and_hashes_what_it_is_given(tmp_path, monkeypatch, sizes, is_read_back):
    monkeypatch.setattr(sink, "BUFFER_BYTES", 4096)
    path, pieces = tmp_path / "file", [bytes([number]) * size for number, size in enumerate(sizes)]
    path.unlink(missing_ok=True)
    with sink.create(path, is_read_back, lambda _: None) as file:
        for piece in pieces:
            file.write(piece)
        digest = file.finish()
    assert path.read_bytes() == b"".join(pieces)
    expected = {"sha256": hashlib.sha256(b"".join(pieces)).hexdigest(), "size": sum(sizes)}
    assert digest == (None if is_read_back else expected)


@pytest.mark.skipif(sys.platform != "linux", reason="The file is sparse, and the limit is Linux's.")
def test_a_safetensors_file_larger_than_memory_is_mapped(tmp_path):
    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    header = json.dumps({"all": {"dtype": "F32", "shape": [size // 4096, 1024], "data_offsets": [0, size]}}).encode()
    with (tmp_path / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - 4, os.SEEK_CUR)
        file.write(torch.tensor([7.0]).numpy().tobytes())
    assert read_weights(tmp_path / "model.safetensors").tensors["all"].whole()[-1, -2:].tolist() == [0, 7]


def test_the_route_for_a_pth_larger_than_memory(source, model, monkeypatch):
    as_bin(source, {name: tensor.t().contiguous().t() for name, tensor in model.state_dict().items()})
    monkeypatch.setattr(pth, "_fits_in_memory", lambda _: False)
    folder = convert.run(source=source).folder
    assert_same_logits(book_model(folder), model)
    assert convert.load(folder)[0].out_head.weight.equal(model.lm_head.weight)
