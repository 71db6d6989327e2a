"""Which of llama.cpp's splitting rules a tokenizer follows. llama.cpp runs a wrong one without complaint."""

import json
from collections import defaultdict
from collections.abc import Iterator

from tokenizers import pre_tokenizers

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.text.gguf.splitting import IGNORES_MERGES, RULES, AddedTokens, merged
from convert.text.tokenizer.reader import Tokenizer

NOT_BYTE_LEVEL = "it is not a byte-level BPE, the only kind that is written (SentencePiece and WordPiece are others)"


def refusal(reason: str) -> ConvertError:
    return ConvertError(
        f"This tokenizer cannot go into a GGUF file: {reason}.\n"
        "Convert with target=hf, which keeps it whole. llama.cpp's convert_hf_to_gguf.py may take that folder."
    )


def splitting_rule(tokenizer: Tokenizer, definition: Json) -> str:
    steps = _steps(definition["pre_tokenizer"])
    if definition["model"]["type"] != "BPE" or not any(step["type"] == "ByteLevel" for step in steps):
        raise refusal(NOT_BYTE_LEVEL)
    if any(step.get("add_prefix_space") for step in steps):
        raise refusal("it puts a space before the text (add_prefix_space), and llama.cpp does not")
    rule = next((name for name in RULES if _steps(json.loads(RULES[name].__getstate__())) == steps), None)
    if rule is None:
        raise refusal(f"it splits words by none of these rules of llama.cpp's: {', '.join(RULES)}")
    for fault in _differences(tokenizer, definition, rule):
        raise refusal(fault)
    return rule


def _steps(stage: Json | None) -> list[Json]:
    """A normalizer's or pre-tokenizer's steps, less what only moves offsets."""
    if stage is None:
        return []
    if stage["type"] == "Sequence":
        parts = stage.get("pretokenizers") or stage.get("normalizers") or []
        return [step for part in parts for step in _steps(part)]
    return [{key: value for key, value in stage.items() if key != "trim_offsets"}]


def _differences(tokenizer: Tokenizer, definition: Json, rule: str) -> Iterator[str]:
    model, added = definition["model"], {token["content"]: token["id"] for token in definition["added_tokens"]}
    for step in _steps(definition["normalizer"]):
        # Every Qwen has NFC, which leaves nearly all text as it is, and runs in llama.cpp without it.
        if (rule, step["type"]) != ("qwen2", "NFC"):
            yield f"it has a normalizer ({step['type']}), and llama.cpp has none"
    for option in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model[option]:
            yield f"llama.cpp does not honour its {option}"
    lacks_bytes = any(letter not in model["vocab"] for letter in pre_tokenizers.ByteLevel.alphabet())
    if lacks_bytes and (model["unk_token"] or model["byte_fallback"]):
        yield "it has stand-ins for the bytes that it lacks, and llama.cpp drops those bytes"
    if model["ignore_merges"] != (rule == IGNORES_MERGES) and (word := _unreachable(model, added)):
        yield f"with ignore_merges={str(model['ignore_merges']).lower()}, llama.cpp would split {word!r} differently"
    for token in definition["added_tokens"]:
        for flag in ("lstrip", "rstrip", "single_word"):
            if token[flag]:
                yield f"llama.cpp does not honour {flag} on the added token {token['content']!r}"
    ids, matcher = set(added.values()), AddedTokens(added)
    for text in _collisions(list(added)):
        found = [added[token] for token in matcher.cut(text)[1::2]]
        if found != [id_ for id_ in tokenizer.encode_bare(text) if id_ in ids]:
            yield f"its added tokens overlap, and llama.cpp would find other ones in {text!r}"


def _unreachable(model: Json, added: dict[str, int]) -> str | None:
    """A token that the merges do not make. Without one, ignore_merges changes nothing."""
    ranks = {merge: rank for rank, merge in enumerate(model["merges"])}
    return next((word for word in model["vocab"] if word not in added and merged(word, ranks) != [word]), None)


def _collisions(added: list[str]) -> Iterator[str]:
    """Texts in which two added tokens may compete: one inside another, or one that begins where another ends."""
    endings: dict[str, dict[int, str]] = defaultdict(dict)  # Which token wins goes by length, so one of each will do.
    for token in added:
        for index in range(1, len(token)):
            endings[token[:index]].setdefault(len(token.encode()), token[index:])
    for token in added:
        yield token
        for index in range(1, len(token)):
            yield from (token + ending for ending in endings.get(token[index:], {}).values())
