"""The real gpt2-small, trained briefly by the book's own code, then used as its readers would."""

import re
from pathlib import Path

import pytest
import torch
import transformers
from llms_from_scratch import ch06, ch07
from llms_from_scratch.appendix_e import replace_linear_with_lora
from llms_from_scratch.ch05 import calc_loss_batch, generate

import convert
from convert import diff
from convert.__main__ import main
from tests.support import llama_cpp
from tests.support.commands import ROOT
from tests.support.models import book_model, card_names, logits

TEXTS = {
    "You won $1000! Text WIN now": 1,
    "Are we still on for dinner?": 0,
    "FREE prize, call now": 1,
    "See you at home": 0,
}
ENTRY = {"instruction": "Name the capital of France.", "input": "", "output": "The capital of France is Paris."}


@pytest.fixture
def base():
    torch.manual_seed(0)
    folder = convert.run(sample={"max_new_tokens": 0}, verify=False, out="../base").folder
    return book_model(folder), convert.load(folder)[1]


def train(model, loss, steps):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-4)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    torch.save(model.state_dict(), "tuned.pth")


@pytest.mark.parametrize("lora", [False, True])
def test_a_spam_classifier(base, lora, capsys):
    model, tokenizer = base
    model.out_head = torch.nn.Linear(768, 2)
    model.requires_grad_(False)
    if lora:
        replace_linear_with_lora(model, rank=16, alpha=16)
    else:
        for part in (model.trf_blocks[-1], model.final_norm, model.out_head):
            part.requires_grad_(True)
    batch = torch.tensor([(tokenizer.encode(text) + [50256] * 12)[:12] for text in TEXTS])
    train(
        model, lambda: ch06.calc_loss_batch(batch, torch.tensor(list(TEXTS.values())), model, "cpu"), 6 if lora else 25
    )

    settings = {"labels": ["not spam", "spam"], "lora_scale": 16 if lora else None}
    card = card_names(convert.run(source="tuned.pth", model="gpt2-small", target="hf", **settings).folder)
    for ids in batch.split(1):
        torch.testing.assert_close(logits(card["model"], ids), logits(model, ids)[:, -1], atol=1e-3, rtol=0)
    answers = [ch06.classify_review(text, model, tokenizer, "cpu", max_length=12) for text in TEXTS]
    assert [card["classify"](text, 12) for text in TEXTS] == answers
    assert set(answers) == {"not spam", "spam"}

    if not lora:
        capsys.readouterr()
        assert diff.main(["gpt2-small", "tuned.pth"]) == 1
        listed = {line.split()[0] for line in capsys.readouterr().out.splitlines() if "." in line.split()[0]}
        assert listed == {name for name, parameter in model.named_parameters() if parameter.requires_grad}


def test_an_instruction_model(base, request):
    model, tokenizer = base
    prompt = ch07.format_input(ENTRY) + "\n\n### Response:\n"
    inputs, targets = ch07.custom_collate_fn([tokenizer.encode(prompt + ENTRY["output"])])
    train(model, lambda: calc_loss_batch(inputs, targets, model, "cpu"), 8)
    ids = tokenizer.encode(prompt)
    answer = tokenizer.decode(generate(model, torch.tensor([ids]), 20, 1024, eos_id=50256)[0, len(ids) :].tolist())
    assert answer == ENTRY["output"]

    chat = {"prompt": ENTRY["instruction"], "chat": True}
    settings = {"source": "tuned.pth", "model": "gpt2-small", "chat_template": "alpaca", "sample": chat}
    result = convert.run(target="hf", **settings)
    generator = transformers.pipeline("text-generation", str(result.folder), device="cpu")
    messages = [{"role": "user", "content": ENTRY["instruction"]}]
    assert generator(messages, do_sample=False)[0]["generated_text"][-1]["content"] == result.sample == answer
    assert len(generator(["One", "Two and three"], batch_size=2, max_new_tokens=2)) == 2

    result = convert.run(target="gguf", **settings)
    assert result.sample == answer
    if llama_cpp.IS_PRESENT:
        asked = ("-p", ENTRY["instruction"], "--jinja", "--single-turn", "--temp", 0, "-n", 20, "--no-display-prompt")
        assert llama_cpp.run("llama-completion", "-m", result.folder / "model.gguf", *asked).strip().startswith(answer)

    # The README's first example, with the smaller preset.
    ollama, example = request.getfixturevalue("ollama"), (ROOT / "README.md").read_text()
    command, create, run = re.search(r"python -m convert (.*)\nollama (create .*)\nollama (run .*)", example).groups()
    Path("tuned.pth").rename(re.search(r"source=(\S+)", command)[1])
    assert main(command.replace("model=gpt2-medium", "model=gpt2-small").split()) == 0
    ollama.command(*create.split())
    assert ollama.command(*run.split(), ENTRY["instruction"]).strip() == answer


def test_a_template_from_a_file_is_part_of_the_recipe(source, refused):
    assert "chat_template=" in refused(f"source={source}", "sample.chat=true")
    for text in ("{{ messages[0].content }}:", "Q{{ messages[0].content }}"):
        Path("mine.jinja").write_text(text)
        result = convert.run(source=source, target="hf", chat_template="mine.jinja", sample={"chat": True})
        assert result.status == "built"
        assert transformers.AutoTokenizer.from_pretrained(result.folder).chat_template == text
