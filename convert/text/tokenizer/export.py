"""A tokenizer's files as they ship: whole, with nothing private, and with what AutoTokenizer needs spelled out."""

from convert.files.disk import Json, json_bytes
from convert.text.chat.templates import named_templates
from convert.text.files import (
    ADDED_TOKENS,
    DEFINITION,
    GENERATION,
    MODEL_CONFIG,
    MORE_TEMPLATES,
    OLD_TEMPLATE,
    SETTINGS,
    SPECIAL_TOKENS,
    TEMPLATE,
)
from convert.text.privacy import SECRET, shareable, shareable_definition
from convert.text.tokenizer.choice import Candidate
from convert.text.tokenizer.config import GENERIC
from convert.text.tokenizer.definition import CLASS_ROLES, define, holds_ranks
from convert.text.tokenizer.reader import USUAL, Tokenizer


def export(found: Candidate, vocab_size: int, context_length: int, chat_template: str | None) -> dict[str, bytes]:
    files, settings, tokenizer = found.files, found.settings, found.tokenizer
    shipped = {name: files.read(name) for name in files.names if name not in (GENERATION, MODEL_CONFIG)}
    kind = settings.stated_class
    if tokenizer and (kind is None or tokenizer.kind == GENERIC):
        kind = tokenizer.kind
    if DEFINITION in files:
        shipped[DEFINITION] = shareable_definition(shipped[DEFINITION])
    elif tokenizer and holds_ranks(files):  # transformers would miss the special tokens.
        shipped[DEFINITION] = define(files, settings)[0].to_str().encode()

    roles = _roles(tokenizer, settings.ids("pad_token_id"), vocab_size) if tokenizer else _fallback_pad(settings.roles)
    changes = {role: text for role, text in roles.items() if settings.roles.get(role, "") != text}
    options = shareable(files.json(SETTINGS)) | changes | {"model_max_length": context_length}
    if kind:
        options["tokenizer_class"] = kind
    if chat_template is not None:
        shipped.pop(OLD_TEMPLATE, None)
        templates = named_templates(options.pop("chat_template", None)) | {"default": chat_template}
        # A template's file hides every template in the settings.
        if len(templates) == 1 or any(name.startswith((TEMPLATE, MORE_TEMPLATES)) for name in shipped):
            shipped[TEMPLATE] = chat_template.encode()
        else:
            options["chat_template"] = [{"name": name, "template": text} for name, text in templates.items()]

    older_roles = shareable(files.json(SPECIAL_TOKENS))
    rewritten = {
        SETTINGS: options,
        SPECIAL_TOKENS: older_roles | {role: text for role, text in changes.items() if role in older_roles},
        ADDED_TOKENS: {text: id_ for text, id_ in files.json(ADDED_TOKENS).items() if not SECRET.search(text)},
    }
    return shipped | {name: json_bytes(content) for name, content in rewritten.items() if content != files.json(name)}


def _roles(tokenizer: Tokenizer, pad_ids: list[int], vocab_size: int) -> Json:
    """A class's default token is switched off where the vocabulary lacks it, or the class would add it."""
    roles = dict.fromkeys(CLASS_ROLES.get(tokenizer.kind, {})) | tokenizer.roles
    # Naming an ordinary token would change how text is split.
    usable = [text for text, id_ in tokenizer.special.items() if id_ < vocab_size]
    configured = [text for text in usable if tokenizer.special[text] in pad_ids]
    preferred = (roles.get("pad_token"), *configured, *USUAL["pad_token"], roles.get("eos_token"), *usable)
    pad = next((text for text in preferred if text in usable), None)
    return roles | ({"pad_token": pad} if pad or "pad_token" in roles else {})


def _fallback_pad(roles: dict[str, str | None]) -> Json:
    pad = roles.get("pad_token") or roles.get("eos_token")
    return {"pad_token": pad} if pad else {}
