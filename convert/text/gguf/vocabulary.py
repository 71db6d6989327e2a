"""A tokenizer as the metadata of a GGUF file, and the way back."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gguf import Keys, TokenType

from convert.files.disk import Json
from convert.text.bundle import Bundle, no_tokenizer
from convert.text.gguf.fit import NOT_BYTE_LEVEL, refusal, splitting_rule
from convert.text.gguf.settings import MOST_STOPS, stop_ids
from convert.text.gguf.splitting import IGNORES_MERGES, RULES, AddedTokens, merged
from convert.text.tokenizer.bpe import LETTER_OF_BYTE
from convert.text.tokenizer.config import GENERIC
from convert.text.tokenizer.reader import Tokenizer

KEY = Keys.Tokenizer
ROLE_KEYS = {"bos_token": KEY.BOS_ID, "eos_token": KEY.EOS_ID, "unk_token": KEY.UNK_ID, "pad_token": KEY.PAD_ID}
STOP_KEYS = (KEY.EOS_ID, KEY.EOT_ID, KEY.EOM_ID)
ALL_STOPS = "tokenizer.ggml.eos_token_ids"  # Only Ollama reads it.
BYTE_OF_LETTER = {letter: byte for byte, letter in LETTER_OF_BYTE.items()}
IDLE_MERGE = "no merges"  # llama.cpp insists on a list, and nothing makes these halves.
IDLE_TOKEN = "\xff"  # A byte that UTF-8 never holds.


def vocabulary_metadata(text: Bundle, vocab_size: int) -> dict[str, Any]:
    """A number stands for a uint32, and a list of numbers for int32s."""
    tokenizer = text.tokenizer
    if text.origin is None:
        raise no_tokenizer("A GGUF file holds its tokenizer", text.passed_over)
    if tokenizer is None or tokenizer.definition is None:
        raise refusal(NOT_BYTE_LEVEL)
    definition = json.loads(tokenizer.definition())
    model = definition["model"]
    model["merges"] = [" ".join(pair) for pair in model.get("merges", [])]
    rule = splitting_rule(tokenizer, definition)
    tokens, types = _tokens(definition, vocab_size)
    return {
        KEY.MODEL: "gpt2",
        KEY.PRE: rule,
        KEY.LIST: tokens,
        KEY.TOKEN_TYPE: types,
        KEY.MERGES: model["merges"] or [IDLE_MERGE],
        **_roles(tokenizer, stop_ids(text), tokens),
        **_templates(text.templates),
    }


def _templates(templates: dict[str, str]) -> dict[str, Any]:
    named = {re.sub(r"\W", "_", name, flags=re.ASCII): text for name, text in templates.items() if name != "default"}
    return {
        **({KEY.CHAT_TEMPLATE: templates["default"]} if templates.get("default") else {}),
        **{KEY.CHAT_TEMPLATE_N.format(name=name): text for name, text in named.items()},
        **({KEY.CHAT_TEMPLATES: list(named)} if named else {}),
    }


def _tokens(definition: Json, vocab_size: int) -> tuple[list[str], list[int]]:
    """One for each row of the embedding. A pad token that was added past it is left out."""
    tokens, types = [""] * vocab_size, [TokenType.UNUSED.value] * vocab_size
    for token, id_ in definition["model"]["vocab"].items():
        if id_ < vocab_size:
            tokens[id_], types[id_] = token, TokenType.NORMAL.value
    for added in definition["added_tokens"]:
        if (id_ := added["id"]) < vocab_size:
            kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
            tokens[id_], types[id_] = added["content"], kind.value
    return [token or f"[PAD{id_}]" for id_, token in enumerate(tokens)], types


def _roles(tokenizer: Tokenizer, stops: list[int], tokens: list[str]) -> dict[str, Any]:
    ids = {key: tokenizer.special[tokenizer.roles[role]] for role, key in ROLE_KEYS.items() if role in tokenizer.roles}
    ids = {key: id_ for key, id_ in ids.items() if id_ < len(tokens)}
    # Without a stop token, llama.cpp would stop at token 11.
    stops = stops or [tokens.index(IDLE_TOKEN) if IDLE_TOKEN in tokens else len(tokens) - 1]
    before, _ = tokenizer.frame()
    if len(before) > 1:
        raise refusal("it puts more than one start token before a text, and llama.cpp cannot")
    return {
        **ids,
        **dict(zip(STOP_KEYS, stops, strict=False)),
        **({ALL_STOPS: stops} if len(stops) > MOST_STOPS else {}),
        KEY.BOS_ID: (before or tokenizer.start_ids or stops)[0],
        KEY.ADD_BOS: bool(before),
        KEY.ADD_EOS: False,  # It would end every prompt, a chat's too.
    }


def tokenizer_from_metadata(metadata: dict[str, Any]) -> Tokenizer:
    """Works as llama.cpp does, on the lists themselves, which takes far less memory than a second pipeline."""
    tokens, types, rule = metadata[KEY.LIST], metadata[KEY.TOKEN_TYPE], metadata[KEY.PRE]
    ids = {token: id_ for id_, token in enumerate(tokens)}
    ranks = {merge: rank for rank, merge in enumerate(metadata[KEY.MERGES])}
    special = {
        tokens[id_]: id_ for id_, kind in enumerate(types) if kind in (TokenType.CONTROL, TokenType.USER_DEFINED)
    }
    matcher = AddedTokens(special)
    size = max(id_ for id_, kind in enumerate(types) if kind != TokenType.UNUSED) + 1
    before = [metadata[KEY.BOS_ID]] if metadata.get(KEY.ADD_BOS) else []
    after = [metadata[KEY.EOS_ID]] if metadata.get(KEY.ADD_EOS) else []

    def encode_bare(text: str) -> list[int]:
        found = []
        for index, piece in enumerate(matcher.cut(text)):
            if index % 2:
                found.append(piece)
                continue
            for word, _ in RULES[rule].pre_tokenize_str(piece):
                found += [word] if rule == IGNORES_MERGES and word in ids else merged(word, ranks)
        return [ids[token] for token in found if token in ids]

    def spelled(id_: int) -> bytes:
        if types[id_] == TokenType.NORMAL:
            return tokens[id_].translate(BYTE_OF_LETTER).encode("latin-1", "replace")
        return b"" if types[id_] == TokenType.UNUSED else tokens[id_].encode()

    def decode(found: Sequence[int]) -> str:
        return b"".join(spelled(id_) for id_ in found if id_ < size).decode(errors="replace")

    return Tokenizer(
        encode=lambda text: before + encode_bare(text) + after,
        encode_bare=encode_bare,
        decode=decode,
        size=size,
        start_ids=[metadata[KEY.BOS_ID]],
        stop_ids=metadata.get(ALL_STOPS) or [metadata[key] for key in STOP_KEYS if key in metadata],
        special=special,
        roles={role: tokens[metadata[key]] for role, key in ROLE_KEYS.items() if key in metadata},
        kind=GENERIC,
        chat_template=metadata.get(KEY.CHAT_TEMPLATE),
    )
