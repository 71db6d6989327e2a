"""A SentencePiece model as a tokenizers pipeline."""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from convert.text.files import OtherKind
from convert.text.tokenizer.bpe import merges_of

SPACE = "▁"
Piece = ModelProto.SentencePiece


def from_proto(content: bytes, llama_prefix: str | None) -> Tokenizer:
    """`llama_prefix` is where LlamaTokenizer, which ignores the model's own normaliser, puts a leading space."""
    proto = ModelProto()
    try:
        proto.ParseFromString(content)
    except DecodeError:
        proto.Clear()
    if not (proto.HasField("trainer_spec") and proto.HasField("normalizer_spec")):
        raise ValueError("it is neither a whole SentencePiece model nor tiktoken's ranks")
    scores, types = {p.piece: p.score for p in proto.pieces}, {p.piece: p.type for p in proto.pieces}
    tokenizer = Tokenizer(_model(proto.trainer_spec.model_type, scores, types))
    tokenizer.add_special_tokens([text for text in types if types[text] in (Piece.UNKNOWN, Piece.CONTROL)])
    whole = sorted((text for text in types if types[text] == Piece.USER_DEFINED), key=len, reverse=True)
    if llama_prefix == "never":  # Then a symbol of spaces, as Gemma has, can be found in the normalised text.
        tokenizer.normalizer = normalizers.Replace(" ", SPACE)
        tokenizer.add_tokens(whole)
    elif llama_prefix:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, prepend_scheme=llama_prefix, split=False)
        tokenizer.add_tokens(whole)
    else:
        tokenizer.normalizer = normalizers.Sequence(list(_normalizers(proto.normalizer_spec)))
        if whole:
            tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(map(re.escape, whole))), "isolated")
        if whole and isinstance(tokenizer.model, models.BPE):
            tokenizer.model.ignore_merges = True
    has_prefix = llama_prefix != "never" if llama_prefix else proto.normalizer_spec.add_dummy_prefix
    joined = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(joined + ([decoders.Strip(" ", 1)] if has_prefix else []))
    return tokenizer


def _model(algorithm: int, scores: dict[str, float], types: dict[str, int]) -> models.Model:
    unknown, has_bytes = list(types.values()).index(Piece.UNKNOWN), Piece.BYTE in types.values()
    if algorithm == TrainerSpec.UNIGRAM:
        return models.Unigram(list(scores.items()), unknown, has_bytes)
    if algorithm != TrainerSpec.BPE:
        raise OtherKind("only SentencePiece's unigram and BPE models are read")
    merges = merges_of({text: -score for text, score in scores.items() if types[text] == Piece.NORMAL})
    # Among equal scores SentencePiece merges from the left, so there the longer left half goes first.
    merges.sort(key=lambda pair: (-scores[pair[0] + pair[1]], -len(pair[0])))
    return models.BPE(
        {text: id_ for id_, text in enumerate(scores)},
        merges,
        unk_token=list(scores)[unknown],
        fuse_unk=True,
        byte_fallback=has_bytes,
    )


def _normalizers(rules: Any) -> Iterator[normalizers.Normalizer]:
    if rules.precompiled_charsmap:
        yield normalizers.Precompiled(rules.precompiled_charsmap)
    if rules.remove_extra_whitespaces:
        yield normalizers.Replace(Regex(r"\A +| +\z|(?<= ) +"), "")
    if rules.add_dummy_prefix:
        yield normalizers.Prepend(SPACE)
    yield normalizers.Replace(" ", SPACE)
