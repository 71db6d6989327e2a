"""A checkpoint's own tokenizer, from its own files: tiktoken for GPT-2's vocabulary, tokenizers for any other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import tokenizers

from convert.errors import first_line
from convert.sources.repo import Repo
from convert.text import chat, gpt2
from convert.text.definition import END_OF_TEXT, GPT2, define
from convert.text.faults import NoTokenizer, is_about_the_data
from convert.text.files import VOCAB, Files
from convert.text.roles import assign_roles
from convert.text.settings import Settings, read_settings

__all__ = ["NoTokenizer", "Tokenizer", "load_tokenizer", "read_tokenizer"]


@dataclass(frozen=True)
class Tokenizer:
    encode: Callable[[str], list[int]]
    encode_bare: Callable[[str], list[int]]  # Puts no start or end token around the text.
    decode: Callable[[Sequence[int]], str]
    size: int
    start_ids: list[int]  # What stands for an empty prompt.
    stop_ids: list[int]
    special: dict[str, int]  # The tokens that stand outside ordinary text.
    roles: dict[str, str]  # "eos_token" and the like, each to its text.
    kind: str  # The class of transformers that reads it.
    chat_template: str | None
    definition: Callable[[], str] | None = None  # Its whole pipeline, as tokenizer.json spells it.

    def render_chat(self, message: str) -> list[int]:
        """One user's message, up to where the answer begins. The template writes any start token itself."""
        return self.encode_bare(chat.render(self.chat_template, message, self.roles))

    def frame(self) -> tuple[list[int], list[int]]:
        """The ids that `encode` puts before a text, and those after it."""
        around, framed = self.encode(""), self.encode("a")
        count = next((index for index, id_ in enumerate(around) if id_ != framed[index]), len(around))
        return around[:count], around[count:]


def load_tokenizer(repo: Repo) -> Tokenizer:
    """Raises NoTokenizer if there is none of a kind that is read here, and ConvertError if it is damaged."""
    files = Files.of(repo)
    return read_tokenizer(files, read_settings(files))


def read_tokenizer(files: Files, settings: Settings) -> Tokenizer:
    encode: Callable[[str], list[int]]
    encode_bare: Callable[[str], list[int]]
    definition: Callable[[], str]
    if gpt2.is_stock(files, settings):
        vocabulary = files.read(VOCAB)
        encode = encode_bare = partial(_encode_gpt2, vocabulary)
        decode = partial(_decode_gpt2, vocabulary)
        kind, size, special = GPT2, gpt2.END_ID + 1, {END_OF_TEXT: gpt2.END_ID}
        definition = partial(_definition, files, settings)
    else:
        inner, kind = define(files, settings)
        encode, encode_bare = partial(_encode, inner, True), partial(_encode, inner, False)
        decode = partial(inner.decode, skip_special_tokens=False)
        size, special = max(inner.get_vocab().values(), default=-1) + 1, _special_tokens(inner)
        definition = inner.to_str
    roles, stops = assign_roles(kind, settings, special)
    starts = [special[roles["bos_token"]]] if "bos_token" in roles else settings.ids("bos_token_id") + stops
    return Tokenizer(
        encode=encode,
        encode_bare=encode_bare,
        decode=lambda ids: decode(list(ids)),
        size=size,
        start_ids=[id_ for id_ in starts if 0 <= id_ < size][:1],
        stop_ids=stops,
        special=special,
        roles=roles,
        kind=kind,
        chat_template=chat.default_template(files),
        definition=definition,
    )


def _definition(files: Files, settings: Settings) -> str:
    return define(files, settings)[0].to_str()


def _encode_gpt2(vocabulary: bytes, text: str) -> list[int]:
    return gpt2.encoding(vocabulary).encode(text, allowed_special="all")


def _decode_gpt2(vocabulary: bytes, ids: list[int]) -> str:
    return gpt2.encoding(vocabulary).decode([id_ for id_ in ids if id_ <= gpt2.END_ID])


def _encode(inner: tokenizers.Tokenizer, framed: bool, text: str) -> list[int]:
    try:
        return inner.encode(text, add_special_tokens=framed).ids
    except Exception as error:
        if is_about_the_data(error):  # A word that it lacks, and no token for unknown words.
            raise NoTokenizer(f"the tokenizer cannot encode the text ({first_line(error)})") from error
        raise


def _special_tokens(inner: tokenizers.Tokenizer) -> dict[str, int]:
    return {token.content: id_ for id_, token in sorted(inner.get_added_tokens_decoder().items())}
