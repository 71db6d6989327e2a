"""Published checkpoints, judged by transformers and the book's classes. LARGE_MODELS=1 adds the big ones."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from hypothesis import given, settings, strategies
from llms_from_scratch.ch04 import GPTModel
from safetensors.torch import load_file

import convert
from convert.config.compose import compose
from convert.sources.hub import HubRepo
from convert.text.tokenizer.reader import load_tokenizer
from tests.support.commands import NOTEBOOK_SAMPLE, imported, python
from tests.support.models import assert_same_logits, book_model, greedy, load_hf, read_json, token_ids

large = pytest.mark.skipif(not os.environ.get("LARGE_MODELS"), reason="set LARGE_MODELS=1 to download 5 GB")


def preset(name):
    return compose([f"model={name}"]).model


def original(name):
    return load_hf(preset(name).repo, revision=preset(name).revision)


def hf_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(preset("gpt2").repo, revision=preset("gpt2").revision)


def test_the_default_run_prints_the_notebooks_sample_and_leaves_only_its_artifact():
    done = python("-m", "convert")
    assert (done.returncode, done.stdout) == (0, NOTEBOOK_SAMPLE + "\n"), done.stderr
    folder = Path("artifacts/gpt2-small-float32")
    assert [path for path in Path().rglob("*") if path.parent != folder] == [folder.parent, folder]
    assert (folder / "model.pth").stat().st_size < 505e6
    assert_same_logits(book_model(folder), original("gpt2-small"), 1024, 50257, tolerance=2e-3)
    assert not imported("model=GPT2") & {"torch", "transformers", "httpx2"}


@pytest.mark.parametrize("name", ["distilgpt2", *(pytest.param(f"gpt2-{n}", marks=large) for n in ("medium", "large"))])
def test_presets_give_transformers_greedy_text(name):
    tokenizer, prompt = hf_tokenizer(), "Every effort moves"
    result, oracle = convert.run(model=name), original(name)
    assert result.sample == tokenizer.decode(greedy(oracle, tokenizer.encode(prompt), 30))
    assert_same_logits(book_model(result.folder), oracle, 1024, 50257, tolerance=2e-3)


@pytest.mark.parametrize("name", ["gpt2-small", "distilgpt2", "smollm2-135m-instruct"])
def test_there_and_back_is_bit_identical(name):
    native = convert.run(model=name, sample={"max_new_tokens": 0}).folder
    back = convert.run(source=native, target="hf", sample={"max_new_tokens": 0}).folder
    published = load_file(hf_hub_download(preset(name).repo, "model.safetensors", revision=preset(name).revision))
    before, after = (
        {key.removeprefix("transformer."): t for key, t in tensors.items() if not key.endswith(".attn.bias")}
        for tensors in (published, load_file(back / "model.safetensors"))
    )
    assert before.keys() == after.keys()
    for key, tensor in before.items():
        assert torch.equal(tensor.view(torch.uint8), after[key].view(torch.uint8)), key


def test_a_reader_trains_the_books_class_and_exports_it():
    folder = convert.run(sample={"max_new_tokens": 0}).folder
    model, ids = book_model(folder), token_ids(17, 50257)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for _ in range(3):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(ids[:, :-1])[0], ids[0, 1:]).backward()
        optimizer.step()
    torch.save(model.state_dict(), "model.pth")

    result = convert.run(source="model.pth", n_heads=12, target="hf")
    assert read_json(result.folder / "config.json")["tie_word_embeddings"] is False
    assert_same_logits(load_hf(result.folder), model, 64, 50257, tolerance=2e-3)
    generator = transformers.pipeline("text-generation", str(result.folder), device="cpu")
    (generated,) = generator("Every effort moves", max_new_tokens=30, do_sample=False)
    assert generated["generated_text"] == result.sample != NOTEBOOK_SAMPLE


def test_a_padded_book_model_gets_gpt2s_tokenizer_and_never_samples_padding():
    sizes = {"vocab_size": 50304, "context_length": 16, "emb_dim": 8, "n_heads": 2, "n_layers": 1}
    model = GPTModel(sizes | {"drop_rate": 0.0, "qkv_bias": False})
    with torch.no_grad():
        model.out_head.weight[50257:] *= 1000
    torch.save(model.state_dict(), "model.pth")
    result = convert.run(source="model.pth", n_heads=2, target="hf", sample={"max_new_tokens": 5})
    tokenizer = transformers.AutoTokenizer.from_pretrained(result.folder)
    ids = tokenizer.encode("Every effort moves")
    for _ in range(5):
        scores = model(torch.tensor([ids]))[0, -1]
        assert scores.argmax() >= 50257
        ids.append(int(scores[:50257].argmax()))
    assert result.sample == tokenizer.decode(ids)
    assert read_json(result.folder / "config.json")["eos_token_id"] == 50256


def test_smollm2_matches_transformers_and_keeps_its_chat_template():
    name = "smollm2-135m-instruct"
    result, oracle = convert.run(model=name, dtype="float32"), original(name)
    assert_same_logits(book_model(result.folder, "llama"), oracle, 300, 49152, tolerance=1e-4)
    back = convert.run(source=result.folder, target="hf")
    tokenizer = transformers.AutoTokenizer.from_pretrained(back.folder)
    assert "<|im_start|>" in tokenizer.chat_template
    assert result.sample == back.sample == tokenizer.decode(greedy(oracle, tokenizer.encode("Every effort moves"), 30))


def test_tiktoken_agrees_with_transformers():
    ours, theirs = load_tokenizer(HubRepo(preset("gpt2").repo, preset("gpt2").revision)), hf_tokenizer()

    @settings(max_examples=300)
    @given(strategies.lists(strategies.text() | strategies.sampled_from(["<|endoftext|>", " don't", "  \n"])))
    def agree(parts):
        text = "".join(parts)
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(ours.encode(text)) == text

    agree()


def test_a_mistyped_head_count_is_refused_and_the_right_one_named(refused):
    (convert.run(sample={"max_new_tokens": 0}, verify=False).folder / "model.pth").rename("../model.pth")
    for count in (4, 8, 16, 24):
        assert "Pass n_heads=12" in refused("source=../model.pth", f"n_heads={count}", "out=out")
    assert "other head counts" in convert.run(source="../model.pth", n_heads=12).verification["compared"]
