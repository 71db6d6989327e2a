"""What rounding or approximating costs: how far the artifact's next-token distribution is from the source's."""

import math
from collections.abc import Iterable, Iterator

import torch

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
LOGITS_AT_ONCE = 2**22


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


def divergence(source: Reference, artifact: Reference, probes: Iterable[Probe], vocab_size: int) -> Json | None:
    """The mean KL in nats, the share of top tokens kept, and the most that a logit moves. None without a token."""
    kl, kept, largest, count = 0.0, 0, 0.0, 0
    for probe in probes:
        sides = (
            side.logits_in_parts(probe.ids, probe.positions, max(16, LOGITS_AT_ONCE // vocab_size))
            for side in (source, artifact)
        )
        for expected, found in zip(*sides, strict=True):
            count += len(expected)
            for want, got in zip(expected, found, strict=True):
                p, q = want.log_softmax(0, torch.float64), got.log_softmax(0, torch.float64)
                kl += float(p.exp() @ (p - q))
                kept += bool(want.argmax() == got.argmax())
                largest = max(largest, float((want - got).abs().max()))
    if not math.isfinite(kl):
        raise ConvertError("The model computes NaN or infinity on plain text, so it cannot be verified.")
    return (
        {"kl": max(kl / count, 0), "same_top_token": kept / count, "logit_error": largest, "tokens": count}
        if count
        else None
    )
