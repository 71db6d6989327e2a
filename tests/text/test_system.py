"""system=, as transformers, llama-server and Ollama read it."""

import pytest
from transformers import AutoTokenizer

import convert
from convert.errors import ConvertError
from convert.sources.repo import LocalRepo
from convert.text.chat.system import system_of, with_system, without_system
from convert.text.gguf.modelfile import modelfile, modelfile_notes
from tests.support import llama_cpp
from tests.support.models import END, hf_model, save, scripted
from tests.support.vocabularies import put_json
from tests.text.test_gguf_vocabulary import bundled
from tests.text.test_thinking import CHANNELS, gemma4_tokenizer
from tests.text.test_tools import published

TURNS = "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}{{ eos_token }}\n{% endfor %}<assistant>"
AWKWARD = (
    f'It\'s "{{{{ x }}}}" {{% endif %}} {{# ${{a}} """\nSYSTEM \\n \\é\r\n\t\u200b🙂 {END} '
    "<think> <|channel|> [' ' tools strftime_now '}] + messages %}\n{%- endif %}\n\\"
)
ASKED = [{"role": "user", "content": "Hi"}]
OWN = [{"role": "system", "content": "Be brief."}, *ASKED]


def saved(folder, template):
    save(scripted([65], max_position_embeddings=1024), folder)
    put_json(
        folder / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        eos_token=END,
        chat_template=template,
    )
    return folder


def converted(source, **settings):
    return convert.run(source=source, sample={"max_new_tokens": 0}, **settings)


def prompt(folder, messages, **options):
    return AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, tokenize=False, **options)


def told(system):
    return [{"role": "system", "content": system}, *ASKED]


def test_the_message_can_be_read_back_and_removed():
    template = with_system(with_system(TURNS, "Old."), AWKWARD)
    assert (system_of(template), without_system(template), system_of(TURNS)) == (AWKWARD, TURNS, None)


def test_the_summary_mentions_the_message_and_does_not_quote_it(tmp_path):
    (note,) = converted(saved(tmp_path / "source", TURNS), target="hf", system="Ahoy.").notes
    assert "system=" in note
    assert "Ahoy" not in note


def test_transformers_uses_the_newest_message_unless_the_chat_has_its_own(tmp_path):
    source = saved(tmp_path / "source", TURNS)
    first = converted(source, target="native", system=AWKWARD).folder
    assert prompt(first, ASKED) == prompt(source, told(AWKWARD))
    assert prompt(first, OWN) == prompt(source, OWN)
    second = converted(first, target="hf", system="New.").folder
    assert prompt(second, ASKED) == prompt(source, told("New."))
    assert "SYSTEM" not in (second / "chat_template.jinja").read_text()


@pytest.mark.parametrize("target", ["native", "hf", "gguf"])
def test_the_sample_uses_the_message(target, tmp_path):
    source = save(hf_model("llama"), saved(tmp_path / "source", TURNS))

    def sample(**settings):
        return convert.run(source=source, target=target, **settings).sample

    def continuation(messages):
        text = prompt(source, messages)
        return sample(sample={"prompt": text, "max_new_tokens": 8}).removeprefix(text)

    found = sample(system="Ahoy.", sample={"chat": True, "prompt": "Hi", "max_new_tokens": 8})
    assert found == continuation(told("Ahoy."))
    assert found != continuation(ASKED)


@pytest.mark.parametrize("in_files", [False, True])
def test_every_named_template_gets_the_message(in_files, tmp_path):
    templates = [{"name": "default", "template": TURNS}, {"name": "tool_use", "template": "T" + TURNS}]
    source = saved(tmp_path / "source", templates)
    if in_files:
        AutoTokenizer.from_pretrained(source).save_pretrained(source)
    folder = converted(source, target="hf", system="Ahoy.").folder
    for name in ("default", "tool_use"):
        assert prompt(folder, ASKED, chat_template=name) == prompt(source, told("Ahoy."), chat_template=name)


def test_ollama_and_llama_server_use_the_message_unless_the_chat_has_its_own(ollama, tmp_path):
    source = saved(tmp_path / "source", TURNS)
    result = converted(source, target="gguf", system=AWKWARD)
    assert result.notes == ["the chat template gives the message in system= to every chat that has none of its own"]
    assert not result.left_out
    ollama.create(result.folder)
    with llama_cpp.serving(result.folder / "model.gguf") as client:
        for messages, expected in ((ASKED, told(AWKWARD)), (OWN, OWN)):
            assert ollama.prompt(messages) == prompt(source, expected)
            assert client.post("/apply-template", json={"messages": messages}).json()["prompt"] == prompt(
                source, expected
            )


@pytest.mark.parametrize("name", ["HuggingFaceTB-SmolLM3-3B", "microsoft-Phi-3.5-mini-instruct"])
def test_a_published_template_without_tools_takes_the_message(name, ollama, tmp_path):
    source = saved(tmp_path / "source", published(name))
    folder = converted(source, target="gguf", system="Ahoy.").folder
    expected = prompt(source, told("Ahoy."), add_generation_prompt=True)
    assert ollama.create(folder).prompt(ASKED) == expected
    with llama_cpp.serving(folder / "model.gguf") as client:
        assert client.post("/apply-template", json={"messages": ASKED}).json()["prompt"] == expected


def test_ollamas_gemma4_renderer_gets_the_message_from_the_modelfile(ollama, tmp_path):
    system = 'Say """ and\n\t"{{ é }}"'
    oracle = gemma4_tokenizer(tmp_path / "gemma", with_system(CHANNELS, system))
    # Ollama loads a model before it renders a prompt, so a Llama runs the renderer.
    weights = converted(saved(tmp_path / "llama", None), target="gguf").folder.resolve() / "model.gguf"
    text = bundled(LocalRepo(tmp_path / "gemma"))
    (tmp_path / "Modelfile").write_text(modelfile(text, weights.relative_to(tmp_path), 512, has_gemma4_renderer=True))
    ollama.create(tmp_path)
    for messages in (ASKED, OWN):
        assert ollama.prompt(messages, think=False) == oracle.apply_chat_template(messages, tokenize=False)


def test_a_message_that_the_modelfile_cannot_spell_is_reported(tmp_path):
    gemma4_tokenizer(tmp_path, with_system(CHANNELS, 'A """\nFROM x'))
    text = bundled(LocalRepo(tmp_path))
    assert "cannot spell the system message" in modelfile_notes(text, has_gemma4_renderer=True)[-1]
    assert "SYSTEM" not in modelfile(text, "model.gguf", 64, has_gemma4_renderer=True)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (None, "this model has none"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}" + TURNS, "refuses a system message"),
        (TURNS.replace("in messages", "in messages if m.role != 'system'"), "drops a system message"),
    ],
)
def test_a_model_with_no_place_for_the_message_is_refused(template, words, tmp_path):
    with pytest.raises(ConvertError, match=words):
        converted(saved(tmp_path / "source", template), system="Ahoy.")
