"""How llama.cpp splits a text: at added tokens, then into words by a rule that it knows by name, then by merges."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import inf

from tokenizers import Regex, pre_tokenizers

from convert.text.bpe import LLAMA3_SPLIT, QWEN_SPLIT

_WORDS = pre_tokenizers.ByteLevel(add_prefix_space=False)
_LETTERS = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
RULES = {
    "gpt-2": pre_tokenizers.Sequence([_WORDS]),
    "smollm": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), _WORDS]),
    "llama-bpe": pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"), _LETTERS]),
    "qwen2": pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"), _LETTERS]),
}
IGNORES_MERGES = "llama-bpe"  # Under this rule alone, a word that is a token is taken whole.


def cut(text: str, added: Sequence[str]) -> list[str]:
    """Ordinary text and added tokens by turns. The longest token goes first, wherever it stands."""
    pieces = [text]
    for token in sorted((token for token in added if token in text), key=lambda token: -len(token.encode())):
        for index in reversed(range(0, len(pieces), 2)):
            pieces[index : index + 1] = [piece for part in pieces[index].split(token) for piece in (token, part)][1:]
    return pieces


def merged(word: str, ranks: Mapping[str, int]) -> list[str]:
    """A merge is spelled as its two halves with a space between."""
    symbols = list(word)
    while len(symbols) > 1:
        rank, index = min((ranks.get(" ".join(pair), inf), index) for index, pair in enumerate(pairwise(symbols)))
        if rank == inf:
            break
        symbols[index : index + 2] = [symbols[index] + symbols[index + 1]]
    return symbols
