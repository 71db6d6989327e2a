"""Chat templates: where they are kept, and rendering them as transformers does."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.sources.repo import Repo
from convert.text.chat import sandbox
from convert.text.chat.builtin import TEMPLATES
from convert.text.chat.conversations import TRIALS, USER, Prompts
from convert.text.files import MORE_TEMPLATES, OLD_TEMPLATE, SETTINGS, TEMPLATE, Files, parsing


def load_chat_template(repo: Repo) -> str | None:
    """The text of the default template."""
    return default_template(Files.of(repo))


def default_template(files: Files) -> str | None:
    return all_templates(files).get("default")


def all_templates(files: Files) -> dict[str, str]:
    """By name. As in transformers, templates in files of their own hide those in the settings."""
    templates = {}
    for name in files.names:
        if name == TEMPLATE or name.startswith(MORE_TEMPLATES):
            with parsing(files, name):
                templates["default" if name == TEMPLATE else Path(name).stem] = files.read(name).decode()
    saved = files.json(SETTINGS).get("chat_template") or files.json(OLD_TEMPLATE).get("chat_template")
    return templates or {name: text for name, text in named_templates(saved).items() if isinstance(text, str)}


def named_templates(saved: Any) -> dict[str, Any]:
    """tokenizer_config.json holds one template, or several with their names."""
    if isinstance(saved, list):
        return {str(entry.get("name")): entry.get("template") for entry in saved if isinstance(entry, dict)}
    return saved if isinstance(saved, dict) else {"default": saved}


def render(template: str | None, message: str, tokens: Mapping[str, str]) -> str:
    if template is None:
        raise ConvertError("The tokenizer has no chat template. Give chat_template=alpaca, or a Jinja file.")
    trial_prompts(template, tokens)
    return sandbox.render(template, _variables([{"role": USER, "content": message}], tokens))


def trial_prompts(template: str, tokens: Mapping[str, str]) -> Prompts:
    """Refuses a template that fails on every conversation, or passes a limit on any."""
    return _trial_prompts(template, tuple(sorted(tokens.items())))


@lru_cache(maxsize=4)
def _trial_prompts(template: str, tokens: tuple[tuple[str, str], ...]) -> Prompts:
    calls = [_variables(chat.messages, dict(tokens)) | chat.switch for chat in TRIALS]
    return dict(zip(TRIALS, sandbox.render_within_limits(template, calls), strict=True))


def _variables(messages: list[dict[str, str]], tokens: Mapping[str, str]) -> Json:
    return {**tokens, "messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}


def template_named(name: str) -> str:
    """What chat_template= stands for."""
    path = Path(os.path.expanduser(name))
    if name.lower() in TEMPLATES and not path.is_file():
        return TEMPLATES[name.lower()]
    if not path.is_file():
        raise ConvertError(f"chat_template={name} is neither a Jinja file nor one of {', '.join(TEMPLATES)}.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConvertError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
