import json

import pytest
import torch
import transformers
from llms_from_scratch.ch04 import generate_text_simple
from tokenizers import processors

import convert
from convert.model import streamed
from convert.tensors.quantised.encodings import times_16_bit
from tests.support.models import END, book_model, byte_tokenizer, edit_json, greedy, hf_model, save

PROMPT = "Every effort moves"


def sample(source, **sampling):
    return convert.run(source=source, sample=sampling).sample


def text(ids):
    return byte_tokenizer().decode(ids, skip_special_tokens=False)


def ids_of(prompt):
    return byte_tokenizer().encode(prompt).ids


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3"])
def test_greedy_text_is_transformers(family, tmp_path):
    model = hf_model(family)
    assert sample(save(model, tmp_path / "source")) == text(greedy(model, ids_of(PROMPT), 30)).removesuffix(END)


@pytest.mark.parametrize("length", [40, 48, 100])
def test_the_window_slides_past_the_context_as_in_the_book(source, length):
    prompt = (PROMPT * 6)[:length]
    result = convert.run(source=source, sample={"prompt": prompt, "max_new_tokens": 20})
    expected = generate_text_simple(book_model(result.folder), torch.tensor([ids_of(prompt)]), 20, 48)
    assert result.sample == text(expected[0].tolist())


def test_a_bfloat16_sample_is_transformers_and_leaves_onednn_on(tmp_path):
    model = hf_model("llama").bfloat16()
    expected = text(greedy(model, ids_of(PROMPT), 4))  # The fifth is nearly a tie, which rounding could tip.
    assert sample(save(model, tmp_path / "source"), max_new_tokens=4) == expected
    assert torch.backends.mkldnn.enabled


def test_it_stops_at_a_stop_token(source, model):
    ids = greedy(model, ids_of(PROMPT), 30)[len(PROMPT) :]
    edit_json(source / "generation_config.json", eos_token_id=[256, ids[-1]])
    assert sample(source) == PROMPT + text(ids[: ids.index(ids[-1])])


def test_temperature_top_k_and_seed(source):
    first, again, other = (
        convert.run(source=source, force=True, sample={"temperature": 1.5, "top_k": 999, "seed": seed}).sample
        for seed in (1, 1, 2)
    )
    assert first == again != other
    assert sample(source, temperature=5, top_k=1) == sample(source, temperature=1e-30) == sample(source)


def test_an_empty_prompt_starts_from_the_start_token(source, model):
    assert sample(source, prompt="", max_new_tokens=5) == text(greedy(model, [256], 5)[1:])


def test_the_tokenizers_own_start_token_is_used_but_not_shown(tmp_path):
    model, tokenizer = hf_model("llama"), byte_tokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 256)])
    source = save(model, tmp_path / "source")
    tokenizer.save(str(source / "tokenizer.json"))
    assert sample(source, max_new_tokens=8) == text(greedy(model, [256, *ids_of(PROMPT)], 8)[1:])


def test_added_tokens_beside_a_vocabulary_and_merges(tmp_path):
    source = save(hf_model(vocab_size=259), tmp_path / "source", tokenizer=False)
    byte_tokenizer().model.save(str(source))
    (source / "added_tokens.json").write_text(json.dumps({"<b>": 258, "<a>": 257}))
    _, tokenizer = convert.load(convert.run(source=source).folder)
    prompt = f"x<b> y<a>{END}"
    assert tokenizer.encode(prompt) == transformers.AutoTokenizer.from_pretrained(source).encode(prompt)


def test_without_a_tokenizer_it_converts_and_says_why(source, tmp_path, capsys):
    expected = sample(source)
    (tmp_path / "words").mkdir()
    (source / "tokenizer.json").rename(tmp_path / "words" / "tokenizer.json")
    result = convert.run(source=source)
    assert result.verification
    assert result.sample is None
    assert "tokenizer=" in capsys.readouterr().err
    assert convert.run(source=source, tokenizer=tmp_path / "words").sample == expected


def test_an_unknown_vocabulary_of_gpt2s_size_never_gets_gpt2s_tokenizer(tmp_path):
    native = convert.run(source=save(hf_model(vocab_size=50257), tmp_path / "source", tokenizer=False))
    assert native.sample is None
    assert convert.run(source=native.folder, target="hf").sample is None


def test_a_tokenizer_too_large_for_the_model(tmp_path):
    source = save(hf_model(vocab_size=20, bos_token_id=0, eos_token_id=0), tmp_path / "source")
    assert "no tokenizer that fits" in convert.run(source=source).no_sample_because


@pytest.mark.parametrize("has_tokenizer_json", [True, False])
@pytest.mark.parametrize(
    "config",
    [
        {"add_prefix_space": True},
        {"add_bos_token": True},
        {"pad_token": "[PAD]", "sep_token": "<sep>"},
        {"added_tokens_decoder": {"257": {"content": "<sep>", "lstrip": True, "rstrip": True, "special": True}}},
    ],
    ids=str,
)
def test_the_tokenizer_config_counts_as_in_transformers(tmp_path, config, has_tokenizer_json):
    source = save(hf_model(vocab_size=260), tmp_path / "source", tokenizer=has_tokenizer_json)
    byte_tokenizer().model.save(str(source))
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    prompt = "a <sep> b[PAD]"
    assert convert.load(source)[1].encode(prompt) == transformers.AutoTokenizer.from_pretrained(source).encode(prompt)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_matrices_beside_float32_norms_give_the_same_text_through_the_kernel(source, monkeypatch, dtype):
    settings, calls = {"source": source, "target": "gguf", "dtype": dtype, "force": True}, []
    decoded = convert.run(**settings).sample
    monkeypatch.setattr(streamed, "KERNEL_BYTES", 0)
    monkeypatch.setattr(streamed, "times_16_bit", lambda *arguments: calls.append(1) or times_16_bit(*arguments))
    assert convert.run(**settings).sample == decoded
    assert calls
