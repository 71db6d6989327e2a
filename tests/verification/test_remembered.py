"""Jobs with one source share its side of the KL, and no other jobs do."""

from pathlib import Path

import pytest

import convert
from convert.verification.reference import Reference
from convert.verification.remembered import remembered_for
from tests.support.models import edit_json, save, tuned

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """The forward passes for the KL, starting with nothing remembered."""
    remembered_for.cache_clear()
    calls = []
    head_inputs = Reference.head_inputs
    monkeypatch.setattr(Reference, "head_inputs", lambda *arguments: calls.append(1) or head_inputs(*arguments))
    return calls


def cost(source, dtype="bfloat16", **settings):
    result = convert.run(source=source, dtype=dtype, force=True, sample={"max_new_tokens": 0}, **settings)
    return result.verification["rounding"]


def fresh_cost(source, **settings):
    remembered_for.cache_clear()
    return cost(source, **settings)


def test_a_second_dtype_runs_only_its_own_side(source, passes):
    cost(source, "float16")
    passes.clear()
    second = cost(source)
    passes_of_second = len(passes)
    passes.clear()
    assert second == fresh_cost(source)
    assert len(passes) == 2 * passes_of_second


@pytest.mark.parametrize("change", ["weights", "config", "adapter", "text"])
def test_nothing_is_reused_after_a_change(change, source, model, tmp_path):
    before = cost(source)
    settings = {}
    if change == "weights":
        model.transformer.ln_f.weight.data *= 2
        save(model, source)
    elif change == "config":
        edit_json(source / "config.json", scale_attn_by_inverse_layer_idx=True)
    elif change == "adapter":
        tuned(model, "gpt2", tmp_path / "adapter")
        settings["adapter"] = tmp_path / "adapter"
    else:
        Path("other.txt").write_text("Quite another text. " * 9)
        settings["eval_text"] = "other.txt"
    after = cost(source, **settings)
    assert after != before
    assert after == fresh_cost(source, **settings)


def test_no_more_than_the_limit_is_kept(source, passes, monkeypatch):
    monkeypatch.setattr("convert.verification.remembered.MOST_BYTES", 100)
    cost(source)
    passes_of_first = len(passes)
    cost(source)
    assert len(passes) == 2 * passes_of_first
