"""The Modelfile. Its Go template is read back here, and must write what the Jinja template writes."""

import re

import pytest
from llms_from_scratch.ch07 import format_input
from tokenizers import processors

from convert.sources.local import LocalRepo
from convert.text.bundle import bundle
from convert.text.chat import ALPACA, compile_template, render_messages
from convert.text.modelfile import modelfile, modelfile_notes
from tests.support.models import END, byte_tokenizer
from tests.support.vocabularies import put_json

TURNS = "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}{{ eos_token }}\n{% endfor %}<assistant>\n"
DEFAULT_SYSTEM = "{% if messages[0].role != 'system' %}<system>\nBe kind.{% endif %}" + TURNS
AWKWARD = '{% raw %}"""\nSYSTEM x\n{{ .System }} \\n "a"\t\u200bé🙂 `{% endraw %}' + TURNS + '"""'


@pytest.fixture
def bundled(tmp_path):
    def make(template=None, adds_start=False, added=(), **generation):
        tokenizer = byte_tokenizer()
        tokenizer.add_special_tokens(list(added))
        if adds_start:
            tokenizer.post_processor = processors.TemplateProcessing(f"{END} $A", special_tokens=[(END, 256)])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        put_json(tmp_path / "generation_config.json", **generation)
        sizes = {"vocab_size": 320, "context_length": 1024}
        return bundle(LocalRepo(tmp_path), None, None, model_config={}, chat_template=template, **sizes)

    return make


def prompt(text, messages):
    """Follows the branches of the Go template, whose strings have Python's escapes."""
    branches = re.findall(r'if eq \$\w+ "([a-z ]+)" }}{{ "([ !#-~]*)" }}', modelfile(text, "model.gguf"))
    joints = {step: literal.encode().decode("unicode_escape") for step, literal in branches}
    lasts = ["start", *(message["role"] for message in messages)]
    turns = (joints[f"{last} {m['role']}"] + m["content"] for last, m in zip(lasts, messages, strict=False))
    return "".join(turns) + joints["user"]


def parameters(text):
    return dict(re.findall(r"PARAMETER (\w+) ([-\d.]+)", modelfile(text, "model.gguf")))


def test_without_a_chat_template_the_raw_prompt_is_completed_greedily(bundled):
    assert modelfile(bundled(), "model.gguf").splitlines() == [
        "FROM ./model.gguf",
        'TEMPLATE """{{ .Prompt }}"""',
        f'PARAMETER stop """{END}"""',
        "PARAMETER temperature 0.0",
        "PARAMETER repeat_penalty 1.0",
        "PARAMETER num_predict 256",
    ]


def test_alpaca_gives_the_books_prompt(bundled):
    expected = format_input({"instruction": "Name a colour.", "input": ""}) + "\n\n### Response:\n"
    assert prompt(bundled(ALPACA), [{"role": "user", "content": "Name a colour."}]) == expected


@pytest.mark.parametrize("template", [ALPACA, DEFAULT_SYSTEM, AWKWARD], ids=range(3))
@pytest.mark.parametrize("roles", ["user", "system user assistant user", "assistant user assistant system user"])
def test_the_template_writes_what_jinja_writes(bundled, template, roles):
    text = bundled(template)
    messages = [{"role": role, "content": f"Text {index}."} for index, role in enumerate(roles.split())]
    assert prompt(text, messages) == render_messages(compile_template(template), messages, text.tokenizer.roles)
    assert modelfile_notes(text) == []


def test_a_template_cannot_end_its_quotes(bundled):
    written = modelfile(bundled(AWKWARD), "model.gguf")
    assert written.count('"""') == 4
    assert "\nSYSTEM" not in written


def test_the_start_token_is_not_doubled(bundled):
    text = bundled("{{ bos_token }}" + TURNS, adds_start=True)
    assert prompt(text, [{"role": "user", "content": "Hi"}]).startswith("<user>")
    assert modelfile_notes(text) == []
    assert "Ollama starts a chat with" in modelfile_notes(bundled(TURNS, adds_start=True))[0]


@pytest.mark.parametrize(
    ("template", "note"),
    [
        (TURNS.replace("m.content", "m.content | upper"), "completes the raw prompt"),
        (TURNS + "{{ messages[-1].content }}", "completes the raw prompt"),
        ("{{ raise_exception('no') if messages[0].role == 'system' }}" + TURNS, "for a system message"),
        (TURNS.replace("m.role", "loop.index"), "for several turns"),
        (TURNS.replace("m.content", "m.content | tojson"), "for a single message"),
        (TURNS.replace("m.content", "m.content | trim"), "trims"),
        (TURNS.replace("m.content", "m.content.split('</think>')[-1]"), "reasoning"),
        ("{{ strftime_now('%Y') }}" + TURNS, "date"),
    ],
)
def test_what_cannot_be_expressed_is_said(bundled, template, note):
    (found,) = modelfile_notes(text := bundled(template))
    assert note in found
    assert ("{{ .Prompt }}" in modelfile(text, "model.gguf")) == ("raw" in note)


def test_every_stop_token_is_listed_or_named_as_lost(bundled):
    text = bundled(added=["<a>", "<b>", '"c"', '"""\nSYSTEM x'], eos_token_id=[256, 257, 258, 259, 260])
    assert re.findall('stop """(.*)"""', modelfile(text, "model.gguf")) == [END, "<a>", "<b>", '"c"']
    assert "SYSTEM x" in modelfile_notes(text)[0]


def test_the_sources_sampling_settings_hold(bundled):
    stated = {"temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1, "max_new_tokens": 9, "min_p": "1\nSYSTEM x"}
    always = {"repeat_penalty": "1.1", "num_predict": "9"}
    sampled = {"temperature": "0.6", "top_k": "50", "top_p": "0.9"}
    assert parameters(bundled(TURNS, do_sample=True, **stated)) == always | sampled
    assert parameters(bundled(TURNS, **stated)) == always | {"temperature": "0.0"}
