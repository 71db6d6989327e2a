"""What rounding or approximating costs: how far the artifact's next-token distribution is from the source's."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from torch import Tensor

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.model.architecture import Architecture
from convert.text.tokenizer.reader import Tokenizer
from convert.verification.probes import Probe, encoded
from convert.verification.reference import Reference

# Short, since each token costs two passes, and varied, since a model hardly errs on what it can copy.
TEXT = (
    "The harbour froze in 1947, and for six weeks no ferry left the island. According to a report published last "
    'Tuesday, prices rose by about four percent while wages fell. "Why didn\'t you call me?" she asked. He shrugged '
    "and went on chopping onions. Most bacteria reproduce by dividing in two, although some form spores that survive "
    "heat and drought. To install the package, open a terminal and run the following command as root. The court ruled "
    "that neither party had acted in good faith, but the coach said his team would be ready for Saturday's game."
)
WINDOW = 256  # Tokens.
LOGITS_AT_ONCE = 2**18


def windows(texts: Iterable[str], tokenizer: Tokenizer, spec: Architecture) -> Iterator[Probe]:
    """Each begins as the tokenizer begins a text."""
    start = tokenizer.frame()[0]
    length, ids = max(1, min(WINDOW, spec.context_length) - len(start)), list[int]()
    for text in texts:
        ids += [id_ for id_ in encoded(tokenizer.encode_bare, text) if id_ < spec.vocab_size]
        while len(ids) >= length:
            yield Probe.of_text((start + ids[:length])[-spec.context_length :])
            del ids[:length]
    if ids:
        yield Probe.of_text(start + ids)


def divergence(source: Reference, artifact: Reference, probes: Iterable[Probe]) -> Json | None:
    """The mean KL in nats, the share of top tokens kept, and the most that a logit moves. None without a token."""
    kl, kept, largest, count = 0.0, 0, 0.0, 0
    for probe in probes:
        width = LOGITS_AT_ONCE // len(probe.ids)
        sides = (side.logits_in_parts(probe.ids, probe.positions, width) for side in (source, artifact))
        whole = reduce(_joined, map(_compared, *sides))
        kl += float((whole.gap - whole.source_log_sum + whole.artifact_log_sum).sum())
        kept += int(whole.has_same_top.sum())
        largest, count = max(largest, float(whole.largest_error.max())), count + len(probe.ids)
    if not math.isfinite(kl):
        raise ConvertError("The model computes NaN or infinity on plain text, so it cannot be verified.")
    return (
        {"kl": max(kl / count, 0), "same_top_token": kept / count, "logit_error": largest, "tokens": count}
        if count
        else None
    )


class _Comparison(NamedTuple):
    """For each token, over one part of the vocabulary. All the logits at once would take hundreds of megabytes."""

    source_log_sum: Tensor
    artifact_log_sum: Tensor
    gap: Tensor  # The mean difference of the logits, by the source's probabilities within the part.
    source_top: Tensor
    artifact_top: Tensor
    has_same_top: Tensor
    largest_error: Tensor


def _compared(want: Tensor, got: Tensor) -> _Comparison:
    want, got = want.double(), got.double()
    errors, wanted, found = want - got, want.max(-1), got.max(-1)
    return _Comparison(
        source_log_sum=want.logsumexp(-1),
        artifact_log_sum=got.logsumexp(-1),
        gap=(want.softmax(-1) * errors).sum(-1),
        source_top=wanted.values,
        artifact_top=found.values,
        has_same_top=wanted.indices == found.indices,
        largest_error=errors.abs().amax(-1),
    )


def _joined(one: _Comparison, other: _Comparison) -> _Comparison:
    source_moves, artifact_moves = other.source_top > one.source_top, other.artifact_top > one.artifact_top
    return _Comparison(
        source_log_sum=one.source_log_sum.logaddexp(other.source_log_sum),
        artifact_log_sum=one.artifact_log_sum.logaddexp(other.artifact_log_sum),
        gap=one.gap.lerp(other.gap, (other.source_log_sum - one.source_log_sum).sigmoid()),
        source_top=one.source_top.maximum(other.source_top),
        artifact_top=one.artifact_top.maximum(other.artifact_top),
        has_same_top=(source_moves == artifact_moves) & other.has_same_top.where(source_moves, one.has_same_top),
        largest_error=one.largest_error.maximum(other.largest_error),
    )
