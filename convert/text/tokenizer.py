"""A checkpoint's own tokenizer, from its own files: tiktoken for GPT-2's vocabulary, tokenizers for any other."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tiktoken
import tokenizers
from tiktoken_ext.openai_public import ENDOFTEXT, r50k_pat_str

from convert.errors import first_line
from convert.files.jsonfile import Json
from convert.sources.repo import Repo
from convert.sources.source import GENERATION_CONFIG, has_vocabulary

GPT2_FILES = {
    "vocab.json": "196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783",
    "merges.txt": "1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5",
    "tokenizer.json": "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6",
}
ROLES = ("bos", "eos")
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class NoTokenizer(Exception):
    """Why text cannot be turned into this model's ids."""


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]
    decode: Callable[[Sequence[int]], str]
    size: int
    start_ids: list[int]  # What stands for an empty prompt.
    stop_ids: list[int]


def load_tokenizer(repo: Repo) -> Tokenizer:
    if not has_vocabulary(repo):
        raise NoTokenizer("there is no tokenizer.json, nor vocab.json with merges.txt; tokenizer= names one")
    try:
        config = repo.json("special_tokens_map.json") | repo.json("tokenizer_config.json")
        added = _added_tokens(repo, config)
        is_gpt2 = _has_gpt2_files(repo) and not added.keys() - {ENDOFTEXT}
        if is_gpt2 and not config.get("add_prefix_space") and not config.get("add_bos_token"):
            return _with_tiktoken(repo)
        return _with_tokenizers(repo, config, added)
    except Exception as error:  # tokenizers raises nothing narrower.
        reason = first_line(error).replace(f"{repo.folder}/", "")
        raise NoTokenizer(f"the tokenizer's files cannot be read ({reason}); tokenizer= names others") from error


def _has_gpt2_files(repo: Repo) -> bool:
    present = [name for name in GPT2_FILES if name in repo.sizes]
    hashes = (hashlib.sha256(repo.fetch(name).read_bytes()).hexdigest() == GPT2_FILES[name] for name in present)
    return "vocab.json" in present and all(hashes)


def _added_tokens(repo: Repo, config: Json) -> dict[str, Json]:
    """By their text, in the order in which transformers adds them. Those named only by a role have no id yet."""
    listed = [{"content": text, "id": id_} for text, id_ in repo.json("added_tokens.json").items()]
    listed += [token | {"id": int(id_)} for id_, token in config.get("added_tokens_decoder", {}).items()]
    added = {token["content"]: token for token in sorted(listed, key=lambda token: token["id"])}
    named = (_text(config.get(f"{role}_token")) for role in (*ROLES, "unk", "sep", "pad", "cls", "mask"))
    return added | {text: {"content": text, "special": True} for text in named if text and text not in added}


def _with_tiktoken(repo: Repo) -> Tokenizer:
    vocabulary = repo.json("vocab.json")
    end = vocabulary.pop(ENDOFTEXT)
    # The file spells each unprintable byte as a letter past U+00FF. In GPT-2's, a token's id is its merge rank.
    unprintable = [*range(33), *range(127, 161), 173]
    to_bytes = {256 + index: byte for index, byte in enumerate(unprintable)}
    ranks = {token.translate(to_bytes).encode("latin-1"): rank for token, rank in vocabulary.items()}
    encoding = tiktoken.Encoding("gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={ENDOFTEXT: end})
    return Tokenizer(
        encode=lambda text: encoding.encode(text, allowed_special="all"),
        decode=lambda ids: encoding.decode([id_ for id_ in ids if id_ <= end]),
        size=end + 1,
        start_ids=[end],
        stop_ids=list(dict.fromkeys([end, *_configured(repo, "eos")])),
    )


def _with_tokenizers(repo: Repo, config: Json, added: dict[str, Json]) -> Tokenizer:
    is_complete = "tokenizer.json" in repo.sizes
    if is_complete:
        inner = tokenizers.Tokenizer.from_str(repo.fetch("tokenizer.json").read_text("utf-8-sig"))
        inner.no_padding()
        inner.no_truncation()
    else:
        inner = _byte_level_bpe(repo)
    if isinstance(inner.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel) and "add_prefix_space" in config:
        inner.pre_tokenizer.add_prefix_space = bool(config["add_prefix_space"])
    known = {token.content for token in inner.get_added_tokens_decoder().values()}
    for text, token in added.items():
        if text not in known:
            inner.add_tokens([tokenizers.AddedToken(text, **{k: token[k] for k in TOKEN_FLAGS if k in token})])
        if "id" in token and inner.token_to_id(text) != token["id"]:
            raise ValueError(f"they disagree on the id of {text}")
    own = {role: [inner.token_to_id(_text(config.get(f"{role}_token", ENDOFTEXT)))] for role in ROLES}
    start, stop = ([id_ for id_ in own[role] + _configured(repo, role) if id_ is not None] for role in ROLES)
    prefix = start[:1] if config.get("add_bos_token") and not is_complete else []
    return Tokenizer(
        encode=lambda text: prefix + inner.encode(text).ids,
        decode=lambda ids: inner.decode(list(ids), skip_special_tokens=False),
        size=max(inner.get_vocab().values()) + 1,
        start_ids=(start or stop)[:1],
        stop_ids=list(dict.fromkeys(stop)),
    )


def _byte_level_bpe(repo: Repo) -> tokenizers.Tokenizer:
    files = (str(repo.fetch(name)) for name in ("vocab.json", "merges.txt"))
    inner = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(*files))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    if inner.token_to_id(ENDOFTEXT) is not None:
        inner.add_special_tokens([ENDOFTEXT])
    return inner


def _text(token: Any) -> str:
    return token["content"] if isinstance(token, dict) else token or ""


def _configured(repo: Repo, role: str) -> list[int]:
    ids = repo.json(GENERATION_CONFIG).get(f"{role}_token_id")
    return [id_ for id_ in (ids if isinstance(ids, list) else [ids]) if isinstance(id_, int)]
