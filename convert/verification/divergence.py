"""What rounding or approximating costs: how far the artifact's next-token distribution is from the source's."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.model.architecture import Architecture
from convert.text.bundle import Bundle
from convert.text.dataset.examples import Chat, Example
from convert.text.dataset.tokens import tokenised
from convert.verification.probes import Probe, encoded
from convert.verification.reference import Reference
from convert.verification.remembered import Remembered

# Scored without eval_text=. It is short to save time, and never repeats itself, since repeats are too easy to predict.
TEXT = (
    "The harbour froze in 1947, and for six weeks no ferry left the island. According to a report published last "
    'Tuesday, prices rose by about four percent while wages fell. "Why didn\'t you call me?" she asked. He shrugged '
    "and went on chopping onions. Most bacteria reproduce by dividing in two, although some form spores that survive "
    "heat and drought. To install the package, open a terminal and run the following command as root. The court ruled "
    "that neither party had acted in good faith, but the coach said his team would be ready for Saturday's game."
)
WINDOW = 256  # Tokens of plain text.
MAX_CHAT_TOKENS = 4096
MAX_CHAT_VALUES = 2**22  # A chat's tokens times the model's width.
BATCH_VALUES = 2**19  # A batch's tokens times the model's width. A window that is larger runs alone.
WINDOWS_SORTED_AT_ONCE = 256
LOGITS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Window:
    """Tokens that run together."""

    ids: Tensor
    positions: Tensor
    scored: Tensor  # The indices of the tokens after which the two models' predictions are compared.
    is_chat: bool = False
    cut_at: int | None = None  # If the example was too long, the length to which it was cut.

    @classmethod
    def of_probe(cls, probe: Probe) -> "Window":
        return cls(probe.ids, probe.positions, torch.arange(len(probe.ids)))


def longest_chat(spec: Architecture) -> int:
    """Return the number of tokens at which a chat is cut, to fit the context and to bound the memory."""
    return min(spec.context_length, MAX_CHAT_TOKENS, MAX_CHAT_VALUES // spec.emb_dim)


def windows(examples: Iterable[Example], text: Bundle, spec: Architecture) -> Iterator[Window]:
    """Yield a window for each chat or completion. Plain text is cut into windows, each with any start token."""
    tokenizer = text.tokenizer
    assert tokenizer
    start, _ = tokenizer.frame()
    length = max(1, min(WINDOW, spec.context_length) - len(start))

    def plain_window(ids: list[int]) -> Window:
        return Window.of_probe(Probe.of_text((start + ids)[-spec.context_length :]))

    ids: list[int] = []
    for example in examples:
        if isinstance(example, Chat) or example.prompt is not None:
            yield _answers_window(example, text, spec)
            continue
        if ids and not example.is_continuation:
            yield plain_window(ids)
            ids = []
        ids += [id_ for id_ in encoded(tokenizer.encode_bare, example.text) if id_ < spec.vocab_size]
        while len(ids) >= length:
            yield plain_window(ids[:length])
            del ids[:length]
    if ids:
        yield plain_window(ids)


def _answers_window(example: Example, text: Bundle, spec: Architecture) -> Window:
    """Return a chat, or a prompt with its completion, in which only the answers are scored."""
    limit = longest_chat(spec)
    tokens = tokenised(example, text, limit + 1)  # One more shows whether the example is cut.
    ids: list[int] = []
    scored = []
    for id_, is_scored in zip(tokens.ids[:limit], tokens.is_scored, strict=False):
        if id_ >= spec.vocab_size:  # The model has no embedding for it.
            continue
        if is_scored and ids:
            scored.append(len(ids) - 1)  # A token is predicted at the position before it.
        ids.append(id_)
    return Window(
        ids=torch.tensor(ids, dtype=torch.long),
        positions=torch.arange(len(ids)),
        scored=torch.tensor(scored, dtype=torch.long),
        is_chat=isinstance(example, Chat),
        cut_at=limit if len(tokens.ids) > limit else None,
    )


def divergence(
    source: Reference, artifact: Reference, windows: Iterable[Window], remembered: Remembered
) -> Json | None:
    """Return the mean KL in nats, the share of top tokens kept and the largest logit error, or None without a token."""
    kl = 0.0
    kept = 0
    largest = 0.0
    count = 0
    coverage: Json = {}
    switches = [*source.spec.rope_switches, *artifact.spec.rope_switches]
    for batch in _batches(_counted(windows, coverage), BATCH_VALUES // source.spec.emb_dim, switches):
        comparison = _compared_batch(source, artifact, batch, remembered)
        kl += float(comparison.kl.sum())
        kept += int(comparison.has_same_top.sum())
        largest = max(largest, float(comparison.largest_error.max()))
        count += len(comparison.has_same_top)
    if not math.isfinite(kl):
        raise ConvertError("The model computes NaN or infinity while its KL is measured, so it cannot be verified.")
    if not count:
        return None
    return {
        "kl": max(kl / count, 0),
        "same_top_token": kept / count,
        "logit_error": largest,
        "tokens": count,
    } | coverage


def _counted(windows: Iterable[Window], coverage: Json) -> Iterator[Window]:
    """Yield the windows that have a token to score, and then note in `coverage` how many are chats or were cut."""
    chats = 0
    cut = 0
    has_plain_text = False
    for window in windows:
        if window.is_chat:
            chats += 1
        else:
            has_plain_text = True
        if window.cut_at:
            cut += 1
            coverage["cut"] = {"examples": cut, "tokens": window.cut_at}
        if len(window.scored):
            yield window
    if chats:
        coverage.update(chats=chats, has_plain_text=has_plain_text)


def _batches(windows: Iterator[Window], most_tokens: int, rope_switches: list[int]) -> Iterator[list[Window]]:
    """Group windows of like length, the longest first, so that each weight is decoded once for all of a group."""
    for unsorted in batched(windows, WINDOWS_SORTED_AT_ONCE):
        first, *others = sorted(unsorted, key=lambda window: len(window.ids), reverse=True)
        batch = [first]
        for window in others:
            length = len(batch[0].ids)
            # LongRoPE uses other frequencies once a sequence is longer than its switch.
            padding_changes_rope = any(len(window.ids) <= switch < length for switch in rope_switches)
            if padding_changes_rope or (len(batch) + 1) * length > most_tokens:
                yield batch
                batch = []
            batch.append(window)
        yield batch


def _compared_batch(
    source: Reference, artifact: Reference, batch: list[Window], remembered: Remembered
) -> "_Comparison":
    """Run the windows padded on the right, where no earlier token sees the padding."""
    ids = pad_sequence([window.ids for window in batch], batch_first=True)
    positions = batch[0].positions
    scored = torch.cat([row * len(positions) + window.scored for row, window in enumerate(batch)])
    source_inputs = remembered.head_inputs(source, ids, positions, scored)
    artifact_inputs = artifact.head_inputs(ids, positions, scored)

    def compared_part(outputs: slice) -> _Comparison:
        return _compared(source.some_logits(source_inputs, outputs), artifact.some_logits(artifact_inputs, outputs))

    count = source.n_logits
    step = LOGITS_AT_ONCE // len(scored)
    parts = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    return reduce(_joined, source.weights.each(compared_part, parts))


class _Comparison(NamedTuple):
    """Each token's figures over one part of the vocabulary. All the logits at once would take hundreds of megabytes."""

    source_log_sum: Tensor  # The logsumexp of the logits.
    artifact_log_sum: Tensor
    mean_error: Tensor  # The source's logits minus the artifact's, weighted by the source's softmax within the part.
    source_top: Tensor  # The largest logit.
    artifact_top: Tensor
    has_same_top: Tensor
    largest_error: Tensor

    @property
    def kl(self) -> Tensor:
        """Each token's KL divergence, once all the parts are joined. A log probability is a logit minus the log sum."""
        return self.mean_error - self.source_log_sum + self.artifact_log_sum


def _compared(source_logits: Tensor, artifact_logits: Tensor) -> _Comparison:
    """Return the figures over one part of the vocabulary."""
    errors = source_logits - artifact_logits
    source_top = source_logits.max(-1)
    artifact_top = artifact_logits.max(-1)
    source_exps = _shifted_exp(source_logits, source_top.values)
    artifact_exps = _shifted_exp(artifact_logits, artifact_top.values)
    source_sum = source_exps.sum(-1)
    return _Comparison(
        source_log_sum=source_top.values + source_sum.log(),
        artifact_log_sum=artifact_top.values + artifact_exps.sum(-1).log(),
        mean_error=(source_exps * errors).sum(-1) / source_sum,
        source_top=source_top.values,
        artifact_top=artifact_top.values,
        has_same_top=source_top.indices == artifact_top.indices,
        largest_error=errors.abs().amax(-1),
    )


def _shifted_exp(logits: Tensor, top: Tensor) -> Tensor:
    """Return exp(logits - top), the softmax before its division. It is in float64, since a KL can be below 1e-7."""
    return (logits.double() - top[:, None]).exp_()


def _joined(one: _Comparison, other: _Comparison) -> _Comparison:
    """Return the figures over two parts of the vocabulary together."""
    source_top_is_in_other = other.source_top > one.source_top
    artifact_top_is_in_other = other.artifact_top > one.artifact_top
    tops_are_in_one_part = source_top_is_in_other == artifact_top_is_in_other
    # The share of the source's probability, over both parts, that falls in the other part.
    share_of_other = (other.source_log_sum - one.source_log_sum).sigmoid()
    return _Comparison(
        source_log_sum=one.source_log_sum.logaddexp(other.source_log_sum),
        artifact_log_sum=one.artifact_log_sum.logaddexp(other.artifact_log_sum),
        mean_error=one.mean_error.lerp(other.mean_error, share_of_other),
        source_top=one.source_top.maximum(other.source_top),
        artifact_top=one.artifact_top.maximum(other.artifact_top),
        has_same_top=tops_are_in_one_part & torch.where(source_top_is_in_other, other.has_same_top, one.has_same_top),
        largest_error=one.largest_error.maximum(other.largest_error),
    )
