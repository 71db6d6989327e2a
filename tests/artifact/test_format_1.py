"""format-1/ was written by release 0.1.0 from seeded random weights. Never regenerate it: it must keep opening."""

import shutil
from pathlib import Path

import convert
from convert import check
from tests.support.models import assert_same_logits, book_model, load_hf, read_json

FOLDER = Path(__file__).with_name("format-1")


def test_it_checks_and_loads():
    assert check.main([str(FOLDER)]) == 0
    assert_same_logits(convert.load(FOLDER)[0], book_model(FOLDER), 32)


def test_it_exports_with_the_sample_that_it_recorded():
    recorded = read_json(FOLDER / "manifest.json")["sample"]
    result = convert.run(source=FOLDER, target="hf", sample=recorded["settings"])
    assert result.sample == recorded["text"]
    assert_same_logits(load_hf(result.folder), book_model(FOLDER), 32)


def test_its_files_are_recognised_as_ours(source):
    assert convert.run(source=source, out=shutil.copytree(FOLDER, "old")).status == "built"
