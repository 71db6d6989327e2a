"""Each family tied and untied, quantised, with a LoRA, through convert.load, in Ollama and on a card."""

import random
from pathlib import Path

import pytest
import torch
import transformers
from packaging.version import Version

import convert
from convert import diff
from convert.config.settings import QUANTISED
from convert.families import FAMILIES
from tests.conformance.judges import (
    FAMILY_TARGETS,
    assert_close,
    assert_program_agrees,
    can_hold,
    converted,
    llama_cpp_prediction,
    needs_tied_head,
    text,
    transformers_logits,
)
from tests.support import llama_cpp
from tests.support.card import CARD
from tests.support.models import (
    VOCABULARY,
    greedy,
    hf_model,
    load_hf,
    logits,
    save,
    tiny_sizes,
    tuned,
)
from tests.support.vocabularies import ROOM, gemmas_pieces, qwens_definition

CONVERSIONS = [(family, target) for family, target in FAMILY_TARGETS if can_hold(family, target)]
WITH_GGUF = [family for family in FAMILIES if "gguf" in FAMILIES[family].layouts]
WIDTHS = ("hidden_size", "n_embd", "intermediate_size", "moe_intermediate_size", "hidden_size_per_layer_input")
PROMPT = "Every effort moves you forward"


def widened(family, width):
    """Return the family's tiny model, with rows that divide into quantised blocks."""
    sizes = {key: width for key in WIDTHS if key in tiny_sizes(family)}
    if "head_dim" in tiny_sizes(family) and "rope_parameters" not in tiny_sizes(family):
        sizes["head_dim"] = width // 4
    model = hf_model(family, **sizes)
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.data /= 4  # Or attention is so sharp that rounding changes what it picks.
    return model


def usable_length(result, target, length):
    """Return how much of the text fits in the artifact's context, which a GGUF file may have shortened."""
    if target == "gguf":
        return min(length, llama_cpp.context_length(result.folder / "model.gguf"))
    return length


def kl_divergence(expected, found):
    return (expected.exp() * (expected - found)).sum().item()


@pytest.mark.parametrize("is_tied", [True, False], ids=["tied", "untied"])
@pytest.mark.parametrize(("family", "target"), CONVERSIONS)
def test_there_and_back(family, target, is_tied):
    model = hf_model(family, tie_word_embeddings=is_tied)
    if needs_tied_head(family, target) and not is_tied:
        with pytest.raises(convert.ConvertError, match="tie_word_embeddings"):
            converted(save(model, Path("source")), target)
        return
    expected = transformers_logits(model)
    result = converted(save(model, Path("source")), target)
    assert_program_agrees(result, family, target, expected)
    if target == "gguf":  # It is never a source.
        return
    back = load_hf(converted(result.folder, "hf", out="back").folder)
    assert_close(transformers_logits(back), expected)
    assert back.config.tie_word_embeddings == is_tied


@pytest.mark.parametrize("dtype", QUANTISED)
@pytest.mark.parametrize("family", WITH_GGUF)
def test_quantised(family, dtype):
    model = widened(family, 256)
    result = converted(save(model, Path("source")), "gguf", dtype=dtype)
    length, found = llama_cpp_prediction(result, 40, VOCABULARY)
    ours = logits(convert.load(result.folder)[0].float(), text(length))[0, -1].log_softmax(0)
    assert kl_divergence(ours, found) < 0.01  # llama.cpp also rounds the activations.
    limit = 0.3 if dtype == "q3_k_m" else 0.15
    assert kl_divergence(logits(model, text(length))[0, -1].log_softmax(0), found) < limit


@pytest.mark.parametrize("family", WITH_GGUF)
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_calibrated_with_a_lora(family):
    base = widened(family, 64)
    source = save(base, Path("source"))
    tuned(base, "llama", Path("lora"), target_modules="all-linear")
    generator = random.Random(0)
    for name, length in {"train.txt": 400, "held-out.txt": 60}.items():
        Path(name).write_text(" ".join(generator.choices(PROMPT.split(), k=length)))
    settings = {"adapter": "lora", "dtype": "q5_0", "eval_text": "held-out.txt"}
    plain = converted(source, "gguf", **settings, out="plain")
    calibrated = converted(source, "gguf", **settings, calibration="train.txt", out="calibrated")
    assert calibrated.verification["rounding"]["kl"] < plain.verification["rounding"]["kl"]


@pytest.mark.parametrize(("family", "target"), CONVERSIONS)
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_with_a_lora(family, target):
    base = hf_model(family)
    model = tuned(base, "llama", Path("lora"), target_modules="all-linear")
    result = converted(save(base, Path("source")), target, adapter="lora")
    assert_program_agrees(result, family, target, transformers_logits(model))


@pytest.mark.parametrize(("family", "target"), CONVERSIONS)
@torch.no_grad()
def test_load_with_and_without_a_cache(family, target):
    model = hf_model(family)
    result = converted(save(model, Path("source")), target)
    expected = transformers_logits(model)
    length = usable_length(result, target, len(expected))
    loaded, _ = convert.load(result.folder)
    assert_close(loaded(text(length))[0], expected[:length])

    # A prompt, single tokens, a piece that is longer than the window, and single tokens past it.
    cache = loaded.new_cache(length)
    pieces = text(length).tensor_split([5, 6, 7, length - 3, length - 2, length - 1], dim=1)
    found = torch.cat([loaded(piece, cache) for piece in pieces], dim=1)
    assert_close(found[0], expected[:length])


def train_one_step(model, ids):
    """Take a step of SGD. The model stays in eval mode, so that dropout plays no part."""
    output = model(ids[:, :-1])
    torch.nn.functional.cross_entropy(getattr(output, "logits", output)[0], ids[0, 1:]).backward()
    torch.optim.SGD(model.parameters(), lr=0.02).step()


@pytest.mark.parametrize("is_tied", [True, False], ids=["tied", "untied"])
def test_a_training_step_is_transformers(family, is_tied):
    model = hf_model(family, tie_word_embeddings=is_tied)
    loaded, _ = convert.load(converted(save(model, Path("source")), "hf").folder)
    ids = text(40)
    before = logits(model, ids)
    train_one_step(model, ids)
    train_one_step(loaded, ids)
    assert (logits(model, ids) - before).abs().max() > 0.02
    assert_close(logits(loaded, ids), logits(model, ids), 1e-3)


def save_tokenizer(family, folder):
    """Ollama's own engine takes the kind of tokenizer from the architecture."""
    if family.startswith("gemma"):
        gemmas_pieces(folder)
        return transformers.AutoTokenizer.from_pretrained(folder)
    qwens_definition(folder)
    return transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


@pytest.mark.parametrize("family", WITH_GGUF)
def test_ollama_continues_as_transformers_does(family, ollama):
    is_tied = needs_tied_head(family, "gguf")
    model = hf_model(family, vocab_size=ROOM, bos_token_id=None, eos_token_id=None, tie_word_embeddings=is_tied)
    source = save(model, Path("source"), tokenizer=False)
    tokenizer = save_tokenizer(family, source)
    for id_ in range(ROOM):  # So that the text is letters, which every program prints alike.
        word = tokenizer.decode(id_) if id_ < len(tokenizer) else ""
        if not (word.isascii() and word.isalpha()):
            model.lm_head.weight.data[id_] /= 10
    result = converted(save(model, source, tokenizer=False), "gguf")

    count = 6
    words = f"{PROMPT} and a quick brown fox jumps over the lazy dog by the bank".split()
    while len(tokenizer.encode(" ".join(words))) + count >= usable_length(result, "gguf", 100):
        words.pop()
    prompt = " ".join(words)
    if ollama.version < Version("0.30") and any("widens the sliding window" in note for note in result.notes):
        model = load_hf(source, sliding_window=model.config.sliding_window + 1)
    expected = tokenizer.decode(greedy(model, tokenizer.encode(prompt), count), skip_special_tokens=True)
    assert ollama.create(result.folder).complete(prompt, count) == expected.removeprefix(prompt)


@pytest.mark.parametrize(("family", "target"), [pair for pair in CONVERSIONS if pair[1] != "native-kv"])
def test_on_a_card(family, target, card):
    settings = {"source": save(widened(family, 32), Path("source")), "target": target}
    settings["sample"] = {"prompt": "Every", "max_new_tokens": 4}
    if target == "gguf":
        settings["dtype"] = "q8_0"
    with card:
        on_cpu = convert.run(**settings, device="cpu", out="cpu/out")
        assert card.operations <= 100
        on_card = convert.run(**settings, device="cuda", out="cuda/out")
        assert card.operations > 100
        assert on_card.files == on_cpu.files
        assert on_card.sample == on_cpu.sample
        loaded, _ = convert.load(on_card.folder, device="cuda")
        assert loaded(text(5).to(CARD)).device == CARD
        assert diff.main(["cpu/out", "cuda/out", "device=cuda"]) == 0
