"""A SentencePiece model as a tokenizers pipeline. Reading its few fields here saves two compiled dependencies."""

import re
import struct
from collections.abc import Iterator
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from convert.text.bpe import merges_of
from convert.text.faults import OtherKind

SPACE = "▁"
# Field numbers and enum values of sentencepiece_model.proto.
PIECES, TRAINER, NORMALIZER = 1, 2, 3
TEXT, SCORE, TYPE = 1, 2, 3
ALGORITHM, CHARACTER_MAP, DUMMY_PREFIX, SQUEEZE_SPACES = 3, 2, 3, 4
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6
UNIGRAM, BPE = 1, 2


def from_proto(content: bytes, llama_prefix: str | None) -> Tokenizer:
    """`llama_prefix` is where LlamaTokenizer, which ignores the model's own normaliser, puts a leading space."""
    try:
        fields = list(_fields(content))
        pieces = [dict(_fields(value)) for number, value in fields if number == PIECES]
        scores = {piece[TEXT].decode(): struct.unpack("<f", piece.get(SCORE, bytes(4)))[0] for piece in pieces}
        trainer, rules = (dict(_fields(dict(fields)[number])) for number in (TRAINER, NORMALIZER))
    except (LookupError, TypeError, AttributeError, struct.error) as error:
        raise ValueError("it is neither a whole SentencePiece model nor tiktoken's ranks") from error
    types = {piece[TEXT].decode(): piece.get(TYPE, NORMAL) for piece in pieces}
    tokenizer = Tokenizer(_model(trainer.get(ALGORITHM, UNIGRAM), scores, types))
    tokenizer.add_special_tokens([text for text in types if types[text] in (UNKNOWN, CONTROL)])
    whole = sorted((text for text in types if types[text] == USER_DEFINED), key=len, reverse=True)
    if llama_prefix:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, prepend_scheme=llama_prefix, split=False)
        tokenizer.add_tokens(whole)
    else:
        tokenizer.normalizer = normalizers.Sequence(list(_normalizers(rules)))
        if whole:
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(map(re.escape, whole))), "isolated")
    has_prefix = llama_prefix != "never" if llama_prefix else rules.get(DUMMY_PREFIX, True)
    joined = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(joined + ([decoders.Strip(" ", 1)] if has_prefix else []))
    return tokenizer


def _model(algorithm: int, scores: dict[str, float], types: dict[str, int]) -> models.Model:
    unknown, has_bytes = list(types.values()).index(UNKNOWN), BYTE in types.values()
    if algorithm == UNIGRAM:
        return models.Unigram(list(scores.items()), unknown, has_bytes)
    if algorithm != BPE:
        raise OtherKind("only SentencePiece's unigram and BPE models are read")
    return models.BPE(
        {text: id_ for id_, text in enumerate(scores)},
        merges_of({text: -score for text, score in scores.items() if types[text] == NORMAL}),
        unk_token=list(scores)[unknown],
        fuse_unk=True,
        byte_fallback=has_bytes,
        ignore_merges=USER_DEFINED in types.values(),
    )


def _normalizers(rules: dict[int, Any]) -> Iterator[normalizers.Normalizer]:
    if rules.get(CHARACTER_MAP):
        yield normalizers.Precompiled(rules[CHARACTER_MAP])
    if rules.get(SQUEEZE_SPACES, True):
        yield normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), "")
    if rules.get(DUMMY_PREFIX, True):
        yield normalizers.Prepend(SPACE)
    yield normalizers.Replace(" ", SPACE)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """A protocol buffer's fields by number: integers, or bytes."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == 0:
            value, position = _varint(message, position)
            yield number, value
        else:
            length, start = _varint(message, position) if wire_type == 2 else ({1: 8, 5: 4}[wire_type], position)
            position = start + length
            if position > len(message):
                raise IndexError(position)
            yield number, message[start:position]


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << 7 * count
        if byte < 128:
            return value, start + count + 1
    raise IndexError(start)
