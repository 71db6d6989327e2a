"""How llama.cpp splits a text: at added tokens, then into words by a rule that it knows by name, then by merges."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from math import inf

from tokenizers import Regex, pre_tokenizers

from convert.text.tokenizer.bpe import LLAMA3_SPLIT, QWEN_SPLIT

_WORDS = pre_tokenizers.ByteLevel(add_prefix_space=False)
_LETTERS = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
RULES = {
    "gpt-2": pre_tokenizers.Sequence([_WORDS]),
    "smollm": pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), _WORDS]),
    "llama-bpe": pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(LLAMA3_SPLIT), "isolated"), _LETTERS]),
    "qwen2": pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"), _LETTERS]),
}
IGNORES_MERGES = "llama-bpe"  # Under this rule alone, a word that is a token is taken whole.


class AddedTokens:
    def __init__(self, tokens: Iterable[str]) -> None:
        self._order = {token: place for place, token in enumerate(tokens) if token}
        self._lengths = defaultdict(set)
        for token in self._order:
            self._lengths[token[0]].add(len(token))

    def cut(self, text: str) -> list[str]:
        """Ordinary text and added tokens by turns. The longest token goes first, wherever it stands."""
        starts = ((start, length) for start, letter in enumerate(text) for length in self._lengths.get(letter, ()))
        found = [(start, token) for start, length in starts if (token := text[start : start + length]) in self._order]
        found.sort(key=lambda match: (-len(match[1].encode()), self._order[match[1]], match[0]))
        is_taken, edges = bytearray(len(text)), [0, len(text)]
        for start, token in found:
            if not any(is_taken[start : start + len(token)]):
                is_taken[start : start + len(token)] = b"\1" * len(token)
                edges += start, start + len(token)
        return [text[start:stop] for start, stop in pairwise(sorted(edges))]


def merged(word: str, ranks: Mapping[str, int]) -> list[str]:
    """A merge is spelled as its two halves with a space between."""
    symbols = list(word)
    while len(symbols) > 1:
        rank, index = min((ranks.get(" ".join(pair), inf), index) for index, pair in enumerate(pairwise(symbols)))
        if rank == inf:
            break
        symbols[index : index + 2] = [symbols[index] + symbols[index + 1]]
    return symbols
