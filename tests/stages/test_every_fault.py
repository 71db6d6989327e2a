"""Generated faults. Whatever is published in spite of one must still be the model, as the oracles see it."""

import shutil
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path

import pytest
import torch
import yaml
from llms_from_scratch.ch04 import GPTModelFast

import convert
from convert.config import CONF
from convert.sources.checkpoint import read_raw
from convert.sources.local import LocalRepo
from convert.sources.source import Source
from convert.stages.plan import Plan
from convert.tensors import lazy
from tests.support.models import assert_same_logits, book_model, hf_model, load_hf, randomised, save

FAST = {"vocab_size": 257, "context_length": 44, "emb_dim": 8, "n_heads": 2, "n_layers": 2, "drop_rate": 0.0}
ORACLES = {"native": book_model, "hf": lambda folder, _: load_hf(folder)}


def is_caught(source, model, family, target, **settings):
    try:
        result = convert.run(source=source, target=target, out="out", sample={"max_new_tokens": 0}, **settings)
    except convert.ConvertError:
        assert not list(Path().iterdir())
        return True
    assert_same_logits(ORACLES[target](result.folder, family), model)
    shutil.rmtree("out")
    return False


def breakages(table):
    """Each rule dropped, misspelt on either side, without each of its ops, transposed, and crossed with its like."""

    def change(name, key, value, rules):
        rules[name][key] = value

    def cross(first, second, rules):
        rules[first]["native"], rules[second]["native"] = rules[second]["native"], rules[first]["native"]

    listed = yaml.safe_load((CONF / "mapping" / f"{table}.yaml").read_text())["rules"]
    rules = {next(iter(rule.values())): rule for rule in listed}
    for name, rule in rules.items():
        ops, native = rule.get("ops", []), rule["native"]
        yield partial(lambda name, rules: rules.pop(name), name)
        yield partial(change, name, next(iter(rule)), name + "s")
        yield partial(change, name, "native", native[::-1] if isinstance(native, list) else native + "s")
        yield partial(change, name, "ops", ["transpose", *ops])
        yield from (partial(change, name, "ops", [op for op in ops if op != dropped]) for dropped in ops)
    for first, second in combinations(rules, 2):
        if sum(a != b for a, b in zip(first.split("."), second.split("."), strict=False)) == 1:
            yield partial(cross, first, second)


@pytest.mark.parametrize("target", ["native", "hf"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "qwen3_moe"])
def test_each_rule_broken_in_each_direction(family, target, edit_table, tmp_path):
    model = hf_model(family, tie_word_embeddings=False, num_hidden_layers=2)
    source = save(model, tmp_path / "source", tokenizer=False)
    if target == "hf":
        source = convert.run(source=source, out=tmp_path / "native").folder
    caught = []
    for breakage in breakages(family):
        edit_table(breakage, family)
        caught.append(is_caught(source, model, family, target))
    assert sum(caught) > 0.7 * len(caught)  # The rest change nothing, as transposing a vector does.


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3"])
def test_each_rule_of_a_gguf_table_broken(family, edit_table, tmp_path):
    model = hf_model(family, tie_word_embeddings=False, num_hidden_layers=2)
    source, caught = save(model, tmp_path / "source"), []
    sound = convert.run(source=source, target="gguf", out=tmp_path / "sound").files["model.gguf"]
    for breakage in breakages(f"{family}-gguf"):
        edit_table(breakage, f"{family}-gguf")
        try:
            assert convert.run(source=source, target="gguf", out="out").files["model.gguf"] == sound
        except convert.ConvertError:
            caught.append(breakage)
    assert len(caught) > 20


def test_each_rule_of_the_fast_class_broken(edit_table, tmp_path):
    model = randomised(GPTModelFast(FAST | {"qkv_bias": True}))
    torch.save(model.state_dict(), tmp_path / "fast.pth")
    caught = []
    for breakage in breakages("gpt2-fast"):
        edit_table(breakage, "gpt2-fast")
        caught.append(is_caught(tmp_path / "fast.pth", model, "gpt2", "native", n_heads=2))
    assert sum(caught) > 0.7 * len(caught)


@pytest.mark.parametrize("target", ["native", "hf"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3", "qwen3_moe"])
def test_one_row_of_each_written_tensor_zeroed(family, target, tmp_path, monkeypatch):
    model = hf_model(family, tie_word_embeddings=False, num_hidden_layers=2)
    source, whole = save(model, tmp_path / "source"), Plan.tensors.func

    def with_a_row_zeroed(name, plan):
        tensors = whole(plan)
        values = tensors[name].values.whole().clone()
        values[len(values) * 2 // 3] = 0
        return tensors | {name: replace(tensors[name], values=lazy.stored(values))}

    sound = convert.run(source=source, target=target, out=tmp_path / "sound").folder
    for name in read_raw(Source(LocalRepo(sound))).tensors:
        monkeypatch.setattr(Plan.tensors, "func", partial(with_a_row_zeroed, name))
        assert is_caught(source, model, family, target) or name.endswith("W_key.bias")  # It cancels in the softmax.
