"""torchtitan's checkpoints, which have its own tensor names and no config."""

from pathlib import Path

import pytest
import torch

import convert
from tests.support.models import assert_same_logits, hf_model, load_hf, save
from tests.support.torchtitan import save_as_torchtitan

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
ROPES = {"llama": LLAMA3_ROPE, "qwen3": {"rope_type": "default", "rope_theta": 1e6}}
STEP = Path("step-1")
BASE = Path("base")


def stock_model(family, seed=0, tied=False, **rope):
    rope_parameters = ROPES[family] | rope
    return hf_model(
        family, seed, rope_parameters=rope_parameters, max_position_embeddings=16384, tie_word_embeddings=tied
    )


@pytest.mark.parametrize("family", ROPES)
@pytest.mark.parametrize(("version", "tied"), [("0.2", False), ("0.3", False), ("0.3", True)])
def test_a_step_converts_with_its_base_model(family, version, tied):
    save(stock_model(family, tied=tied), BASE)
    trained = stock_model(family, seed=1, tied=tied)
    save_as_torchtitan(trained, STEP, version)
    result = convert.run(source=STEP, model=BASE, target="hf")
    assert_same_logits(load_hf(result.folder), trained)
    assert "tokenizer.json" in result.files
    assert any("kept the RoPE of torchtitan's" in line for line in result.assumed)


def test_a_step_needs_a_config_of_its_own_family(refused):
    save_as_torchtitan(stock_model("llama"), STEP)
    assert "name the base model with model=" in refused(f"source={STEP}", "target=hf")
    other = stock_model("qwen3")
    save(other, BASE)
    assert "model= supplies nothing" in refused(f"source={STEP}", f"model={BASE}", "target=hf")
    other.config.save_pretrained(STEP)
    assert "lacks model_type=llama" in refused(f"source={STEP}", "target=hf")


@pytest.mark.parametrize(("family", "rope"), [("llama", {"factor": 32.0}), ("qwen3", {"rope_theta": 5e6})])
def test_another_rope_than_torchtitans_counts_only_in_the_steps_own_config(family, rope, refused):
    model = stock_model(family, **rope)
    save(model, BASE)
    save_as_torchtitan(model, STEP)
    assert "does not show which it was trained with" in refused(f"source={STEP}", f"model={BASE}", "target=hf")
    model.config.save_pretrained(STEP)
    result = convert.run(source=STEP, target="hf")
    assert_same_logits(load_hf(result.folder), model)
    assert any("which are not those of torchtitan's" in line for line in result.assumed)


def test_another_torchtitan_model_is_told_how_to_export(refused):
    save_as_torchtitan(stock_model("qwen3"), STEP, extra={"layers.0.moe.router.gate.weight": torch.ones(4, 32)})
    assert "convert_to_hf.py" in refused(f"source={STEP}", "target=hf")
