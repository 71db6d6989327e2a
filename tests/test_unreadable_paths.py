"""A path that may not be read is never taken for a missing one, and a loop of links is refused before any work."""

import errno
import os
import re
from pathlib import Path

import pytest

from convert import pipeline
from tests.support.commands import ROOT


@pytest.mark.parametrize("setting", ["source", "tokenizer", "chat_template", "eval_text", "out"])
def test_the_cause_is_named_and_the_hub_is_not_asked(setting, source, hub, refused, monkeypatch):
    stat = os.stat

    def denied(path, **options):  # The tests may run as root, whom no mode keeps out.
        if "private/thing" in str(path):
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", denied)
    settings = {"source": source, "dtype": "bfloat16", setting: "private/thing"}
    assert "Permission denied" in refused(*(f"{key}={value}" for key, value in settings.items()))
    assert not hub.requests


def test_no_module_uses_pathlibs_tests():
    pathlibs = re.compile(r"\.(exists|is_file|is_dir)\(\)")
    assert [path for path in (ROOT / "convert").rglob("*.py") if pathlibs.search(path.read_text("utf-8"))] == []


@pytest.mark.parametrize("out", ["loop", "loop/below"])
def test_out_is_a_loop_of_links(out, source, refused, monkeypatch):
    Path("loop").symlink_to("loop")
    monkeypatch.delattr(pipeline, "emit")
    assert "points to itself" in refused(f"source={source}", f"out={out}")
