"""Adapters that mlx-lm makes, judged by mlx-lm."""

from pathlib import Path

import numpy as np
import pytest
import torch

import convert
from tests.support.models import edit_json, hf_model, load_hf, logits, save, token_ids
from tests.support.vocabularies import put_json

tuner = pytest.importorskip("mlx_lm.tuner.utils")


def tuned_in_mlx(base, kind="lora", keys=None):
    """Saves an adapter for the last two layers, and gives the logits of the model as mlx-lm loads it."""
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.utils import load_model

    parameters = {"rank": 4, "scale": 1.5, "dropout": 0.0} | ({"keys": keys} if keys else {})
    tuner.linear_to_lora_layers((model := load_model(base)[0]).freeze(), 2, parameters, use_dora=kind == "dora")
    mx.random.seed(0)
    trained = {name: x + 0.1 * mx.random.normal(x.shape) for name, x in tree_flatten(model.trainable_parameters())}
    Path("adapters").mkdir()
    mx.save_safetensors("adapters/adapters.safetensors", trained)
    config = {"model": str(base), "fine_tune_type": kind, "num_layers": 2, "lora_parameters": parameters}
    put_json(Path("adapters/adapter_config.json"), **config)
    loaded = tuner.load_adapters(load_model(base)[0], "adapters")
    return torch.from_numpy(np.array(loaded(mx.array(token_ids(40).tolist()))))


@pytest.mark.parametrize(
    ("family", "kind", "keys"),
    [
        ("gpt2", "lora", None),
        ("llama", "lora", None),
        ("llama", "dora", None),
        ("llama", "lora", ["self_attn.q_proj", "model.embed_tokens"]),
        ("qwen3_moe", "lora", None),
    ],
    ids=str,
)
def test_the_merged_model_gives_mlx_lms_logits(family, kind, keys, tmp_path):
    model = hf_model(family, tie_word_embeddings=family != "qwen3_moe")
    base = save(model.transformer if family == "gpt2" else model, tmp_path / "base")
    edit_json(base / "config.json", n_ctx=48, rope_theta=1e4, num_experts=6)  # The spellings that mlx-lm reads.
    expected = tuned_in_mlx(base, kind, keys)
    found = logits(load_hf(convert.run(source="adapters", target="hf").folder), token_ids(40))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)


def test_an_adapter_for_a_shallower_model_is_refused(tmp_path, refused):
    edit_json((base := save(hf_model("llama"), tmp_path / "base")) / "config.json", rope_theta=1e4)
    tuned_in_mlx(base)
    deeper = save(hf_model("llama", num_hidden_layers=5), tmp_path / "deeper")
    assert "targets the last 2 of 5" in refused(f"source={deeper}", "adapter=adapters")
