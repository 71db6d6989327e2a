"""Chat templates: where they are kept, and rendering them as transformers does."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from convert.errors import ConvertError, first_line
from convert.sources.repo import Repo
from convert.text.faults import parsing
from convert.text.files import OLD_TEMPLATE, SETTINGS, TEMPLATE, Files

if TYPE_CHECKING:
    from jinja2 import Template

# The prompt of the book's chapter 7. A system message takes the place of its opening.
ALPACA = r"""{%- if messages[0]['role'] != 'system' -%}
    {{- 'Below is an instruction that describes a task. Write a response that appropriately completes the request.' -}}
{%- endif -%}
{%- for message in messages -%}
    {%- if message['role'] == 'system' -%}
        {{- ('' if loop.first else '\n\n') + message['content'] -}}
    {%- elif message['role'] == 'assistant' -%}
        {{- '\n\n### Response:\n' + message['content'] -}}{{- eos_token -}}
    {%- else -%}
        {{- '\n\n### Instruction:\n' + message['content'] -}}
    {%- endif -%}
{%- endfor -%}
{%- if add_generation_prompt -%}
    {{- '\n\n### Response:\n' -}}
{%- endif -%}
"""


def load_chat_template(repo: Repo) -> str | None:
    """The text of the default template."""
    return default_template(Files.of(repo))


def default_template(files: Files) -> str | None:
    if TEMPLATE in files:
        with parsing(files, TEMPLATE):
            return files.read(TEMPLATE).decode()
    saved = files.json(SETTINGS).get("chat_template") or files.json(OLD_TEMPLATE).get("chat_template")
    template = named_templates(saved).get("default")
    return template if isinstance(template, str) else None


def named_templates(saved: Any) -> dict[str, Any]:
    """tokenizer_config.json holds one template, or several with their names."""
    if isinstance(saved, list):
        return {str(entry.get("name")): entry.get("template") for entry in saved if isinstance(entry, dict)}
    return saved if isinstance(saved, dict) else {"default": saved}


def render(template: str | None, message: str, tokens: Mapping[str, str]) -> str:
    if template is None:
        raise ConvertError("The tokenizer has no chat template. Give chat_template=alpaca, or a Jinja file.")
    return render_messages(compile_template(template), [{"role": "user", "content": message}], tokens)


def render_messages(compiled: "Template", messages: list[dict[str, str]], tokens: Mapping[str, str]) -> str:
    with _running_a_template():
        return compiled.render(tokens, messages=messages, add_generation_prompt=True, tools=None, documents=None)


def compile_template(template: str) -> "Template":
    """A template is a stranger's code, so it runs in the sandbox."""
    from jinja2 import ext, nodes, parser, sandbox

    class Generation(ext.Extension):
        """Marks the assistant's words for training, and renders as its body."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes HTML.
    environment.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))
    with _running_a_template():
        return environment.from_string(template)


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


@contextmanager
def _running_a_template() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A template can raise anything.
        raise ConvertError(
            f"The chat template fails: {first_line(error)}\nRepair it, or give another with chat_template=."
        ) from error


def template_named(name: str) -> str:
    """What chat_template= stands for."""
    path = Path(os.path.expanduser(name))
    if name.lower() == "alpaca" and not path.is_file():
        return ALPACA
    if not path.is_file():
        raise ConvertError(f"chat_template={name} is neither alpaca nor a Jinja file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConvertError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
