"""Finds a tokenizer's chat templates, and renders them as transformers does."""

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from convert.errors import ConvertError
from convert.files import paths
from convert.files.disk import Json, json_bytes
from convert.sources.repo import Repo
from convert.text.chat import sandbox
from convert.text.chat.builtin import TEMPLATES
from convert.text.chat.conversations import TRIALS, USER, Prompts
from convert.text.files import MORE_TEMPLATES, OLD_TEMPLATE, SETTINGS, TEMPLATE, Files, parsing


def load_chat_template(repo: Repo) -> str | None:
    """Return the text of a repo's default chat template, if it has one."""
    return default_template(Files.of(repo))


def default_template(files: Files) -> str | None:
    return all_templates(files).get("default")


def all_templates(files: Files) -> dict[str, str]:
    """Return the chat templates by name. As in transformers, template files override those in the settings."""
    templates = {}
    for name in files.names:
        if name == TEMPLATE or name.startswith(MORE_TEMPLATES):
            template_name = "default" if name == TEMPLATE else Path(name).stem
            with parsing(files, name):
                templates[template_name] = files.read(name).decode()
    saved = files.json(SETTINGS).get("chat_template") or files.json(OLD_TEMPLATE).get("chat_template")
    return templates or {name: text for name, text in named_templates(saved).items() if isinstance(text, str)}


def named_templates(saved: Any) -> dict[str, Any]:
    """Return the value of "chat_template" in tokenizer_config.json as a dict. It may be one template or several."""
    if isinstance(saved, list):
        return {str(entry.get("name")): entry.get("template") for entry in saved if isinstance(entry, dict)}
    return saved if isinstance(saved, dict) else {"default": saved}


def with_templates(contents: dict[str, bytes], templates: Mapping[str, str]) -> dict[str, bytes]:
    """Return a tokenizer's files with each named template replaced, in its own file or in the settings."""
    result = dict(contents)
    for name in contents:
        if name.startswith(MORE_TEMPLATES):
            result[name] = templates[Path(name).stem].encode()
    settings = json.loads(contents.get(SETTINGS, b"{}"))
    if isinstance(settings.get("chat_template"), list):
        settings["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]
        result[SETTINGS] = json_bytes(settings)
    return result


def render(template: str | None, message: str, tokens: Mapping[str, str]) -> str:
    """Return the prompt for one user message."""
    if template is None:
        raise ConvertError("The tokenizer has no chat template. Give chat_template=alpaca, or a Jinja file.")
    trial_prompts(template, tokens)  # Refuses a template that is not safe to run in this process.
    return sandbox.render(template, template_variables([{"role": USER, "content": message}], tokens))


def trial_prompts(template: str, tokens: Mapping[str, str]) -> Prompts:
    """Return each trial conversation's prompt. Refuse a template that fails on all, or exceeds a limit on any."""
    return _trial_prompts(template, tuple(sorted(tokens.items())))


@lru_cache(maxsize=4)
def _trial_prompts(template: str, tokens: tuple[tuple[str, str], ...]) -> Prompts:
    calls = [template_variables(chat.messages, dict(tokens)) | chat.thinking_variables for chat in TRIALS]
    return dict(zip(TRIALS, sandbox.render_within_limits(template, calls), strict=True))


def template_variables(messages: list[dict[str, str]], tokens: Mapping[str, str]) -> Json:
    """Return the variables with which transformers renders the prompt for these messages."""
    return {**tokens, "messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}


def template_named(name: str) -> str:
    """Return the text of the file or built-in template that chat_template= names."""
    path = Path(os.path.expanduser(name))
    if name.lower() in TEMPLATES and not paths.is_file(path):
        return TEMPLATES[name.lower()]
    if not paths.is_file(path):
        raise ConvertError(f"chat_template={name} is neither a Jinja file nor one of {', '.join(TEMPLATES)}.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ConvertError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
