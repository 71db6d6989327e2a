"""What verification feeds a model: seeded ids, and plain English, on which a trained model shows its head count."""

import math
import random
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from convert.errors import ConvertError
from convert.families.architecture import Architecture
from convert.families.layout import Layout
from convert.files.jsonfile import Json
from convert.inference.kernels import full_precision
from convert.inference.weights import Weights
from convert.text.tokenizer import NoTokenizer, Tokenizer

PROBE_TOKENS = 32
ENGLISH = (
    "The old woman lived in a small house at the end of the road. Every morning she got up early, made a cup of tea "
    "and went out into the garden. When her son came to see her, he asked if she would like to move to the city. "
    "The old woman thought about it for a long time, and then she told her son that she was happy in the small house "
    "at the end of the road."
)
PROBE_TEXT = f"{ENGLISH}\n\n  It's 12345.67, isn't IT?\r\n\tdef f(x_1):  return 'naïve Cafe\u0301' # 世界 🙂 "
SCREENING_TOKENS = 24
HEAD_DIMS = range(8, 257)


@dataclass(frozen=True)
class Side:
    """One side of a comparison."""

    layout: Layout
    config: Json
    weights: Weights

    def run(self, ids: Tensor, positions: Tensor) -> list[Tensor]:
        self.weights.sparsely_used = []
        with full_precision(self.weights.device):
            return [state.cpu() for state in self.layout.forward(self.weights, self.config, ids, positions)]

    def losses(self, ids: Tensor) -> Tensor:
        return F.cross_entropy(self.run(ids, torch.arange(len(ids)))[-1][:-1], ids[1:], reduction="none")


def probe(spec: Architecture) -> tuple[Tensor, Tensor]:
    """Seeded ids from the whole vocabulary, at positions that reach the end of the context."""
    vocabulary, context = spec.vocab_size, spec.context_length
    count, generator = min(PROBE_TOKENS, context), random.Random(0)
    ids = [*(generator.randrange(vocabulary) for _ in range(count - 1)), vocabulary - 1]
    adjacent = count // 2
    spread = sorted(generator.sample(range(adjacent, context - 1), count - adjacent - 1))
    return torch.tensor(ids), torch.tensor([*range(adjacent), *spread, context - 1])


def english_ids(tokenizer: Tokenizer, spec: Architecture) -> Tensor:
    try:
        ids = tokenizer.encode(ENGLISH)
    except NoTokenizer:
        ids = []
    return torch.tensor(
        [id_ for id_ in ids if id_ < spec.vocab_size][: min(128, spec.context_length)], dtype=torch.long
    )


def check_head_count(source: Side, spec: Architecture, tokenizer: Tokenizer) -> bool:
    """Refuses a count that another clearly beats. False if there was nothing to try."""

    def losses(count: int, ids: Tensor) -> Tensor:
        return replace(source, config=source.config | {str(source.layout.heads_key): count}).losses(ids)

    ids = english_ids(tokenizer, spec)
    counts = {spec.emb_dim // size for size in HEAD_DIMS if spec.emb_dim % size == 0} | {spec.n_heads}
    if len(counts) == 1 or len(ids) < SCREENING_TOKENS:
        return False
    rival = min(sorted(counts - {spec.n_heads}), key=lambda count: float(losses(count, ids[:SCREENING_TOKENS]).mean()))
    own, other = losses(spec.n_heads, ids), losses(rival, ids)
    gain, noise = (own - other).mean(), (own - other).std() / math.sqrt(len(own))
    if other.mean() < 0.8 * math.log(spec.vocab_size) and gain > 0.1 and gain > 3 * noise:
        raise ConvertError(
            f"This model was not trained with {spec.n_heads} heads: its loss on plain English is {own.mean():.2f} "
            f"with them, and {other.mean():.2f} with {rival}.\nPass n_heads={rival}."
        )
    return True
