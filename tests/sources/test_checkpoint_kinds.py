"""GPT-2 checkpoints as people have them. Each conversion is judged in the book's class, against transformers."""

import json
from pathlib import Path

import pytest
import torch

import convert
from tests.support import models
from tests.support.models import as_bin, assert_same_logits, book_model, edit_json, edit_tensors, hf_model, save

HEAD, EMBEDDING = "lm_head.weight", "transformer.wte.weight"


def assert_converts(source, model, **settings):
    result = convert.run(source=source, **settings)
    count = min(40, model.config.n_positions)
    assert_same_logits(book_model(result.folder), model.float(), count, model.config.vocab_size)
    return result


def is_tied(folder):
    state = models.state_dict(folder)
    return state["tok_emb.weight"].data_ptr() == state["out_head.weight"].data_ptr()


@pytest.mark.parametrize("format", ["pth", "safetensors"])
@pytest.mark.parametrize("target", ["native", "native-kv"])
def test_each_target_and_format_loads_strictly(source, model, target, format):
    folder = convert.run(source=source, target=target, format=format).folder
    assert_same_logits(book_model(folder, kv_cache=target == "native-kv"), model)


@pytest.mark.parametrize(
    "changes",
    [
        {"scale_attn_by_inverse_layer_idx": True},
        {"scale_attn_weights": False},
        {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True},
        {"n_inner": 40},
        {"n_inner": 96},
        {"activation_function": "gelu_pytorch_tanh"},
        {"activation_function": "gelu_fast"},
        {"activation_function": "gelu_accurate"},
        {"activation_function": "gelu_python_tanh"},
        {"n_positions": 1},
        {"n_positions": 1500},
        {"n_ctx": 7},
        {"vocab_size": 50304},
        {"tie_word_embeddings": False},
    ],
    ids=str,
)
def test_configs(changes, tmp_path):
    model = hf_model(**changes)
    assert_converts(save(model, tmp_path / "source"), model)


def test_a_folded_scale_is_exact_by_default_and_verified_in_a_narrow_dtype(tmp_path):
    model = hf_model(scale_attn_by_inverse_layer_idx=True).bfloat16()
    source = save(model, tmp_path / "source")
    assert assert_converts(source, model).folder.name.endswith("float32")
    assert convert.run(source=source, dtype="bfloat16").verification["rounding"]["logit_error"] > 0


def test_config_keys_left_to_their_defaults(source, model):
    sizes = {"hidden_size": 24, "n_layer": 3, "n_head": 2, "n_positions": 48, "vocab_size": 257}
    (source / "config.json").write_text(json.dumps(sizes))
    assert_converts(source, model)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(source, model, encoding):
    path = source / "config.json"
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert_converts(source, model)


def test_no_config_but_a_head_count(source, model):
    (source / "config.json").unlink()
    assert_converts(source / "model.safetensors", model, n_heads=2)


@pytest.mark.parametrize("zipped", [True, False])
def test_bin_files(source, model, zipped):
    as_bin(source, model.state_dict(), _use_new_zipfile_serialization=zipped)
    assert is_tied(assert_converts(source, model).folder)


def test_tensors_as_torch_save_stores_them(source, model):
    def awkward(tensor):
        roomy = torch.zeros([2 * side + 1 for side in tensor.shape[::-1]])
        view = roomy[(slice(1, None, 2),) * tensor.ndim].t()
        return torch.nn.Parameter(view.copy_(tensor))

    as_bin(source, {"epoch": 3} | {name: awkward(tensor) for name, tensor in model.state_dict().items()})
    assert_converts(source, model)


def test_sharded_safetensors(model, tmp_path):
    source = save(model, tmp_path / "source", max_shard_size="30KB")
    assert len(list(source.glob("*.safetensors"))) > 2
    assert_converts(source, model)


def test_sharded_bin(source, model):
    (source / "model.safetensors").unlink()
    state = model.state_dict()
    weight_map = {name: f"part-{index % 3}.bin" for index, name in enumerate(state)}
    for shard in set(weight_map.values()):
        torch.save({name: state[name] for name in state if weight_map[name] == shard}, source / shard)
    (source / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    assert is_tied(assert_converts(source, model).folder)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_source_keeps_its_dtype(model, dtype, tmp_path):
    source = save(model.to(getattr(torch, dtype)), tmp_path / "source")
    state = models.state_dict(assert_converts(source, model).folder)
    assert {tensor.dtype for tensor in state.values()} == {getattr(torch, dtype)}


def test_mixed_dtypes_lose_nothing(source, model):
    model.transformer.h[0].half()
    model.transformer.h[1].bfloat16()
    as_bin(source, model.state_dict())
    assert_converts(source, model)


@pytest.mark.parametrize(
    "prefix", ["", "module.transformer.", "_orig_mod.module.", "module._orig_mod.transformer.", "model.transformer."]
)
def test_prefixes(source, model, prefix):
    edit_tensors(source, lambda old: {prefix + name.removeprefix("transformer."): t for name, t in old.items()})
    assert_converts(source, model)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float64])
def test_mask_buffers(source, model, dtype):
    buffers = {
        "h.1.attn.bias": torch.ones(1, 1, 48, 48, dtype=dtype).tril(),
        "h.1.attn.masked_bias": torch.tensor(-1e4),
    }
    edit_tensors(source, lambda tensors: tensors | buffers)
    assert_converts(source, model)


@pytest.mark.parametrize("name", [HEAD, "lm_head.decoder.weight"])
@pytest.mark.parametrize("only_copy", [True, False])
def test_a_tied_head_that_was_saved(source, model, name, only_copy):
    edit_tensors(source, lambda t: t.update({name: t.pop(EMBEDDING) if only_copy else t[EMBEDDING]}))
    edit_json(source / "config.json", tie_word_embeddings=only_copy)
    assert is_tied(assert_converts(source, model).folder)


def test_a_trained_head_is_kept_whatever_the_flag_says(tmp_path):
    model = hf_model(tie_word_embeddings=False)
    with torch.no_grad():
        model.lm_head.weight[:-1] = model.transformer.wte.weight[:-1]
    source = save(model, tmp_path / "source")
    edit_json(source / "config.json", tie_word_embeddings=True)
    assert not is_tied(assert_converts(source, model).folder)


def test_home_links_and_a_single_file(source, model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("linked").mkdir()
    for file in source.iterdir():
        Path("linked", file.name).symlink_to(file)
    for spelling in ("~/source/", "linked", "linked/model.safetensors", "linked/config.json"):
        assert_converts(spelling, model)


@pytest.mark.parametrize("changes", [{"activation_function": "gelu"}, {"layer_norm_epsilon": 1e-3}], ids=str)
def test_an_approximation_is_opt_in_and_measured(changes, tmp_path, refused):
    model = hf_model(**changes)
    source = save(model, tmp_path / "source")
    assert "approximate=true" in refused(f"source={source}")
    result = convert.run(source=source, approximate=True, verify=False)
    recorded = models.read_json(result.folder / "manifest.json")["verification"]["approximation"]
    ids = models.token_ids(40)
    actual = (models.logits(book_model(result.folder), ids) - models.logits(model, ids)).abs().max()
    assert recorded["changed"].keys() == changes.keys()
    assert actual / 3 < recorded["logit_error"] < actual * 3
