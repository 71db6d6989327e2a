"""calibration=, through the command and Python."""

import json
import random
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch

import convert
from convert import pipeline
from convert.__main__ import main
from convert.config.settings import QUANTISED
from convert.text.dataset import selection
from tests.support.models import hf_model, save

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 1, "head_dim": 64}
NO_SAMPLE = {"max_new_tokens": 0}
WORDS = ["the", "harbour", "froze", "and", "no", "ferry", "left", "an", "island", "for", "six", "weeks"]


def sentence(generator, length=20):
    return " ".join(generator.choices(WORDS, k=length))


def write_rows(name, count, seed=0):
    generator = random.Random(seed)
    Path(name).write_text("".join(json.dumps({"text": sentence(generator)}) + "\n" for _ in range(count)))
    return name


def gentle(family="llama", **sizes):
    model = hf_model(family, **SIZES | sizes)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data /= 4  # Or attention is so sharp that rounding changes what it picks.
    return model


@pytest.fixture
def source(tmp_path):
    return save(gentle(), tmp_path / "source")


def quantise(source, dtype="q4_k_m", **settings):
    return convert.run(source=source, target="gguf", dtype=dtype, sample=NO_SAMPLE, **settings)


def kl(result):
    return result.verification["rounding"]["kl"]


def tensors(result):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(result.folder / "model.gguf").tensors}


@pytest.mark.parametrize("dtype", QUANTISED)
def test_it_lowers_the_kl_in_a_file_of_the_same_size(dtype, source):
    held_out = write_rows("held-out.jsonl", 5, seed=1)
    plain = quantise(source, dtype, eval_text=held_out)
    calibrated = quantise(source, dtype, eval_text=held_out, calibration=write_rows("train.jsonl", 30))
    assert kl(calibrated) < 0.7 * kl(plain)
    assert calibrated.files["model.gguf"]["size"] == plain.files["model.gguf"]["size"]


def test_a_rerun_gives_the_same_bytes_and_a_changed_file_rebuilds(source):
    first = quantise(source, calibration=write_rows("train.jsonl", 30))
    assert quantise(source, calibration="train.jsonl").status == "up to date"
    assert quantise(source, calibration="train.jsonl", force=True).files == first.files
    changed = quantise(source, calibration=write_rows("train.jsonl", 30, seed=2))
    assert changed.status == "built"
    assert changed.files["model.gguf"] != first.files["model.gguf"]


def test_the_artifact_holds_none_of_the_text(source):
    result = quantise(source, calibration=write_rows("train.jsonl", 30))
    assert sorted(path.name for path in result.folder.parent.iterdir()) == [result.folder.name]
    for path in result.folder.iterdir():
        assert b"harbour" not in path.read_bytes()


def test_too_little_text_warns_and_keeps_plain_rounding(source):
    result = quantise(source, calibration=write_rows("train.jsonl", 2))
    assert any("too little text" in note for note in result.notes)
    assert result.files["model.gguf"] == quantise(source).files["model.gguf"]


def test_a_repeated_line_counts_once(source):
    Path("train.txt").write_text("The harbour froze and no ferry left.\n" * 5000)
    result = quantise(source, calibration="train.txt")
    assert any("too little text" in note for note in result.notes)
    assert result.files["model.gguf"] == quantise(source).files["model.gguf"]


@pytest.mark.parametrize("seed", range(4))
def test_a_text_too_short_to_share_is_all_calibrated_on(seed, source):
    text = sentence(random.Random(seed), 300)
    Path("train.txt").write_text(text)
    result = quantise(source, calibration="train.txt")
    assert any(f"calibrated on {len(text):,} tokens" in note for note in result.notes)
    assert result.verification["rounding"]["text"] == "English"


@pytest.mark.parametrize("pattern", ["source", "sourc*"])
def test_a_sweeps_float_job_runs_without_it(pattern, source, capsys):
    train = write_rows("train.jsonl", 8)
    sweep = ["-m", f"source={source.parent / pattern}", "target=gguf", f"calibration={train}", "dry_run=true"]
    assert main([*sweep, "dtype=float16,q4_k_m"]) == 0
    assert [job["settings"]["calibration"] for job in json.loads(capsys.readouterr().out)] == [None, train]
    assert main([*sweep, "dtype=float16,float32"]) == 1


def test_an_expert_that_the_text_never_reaches_keeps_plain_rounding(tmp_path):
    model = gentle("qwen3_moe", num_experts=4, num_experts_per_tok=1, moe_intermediate_size=256)
    model.model.layers[0].mlp.gate.weight.data.zero_()  # Every token gets the same expert.
    source = save(model, tmp_path / "source")
    plain = tensors(quantise(source))["blk.0.ffn_up_exps.weight"]
    calibrated = tensors(quantise(source, calibration=write_rows("train.jsonl", 30)))["blk.0.ffn_up_exps.weight"]
    assert sorted(map(np.array_equal, plain, calibrated)) == [False, True, True, True]


def test_the_kl_is_never_measured_on_what_calibration_used(source, refused):
    train = write_rows("train.jsonl", 16)
    held_back = quantise(source, calibration=train).verification["rounding"]
    assert held_back["text"] == "held-back calibration data"

    same_file = quantise(source, calibration=train, eval_text=train)
    assert "14 of eval_text's 16 examples are not scored, as calibration used them" in same_file.notes
    assert same_file.verification["rounding"]["tokens"] == held_back["tokens"]

    text = sentence(random.Random(0), 600)
    Path("whole.txt").write_text(text)
    Path("part.txt").write_text(text[333:999])
    settings = [f"source={source}", "target=gguf", "dtype=q8_0", "calibration=whole.txt", "eval_text=part.txt"]
    assert "is in the calibration's sample" in refused(*settings)


def test_the_sample_is_bounded_and_comes_from_the_whole_file(source, monkeypatch):
    chosen = []
    select = selection.select

    def remember(*arguments):
        chosen.append(select(*arguments))
        return chosen[-1]

    monkeypatch.setattr("convert.stages.select.select", remember)
    rows = [json.dumps({"text": f"{number} {'x' * 50} {number}"}) for number in range(5000)]
    Path("train.jsonl").write_text("\n".join(rows))
    result = quantise(source, "q8_0", calibration="train.jsonl")
    assert 8192 - 512 < chosen[0].token_count <= 8192  # Only whole windows are taken.
    assert any(f"calibrated on {chosen[0].token_count:,} tokens" in note for note in result.notes)
    assert {int(example.text.split()[0]) // 500 for example in chosen[0].used} == set(range(10))


def swapped(blocks):
    blocks[[70, 71]] = blocks[[71, 70]]


def shifted(blocks):
    blocks[70] = np.roll(blocks[70], 2)


def zeroed(blocks):
    blocks[70] = 0


@pytest.mark.parametrize("damage", [swapped, shifted, zeroed])
@pytest.mark.parametrize("dtype", ["q3_k_m", "q4_k_m", "q4_0", "q8_0"])
def test_one_damaged_block_is_caught(dtype, damage, source, monkeypatch, refused):
    emit = pipeline.emit

    def emit_and_damage(*arguments):
        written = emit(*arguments)
        stored = gguf.GGUFReader(written.folder / "model.gguf", "r+").tensors
        tensor = next(tensor for tensor in stored if tensor.name == "blk.0.ffn_up.weight")
        _, block_bytes = gguf.GGML_QUANT_SIZES[tensor.tensor_type]
        damage(tensor.data.reshape(-1, block_bytes))
        return written

    monkeypatch.setattr(pipeline, "emit", emit_and_damage)
    settings = [f"source={source}", "target=gguf", f"dtype={dtype}", f"calibration={write_rows('train.jsonl', 8)}"]
    assert "a row of blk.0.ffn_up.weight" in refused(*settings, "sample.max_new_tokens=0")


@pytest.mark.parametrize("name", ["layers.0.mlp.up_proj.weight", "layers.0.input_layernorm.weight"])
def test_nan_in_the_source_is_refused_by_its_name(name, tmp_path, refused):
    model = gentle()
    model.model.get_parameter(name).data[3] = torch.nan
    settings = [f"source={save(model, tmp_path / 'source')}", "target=gguf", "dtype=q4_k_m"]
    assert f"{name} holds NaN" in refused(*settings, f"calibration={write_rows('train.jsonl', 8)}")


def test_it_needs_a_quantised_dtype(source, refused):
    assert "quantised dtype" in refused(f"source={source}", f"calibration={write_rows('train.jsonl', 8)}")


def test_on_a_card(source, card):
    settings = {"calibration": write_rows("train.jsonl", 30)}
    on_cpu = quantise(source, **settings, device="cpu", out="cpu")
    with card:
        quantise(source, **settings, device="cuda", out="unverified", verify=False)
        assert card.operations > 100
        on_card = quantise(source, **settings, device="cuda", out="cuda")
    assert kl(on_card) == pytest.approx(kl(on_cpu), rel=0.5)
