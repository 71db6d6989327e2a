"""Decoding. A pass costs about as much for a few tokens as for one, since it is bound by reading the weights."""

from collections.abc import Collection

import torch
from torch import Tensor

from convert.config.settings import Sampling
from convert.console.progress import Advance
from convert.errors import ConvertError
from convert.inference.decoder import Decoder
from convert.inference.kernels import full_precision, kernels_for

MOST_GUESSES = 7


def generate(
    model: Decoder,
    prompt: list[int],
    sampling: Sampling,
    vocabulary: int,
    stop_ids: Collection[int],
    device: torch.device,
    advance: Advance,
    most_guesses: int,
) -> list[int]:
    """The new ids, each below `vocabulary`, up to but without a stop token.

    Each pass also tries a guess at the tokens after the next, and keeps those that the model itself would choose.
    """
    context, end = model.config["context_length"], len(prompt) + sampling.max_new_tokens
    generator, cache, ids = (
        torch.Generator().manual_seed(sampling.seed),
        model.new_cache(min(context, end)),
        list(prompt),
    )
    with full_precision(device):
        while len(ids) < end:
            if len(ids) > context:
                cache = []  # The window slides, so every position changes and nothing cached holds.
            guess = _guess(ids)[: max(0, min(most_guesses, context - len(ids), end - len(ids) - 1))]
            unseen = (ids[cache[0].length :] if cache else ids[-context:]) + guess
            with kernels_for(len(unseen)):
                logits = model(torch.tensor([unseen], device=device), cache, last=1 + len(guess))
            for row, guessed in zip(logits[0, :, :vocabulary].float().cpu(), [*guess, None], strict=True):
                token = _choose(row, sampling, generator)
                if token in stop_ids:
                    return ids[len(prompt) :]
                ids.append(token)
                advance(1)
                if token != guessed:
                    break
            for layer in cache:
                layer.length = len(ids) - 1
    return ids[len(prompt) :]


def _guess(ids: list[int]) -> list[int]:
    """What followed the last two tokens when they last occurred together. Text repeats itself."""
    places = (at for at in range(len(ids) - 1, 1, -1) if ids[at - 2 : at] == ids[-2:])
    return ids[next(places, len(ids)) :]


def _choose(logits: Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    best, token = logits.max(0)
    if not best.isfinite():
        raise ConvertError("The model computes NaN or infinity in this dtype. Convert with dtype=float32.")
    if sampling.temperature == 0:
        return int(token)
    top = logits.topk(min(sampling.top_k, len(logits))) if sampling.top_k else None
    weights = (((top.values if top else logits) - best).double() / sampling.temperature).softmax(0)
    choice = torch.multinomial(weights, 1, generator=generator)
    return int(top.indices[choice] if top else choice)
