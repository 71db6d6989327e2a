"""LoRA, judged by PEFT and by the book's own layers."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import peft
import pytest
import torch
import transformers
from llms_from_scratch.appendix_e import replace_linear_with_lora
from llms_from_scratch.ch04 import GPTModel
from safetensors.torch import load_file, save_file

import convert
from convert.tensors.low_rank import merged
from tests.support.models import (
    LAYERS,
    assert_same_logits,
    book_model,
    byte_tokenizer,
    edit_json,
    hf_model,
    load_hf,
    randomised,
    save,
    token_ids,
    tuned,
)
from tests.support.vocabularies import put_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EMBEDDING = {"gpt2": "wte", "llama": "embed_tokens"}
BOOK = {"vocab_size": 257, "context_length": 44, "emb_dim": 32, "n_heads": 4, "n_layers": 2, "drop_rate": 0.0}


def options_for(family):
    layers, embedding = LAYERS[family], EMBEDDING[family]
    return {
        "plain": {},
        "rslora": {"use_rslora": True},
        "patterns": {"rank_pattern": {layers[0]: 2}, "alpha_pattern": {rf"1\.\w+\.{layers[1]}": 20}},
        "wrong fan": {"fan_in_fan_out": family != "gpt2"},
        "embedding": {"target_modules": [embedding, layers[0]]},
        "head": {"target_modules": ["lm_head", layers[0]]},
        "saved head": {"modules_to_save": ["lm_head"]},
        "saved embedding": {"modules_to_save": [embedding]},
        "biases": {"bias": "all"},
        "all linear": {"target_modules": "all-linear"},
        "a pattern": {"target_modules": rf".*\.[02]\..*{layers[0]}"},
        "excluded": {"exclude_modules": [layers[1]]},
        "some layers": {"layers_to_transform": [1]},
        "dora": {"use_dora": True},
        "dora everywhere": {"use_dora": True, "target_modules": [embedding, "lm_head", *layers]},
        "tied copies": {"modules_to_save": [embedding, "lm_head"], "ensure_weight_tying": True},
        "tied factors": {"target_modules": [embedding, layers[0]], "ensure_weight_tying": True},
        "token rows": {"trainable_token_indices": [int(id_) for id_ in token_ids(3)[0]]},
        "token rows apart": {"trainable_token_indices": {embedding: [int(token_ids(1))], "lm_head": [4, 5]}},
        "mica": {"init_lora_weights": "mica"},
        "nora": {"init_lora_weights": "nora"},
    }


@pytest.mark.parametrize("option", options_for("gpt2"))
@pytest.mark.parametrize(("family", "tied"), [("gpt2", True), ("llama", True), ("llama", False)])
def test_each_option_gives_pefts_logits(family, tied, option, tmp_path):
    base = hf_model(family, tie_word_embeddings=tied)
    model = tuned(base, family, "adapter", **options_for(family)[option])
    result = convert.run(source=save(base, tmp_path / "base"), adapter="adapter", target="hf")
    assert_same_logits(load_hf(result.folder), model)


@pytest.mark.parametrize("settings", [{"dtype": "bf16"}, {"target": "gguf", "dtype": "q4_0"}], ids=str)
@pytest.mark.parametrize("use_dora", [False, True])
def test_a_merged_model_is_verified_in_a_narrow_dtype(use_dora, settings, tmp_path):
    base = hf_model(n_embd=64, scale_attn_by_inverse_layer_idx=True).bfloat16()
    tuned(base, "gpt2", "adapter", target_modules=["wte", "c_attn"], use_dora=use_dora)
    result = convert.run(source=save(base, tmp_path / "base"), adapter="adapter", **settings)
    assert result.verification["rounding"]["logit_error"] > 100 * result.verification["logit_error"]


@pytest.mark.parametrize("target", ["hf", "gguf"])
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": "all-linear"},
        {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.gate_up_proj"]},
        {"target_modules": ["q_proj"], "target_parameters": ["mlp.experts.down_proj", "mlp.gate.weight"]},
    ],
    ids=str,
)
def test_lora_on_experts(options, target, tmp_path):
    base = hf_model("qwen3_moe")
    model = tuned(base, "llama", "adapter", **options)
    result = convert.run(source=save(base, tmp_path / "base"), adapter="adapter", target=target)
    assert_same_logits(convert.load(result.folder)[0], model)


@pytest.mark.parametrize(("option", "lost"), [("dora", "magnitude"), ("token rows", "trainable_tokens")])
def test_an_adapter_that_has_lost_a_part_is_refused(option, lost, source, model, refused):
    tuned(model, "gpt2", "adapter", **options_for("gpt2")[option])
    path = "adapter/adapter_model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(path).items() if lost not in name}, path)
    assert "missing: the" in refused(f"source={source}", "adapter=adapter")


def test_beside_the_weights_or_alone_it_is_found_and_is_part_of_the_recipe(source):
    base = load_hf(source)
    model = tuned(base, "gpt2", "alone")
    result = convert.run(source="alone")
    assert_same_logits(book_model(result.folder), model)
    assert "adapter_model.safetensors" in json.loads((result.folder / "manifest.json").read_text())["adapter"]["files"]
    assert convert.run(source="alone").status == "up to date"
    edit_json(Path("alone/adapter_config.json"), lora_alpha=7)
    assert convert.run(source="alone").status == "built"

    model = tuned(base, "gpt2", source)
    for name in (source, source / "model.safetensors"):
        assert_same_logits(book_model(convert.run(source=name).folder), model)
    assert_same_logits(convert.load(source)[0], model)


@pytest.mark.parametrize("saved", [None, ["wte"], ["wte", "lm_head"]], ids=str)
def test_an_adapter_with_added_tokens(source, model, saved):
    model.resize_token_embeddings(260, mean_resizing=False)
    model.name_or_path = model.config._name_or_path = str(source)
    grown = tuned(model, "gpt2", "adapter", modules_to_save=saved)
    grown.save_pretrained("adapter", save_embedding_layers=True)
    assert_same_logits(book_model(convert.run(source=source, adapter="adapter").folder), grown, vocabulary=260)


def test_an_adapter_that_makes_a_classifier(source):
    base = transformers.AutoModelForSequenceClassification.from_pretrained(source, num_labels=3)
    model = tuned(base, "gpt2", "adapter", task_type="SEQ_CLS")
    folder = convert.run(source="adapter", target="hf", labels=["a", "b", "c"]).folder
    assert_same_logits(transformers.AutoModelForSequenceClassification.from_pretrained(folder), model)


@pytest.mark.parametrize(
    "changes",
    [
        {"alora_invocation_tokens": [1]},
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"lora_bias": True},
        {"next_year": 1},
    ],
    ids=str,
)
def test_other_methods_are_refused_by_name(source, model, refused, changes):
    tuned(model, "gpt2", "adapter")
    edit_json(Path("adapter/adapter_config.json"), **changes)
    assert next(iter(changes)) in refused(f"source={source}", "adapter=adapter")


def test_an_adapter_for_another_model_or_with_no_base(source, refused):
    tuned(hf_model("llama"), "llama", "llama")
    tuned(hf_model(n_embd=32), "gpt2", "wider")
    assert "layers that this model lacks" in refused(f"source={source}", "adapter=llama")
    assert "no such matrix" in refused(f"source={source}", "adapter=wider")
    assert "does not name its base" in refused("source=wider")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("fault", ["scale", "dropped"])
def test_a_wrong_merge_is_caught(source, model, refused, monkeypatch, fault, dtype):
    wrong = {"scale": lambda w, update, t: merged(w, replace(update, scale=1.4), t), "dropped": lambda w, *_: w}
    monkeypatch.setattr("convert.families.family.merged", wrong[fault])
    tuned(model, "gpt2", "adapter")
    assert "Verification failed" in refused(f"source={source}", "adapter=adapter", f"dtype={dtype}")


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_the_books_layers_need_their_scale(refused, qkv_bias):
    model = GPTModel(BOOK | {"qkv_bias": qkv_bias})
    torch.save(model.state_dict(), "plain.pth")
    replace_linear_with_lora(model, rank=3, alpha=2)
    torch.save(randomised(model).state_dict(), "model.pth")
    message = refused("source=model.pth", "n_heads=4")
    assert all(words in message for words in ("rank 3", "lora_scale=", "alpha / 3"))
    assert "has none" in refused("source=plain.pth", "n_heads=4", "lora_scale=2")
    assert_same_logits(load_hf(convert.run(source="model.pth", n_heads=4, lora_scale=2, target="hf").folder), model)


def test_the_named_file_and_what_the_trainer_saved_beside_it(source, model):
    best = tuned(model, "gpt2", "adapter")
    Path("adapter/adapter_model.safetensors").rename("best.safetensors")
    tuned(model, "gpt2", "adapter")
    Path("best.safetensors").rename("adapter/best.safetensors")
    shutil.copy(source / "tokenizer.json", "adapter")
    Path("adapter/chat_template.jinja").write_text("{{ messages[0].content }}")
    Path("adapter/generation_config.json").write_text('{"eos_token_id": [256, 7], "do_sample": true, "top_k": 3}')
    result = convert.run(source=source, adapter="adapter/best.safetensors", target="hf")
    exported = load_hf(result.folder)
    assert_same_logits(exported, best)
    assert (exported.generation_config.eos_token_id, exported.generation_config.top_k) == ([256, 7], 3)
    assert transformers.AutoTokenizer.from_pretrained(result.folder).chat_template == "{{ messages[0].content }}"
    assert result.conversion.adapter == "best.safetensors"


def test_out_may_not_be_the_base_that_an_adapter_names(source, refused):
    base = convert.run(source=source, target="hf", out="base").folder
    tuned(load_hf(base), "gpt2", "adapter")
    assert "where the source is" in refused("source=adapter", "target=hf", "out=base")


def edit_adapter(edit, folder="adapter"):
    path = Path(folder, "adapter_model.safetensors")
    save_file(edit({name: tensor.clone() for name, tensor in load_file(path).items()}), path)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda saved: {}, "holds no tensors"),
        (lambda saved: {name: torch.ones(0) for name in saved}, "ZeRO stage 3"),
        (lambda saved: {n: t for n, t in saved.items() if ".1.attn.c_attn" not in n}, "of transformer.h.1.attn.c_attn"),
        (lambda saved: {n: t for n, t in saved.items() if "ln_f.weight" not in n}, "missing: transformer.ln_f.weight"),
    ],
)
def test_an_adapter_that_lacks_what_its_config_targets(source, model, refused, edit, words):
    tuned(model, "gpt2", "adapter", modules_to_save=["ln_f"])
    edit_adapter(edit)
    assert words in refused(f"source={source}", "adapter=adapter")


@pytest.mark.parametrize("change", [{"target_modules": ["c_attn"]}, {"layers_to_transform": 1}], ids=str)
def test_factors_that_peft_would_pass_over(source, model, refused, change):
    tuned(model, "gpt2", "adapter")
    edit_json(Path("adapter/adapter_config.json"), **change)
    assert "not targeted: transformer.h.0.mlp.c_fc" in refused(f"source={source}", "adapter=adapter")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("base_model.", "_orig_mod.base_model."),
        ("base_model.", "module.net.base_model."),
        ("model.transformer.", "model._orig_mod.transformer."),
        ("base_model.model.", ""),
        (".weight", ".default.weight"),
    ],
)
def test_whatever_wrapped_the_adapter(source, model, old, new):
    expected = tuned(model, "gpt2", "adapter")
    edit_adapter(lambda saved: {name.replace(old, new): tensor for name, tensor in saved.items()})
    assert_same_logits(book_model(convert.run(source=source, adapter="adapter").folder), expected)


def test_a_trainers_folder_is_named(source, refused):
    for step in (100, 50):
        tuned(load_hf(source), "gpt2", f"run/checkpoint-{step}")
    for arguments in (["source=run"], [f"source={source}", "adapter=run"]):
        assert "checkpoint-50, checkpoint-100" in refused(*arguments)


def test_only_factors_are_called_that(model, refused):
    torch.save(peft.get_peft_model_state_dict(tuned(model, "gpt2", "../adapter")), "peft.pth")
    book = GPTModel(BOOK | {"qkv_bias": False})
    replace_linear_with_lora(book, rank=3, alpha=2)
    torch.save({name: tensor for name, tensor in book.state_dict().items() if "lora" in name}, "book.pth")
    assert "only LoRA factors" in refused("source=peft.pth")
    assert "only LoRA factors" in refused("source=book.pth", "n_heads=4", "lora_scale=2")


def test_an_adapters_tokenizer_keeps_the_bases_stop_and_yields_to_a_named_one(tmp_path):
    base = hf_model(vocab_size=260)
    source, tokenizer = save(base, tmp_path / "source"), byte_tokenizer()
    tuned(base, "gpt2", "adapter")
    tokenizer.add_special_tokens(["<turn>"])
    tokenizer.save("adapter/tokenizer.json")
    put_json(Path("adapter/tokenizer_config.json"), eos_token="<turn>", chat_template="the adapter's")
    shutil.copytree("adapter", "named")
    edit_json(Path("named/tokenizer_config.json"), chat_template="the named one's")
    for settings, template in (({}, "the adapter's"), ({"tokenizer": "named"}, "the named one's")):
        folder = convert.run(source=source, adapter="adapter", target="hf", **settings).folder
        assert load_hf(folder).generation_config.eos_token_id == [256, 257]
        assert transformers.AutoTokenizer.from_pretrained(folder).chat_template == template


def test_a_right_merge_is_verified_however_much_a_layer_amplifies_rounding(tmp_path, monkeypatch):
    """SmolLM2's layer 11 takes the noise of a strong, unmerged LoRA past the tolerance. Here any noise is past it."""
    monkeypatch.setattr("convert.verification.comparison.TOLERANCE", 0)
    base = hf_model("llama")
    tuned(base, "llama", tmp_path / "adapter")
    result = convert.run(source=save(base, tmp_path / "base"), adapter=tmp_path / "adapter", target="hf")
    assert result.verification["relative_error"] == 0
