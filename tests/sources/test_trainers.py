"""What trainers save: it converts, or the true cause is named with a remedy that works."""

import argparse
import collections
import datetime
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from llms_from_scratch.ch04 import GPTModel
from omegaconf import OmegaConf

import convert
from tests.support.commands import write_configs
from tests.support.hub import REPO
from tests.support.models import (
    SIZES,
    assert_same_logits,
    book_model,
    edit_json,
    hf_model,
    load_hf,
    randomised,
    read_json,
    save,
)

BOOK = {"vocab_size": 257, "context_length": 44, "emb_dim": 24, "n_heads": 2, "n_layers": 3, "drop_rate": 0.0}


def book(seed=0):
    return randomised(GPTModel(BOOK | {"qkv_bias": False}), seed)


def converted(saved, expected):
    torch.save(saved, "model.pth")
    result = convert.run(source="model.pth", n_heads=2)
    assert_same_logits(book_model(result.folder), expected)
    return result


def prefixed(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


PLAIN_DATA = {
    "a NumPy mean": lambda: np.mean([3.0, 3.5]),
    "losses in a deque": lambda: collections.deque([1.0, 2.0], 100),
    "metrics by dotted names": lambda: {"val.loss": torch.tensor(1.0)},
    "NumPy's random state": np.random.get_state,
    "torch's version": lambda: torch.__version__,
    "arguments": lambda: argparse.Namespace(out=Path("runs"), started=datetime.datetime(2024, 1, 1)),
    "a Hydra config": lambda: OmegaConf.create({"lr": 0.1, "sizes": [1, 2], "inner": {"a": None}}),
    "the Trainer's arguments": lambda: transformers.TrainingArguments("runs", use_cpu=True),
}


@pytest.mark.parametrize("kind", PLAIN_DATA)
def test_plain_data_beside_the_weights(kind):
    allowed = torch.serialization.get_safe_globals()
    converted({"model_state_dict": book().state_dict(), "extra": PLAIN_DATA[kind]()}, book())
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_what_is_let_through_as_plain_data_is_not_run(refused):
    class Writes:
        def __reduce__(self):
            return Path.touch, (Path("touched"),)

    torch.save({"model": book().state_dict(), "extra": Writes()}, "model.pth")
    assert "needs code" in refused("source=model.pth", "n_heads=2")


@pytest.mark.parametrize("prefix", ["net.", "model._orig_mod.", "_forward_module._fsdp_wrapped_module.gpt."])
def test_whatever_holds_the_model(prefix):
    converted({"state_dict": prefixed(prefix, book()), "epoch": 3}, book())


def test_an_averaged_models_counter():
    assert converted(torch.optim.swa_utils.AveragedModel(book()).state_dict(), book()).left_out == [
        "n_averaged (a counter)"
    ]


def test_an_ema_copy_is_named_and_taken_only_if_it_is_alone():
    nested = converted({"model": book().state_dict(), "model_ema": book(1).state_dict()}, book())
    assert nested.left_out == ["model_ema (other weights; model was taken)"]
    flat = converted({"state_dict": prefixed("model.", book()) | prefixed("ema.module.", book(1))}, book())
    assert "the trained ones were taken" in flat.left_out[0]
    assert (
        "gpt was taken" in converted({"EMAModel": book(1).state_dict(), "gpt": book().state_dict()}, book()).left_out[0]
    )
    converted({"ema": book(1).state_dict(), "step": 1}, book(1))


def test_an_index_that_lists_the_tied_head(model, tmp_path):
    index = save(model, tmp_path / "source", max_shard_size="30KB") / "model.safetensors.index.json"
    listed = read_json(index)["weight_map"]
    edit_json(index, weight_map=listed | {"lm_head.weight": listed["transformer.wte.weight"]})
    assert_same_logits(book_model(convert.run(source=index.parent).folder), model)


def test_a_second_head_is_said_to_be_left_out(tmp_path):
    model = randomised(transformers.GPT2DoubleHeadsModel(transformers.GPT2Config(**SIZES["gpt2"], vocab_size=257)))
    result = convert.run(source=save(model, tmp_path / "source"))
    assert_same_logits(book_model(result.folder), model)
    assert any("multiple_choice_head" in thing for thing in result.left_out)


@pytest.mark.parametrize("bias", [True, False])
def test_nanogpt(bias, refused):
    model = hf_model(activation_function="gelu")
    for name, parameter in model.named_parameters():
        parameter.data *= bias or not name.endswith(".bias")
    state = {k: v.t() if ".h." in k else v for k, v in model.state_dict().items() if bias or not k.endswith(".bias")}
    sizes = {"n_layer": 3, "n_head": 2, "n_embd": 24, "block_size": 48, "vocab_size": 257, "dropout": 0.1}
    torch.save(
        {"model": {f"_orig_mod.{k}": v for k, v in state.items()}, "model_args": sizes | {"bias": bias}}, "ckpt.pt"
    )
    assert_same_logits(load_hf(convert.run(source="ckpt.pt", target="hf").folder), model)
    assert "approximate=true" in refused("source=ckpt.pt")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"model.pth": {"_fsdp_wrapped_module._flat_param": torch.ones(9)}}, "one rank's part"),
        ({f"model_rank_{n}.pt": {"a.b": torch.ones(1)} for n in range(2)}, "one file for each rank"),
        ({"pytorch_model.bin": {"wte.weight": torch.ones(0)}}, "zero_to_fp32.py"),
        (
            {"consolidated.00.pth": {"tok_embeddings.weight": torch.ones(2, 2), "norm.weight": torch.ones(2)}},
            "Meta's own",
        ),
        ({"two.pth": {key: {"a.b": torch.ones(1)} for key in ("best", "last")}}, "could be the model: best, last"),
        ({"final.weights": {"a": torch.ones(30_000)}}, "If final.weights is the model"),
        (
            {"gemma.pth": {"tok_emb.weight": torch.ones(2, 2), "blocks.0.ff.fc1.weight": torch.ones(2, 2)}},
            "another architecture",
        ),
        (
            {"aya.pth": {"tok_emb.weight": torch.ones(2, 2), "trf_blocks.0.ff.fc1.weight": torch.ones(2, 2)}},
            "another architecture",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_true_cause(files, words, refused):
    for name, saved in files.items():
        torch.save(saved, name)
    assert words in refused("source=.")


def test_pickle_protocol_4_is_not_called_damage(refused):
    torch.save(book().state_dict(), "model.pth", pickle_protocol=4)
    message = refused("source=model.pth", "n_heads=2")
    assert "protocol 4" in message
    assert "damaged" not in message


def test_a_typed_preset_lends_what_bare_weights_lack(hub, refused):
    write_configs("mine", {"model/team": f"name: team\nrepo: {REPO}"})
    torch.save(book().state_dict(), "model.pth")
    assert "Pass n_heads=" in refused("source=model.pth")
    result = convert.run(source="model.pth", model="team", config_dir="mine", target="hf")
    assert_same_logits(load_hf(result.folder), book())
    assert read_json(result.folder / "config.json")["n_positions"] == 44
    assert result.sample
    assert "model.safetensors" not in hub.downloads()
    torch.save(GPTModel(BOOK | {"qkv_bias": False, "n_layers": 1}).state_dict(), "model.pth")
    assert "another architecture, width or depth" in refused("source=model.pth", "model=gpt2-small")


@pytest.mark.parametrize("family", ["llama", "qwen3"])
@pytest.mark.parametrize("target", ["native", "hf"])
def test_a_preset_lends_rope_settings_too(hub, tmp_path, family, target):
    write_configs("mine", {"model/team": f"name: team\nrepo: {REPO}"})
    model = hf_model(family, rope_parameters={"rope_type": "default", "rope_theta": 77.0})
    source = save(model, tmp_path / "llama")
    hub.files = {path.name: path.read_bytes() for path in source.iterdir()}
    (convert.run(source=source, target=target, format="safetensors").folder / "model.safetensors").rename(
        "bare.safetensors"
    )
    assert_same_logits(
        load_hf(convert.run(source="bare.safetensors", model="team", config_dir="mine", target="hf").folder), model
    )


@pytest.mark.parametrize(
    ("prefix", "name"), [("", "val_loss"), ("", "criterion.weight"), ("model.", "ce.weight"), ("gpt.", "top5.total")]
)
def test_a_metric_or_a_losss_tensor_beside_the_weights(prefix, name):
    (thing,) = converted({"state_dict": prefixed(prefix, book()) | {name: torch.ones(3)}}, book()).left_out
    assert thing.startswith(name)


@pytest.mark.parametrize(
    ("name", "words"),
    [("trf_blocks.{}.att.W_DKV.weight", "latent attention"), ("trf_blocks.{}.att.sink.weight", "att.sink")],
)
def test_a_model_that_only_looks_like_the_books_llama(name, words, tmp_path, refused):
    state = torch.load(convert.run(source=save(hf_model("llama"), tmp_path / "source")).folder / "model.pth")
    torch.save(state | {name.format(layer): torch.ones(32) for layer in range(3)}, "model.pth")
    message = refused("source=model.pth")
    assert words in message
    assert "another architecture" in message


def test_a_fault_in_every_layer_is_told_once(source, refused):
    edit_json(source / "config.json", n_inner=40)
    assert refused(f"source={source}").count("(and 2 more like it)") == 3
