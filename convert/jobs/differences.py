"""The differences between two tensors, configs, tokenizers or sets of logits, as `convert.diff` reports them."""

import math
from dataclasses import asdict, is_dataclass, replace
from typing import Any

import torch

from convert.families.family import Checkpoint
from convert.files.disk import Json
from convert.mapping.operations import log_of_negated, negated_exp
from convert.model.architecture import Architecture
from convert.model.differences import Difference, differences
from convert.model.model import Model
from convert.model.rope import Rope
from convert.tensors.encodings import dense
from convert.tensors.lazy import Box, Lazy
from convert.text.tokenizer.reader import Tokenizer
from convert.verification.comparison import largest_in_rows
from convert.verification.probes import first_disagreement, probe
from convert.verification.reference import Reference
from convert.verification.weights import Map


def tensor_difference(a: Lazy | None, b: Lazy | None, parallel_map: Map) -> Json | None:
    """Return both shapes if they differ, or else how many values differ and by how much. None if the two are equal."""
    if a is None or b is None or a.shape != b.shape:
        return {"shapes": [_shape(a), _shape(b)]}

    def compare_block(box: Box) -> tuple[int, float]:
        """Return the number of values that differ in one block, and the largest difference."""
        first = dense(a.read(box)).float()
        second = dense(b.read(box)).float()
        if first.equal(second):
            return 0, 0.0
        changed = ~torch.isclose(first, second, rtol=0, atol=0, equal_nan=True)
        gaps = (first - second).abs_().nan_to_num_(torch.finfo(torch.float32).max)
        gaps.masked_fill_(~changed, 0)
        return int(changed.sum()), float(gaps.max())

    counts, gaps = zip(*parallel_map(compare_block, a.blocks()), strict=True)
    if not any(counts):
        return None
    return {"changed": sum(counts), "values": math.prod(a.shape), "largest": max(gaps)}


def _shape(tensor: Lazy | None) -> list[int] | None:
    return None if tensor is None else list(tensor.shape)


def with_rounded_decay(model: Model) -> Model:
    """Turn each A_log into -exp(A_log) and back, which rounds it as a GGUF file does."""
    tensors = dict(model.tensors)
    for slot, location in model.wiring.locate(model.spec.parameters()).items():
        if slot.role == "decay_rate":
            as_stored = negated_exp([tensors[location.weight]], heights=())
            (tensors[location.weight],) = log_of_negated(as_stored, heights=())
    return replace(model, tensors=tensors)


def config_differences(a: Architecture, b: Architecture) -> Json:
    """Return both sides' values for each field that differs, from the first layer in which it does."""
    if a.n_layers == b.n_layers:
        changes = differences(a, b)
    else:
        shared = min(a.n_layers, b.n_layers)
        changes = [Difference(("n_layers",), a.n_layers, b.n_layers)]
        changes += differences(replace(a, layers=a.layers[:shared]), replace(b, layers=b.layers[:shared]))
    found: Json = {}
    for change in changes:
        ours = change.ours
        theirs = change.theirs
        if isinstance(ours, Rope) and isinstance(theirs, Rope) and ours.base != theirs.base:
            found.setdefault("rope_base", [ours.base, theirs.base])
        else:
            found.setdefault(change.name, [_as_json(ours), _as_json(theirs)])
    return found


def _as_json(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return value


def tokenizer_differences(a: Tokenizer | None, b: Tokenizer | None) -> list[str]:
    """Return a line for each way in which two tokenizers differ."""
    if a is None and b is None:
        return []
    if a is None:
        return ["only B has one"]
    if b is None:
        return ["only A has one"]
    lines = []
    if a.size != b.size:
        lines.append(f"{a.size:,} tokens in A, {b.size:,} in B")
    shared = min(a.size, b.size)
    changed_ids = [id_ for id_ in range(shared) if a.decode([id_]) != b.decode([id_])]
    if changed_ids:
        lines.append(f"{len(changed_ids):,} ids stand for other text, the first being {changed_ids[0]}")
    elif text := first_disagreement(a, b, shared, every_token=True):
        lines.append(f"they give other ids for the text that begins {text[:40]!r}")
    if set(a.stop_ids) != set(b.stop_ids):
        lines.append(f"stop tokens {a.stop_ids} in A, {b.stop_ids} in B")
    if a.chat_template != b.chat_template:
        lines.append("the chat templates differ")
    return lines


def logit_difference(a: Checkpoint, b: Checkpoint, device: torch.device, parallel_map: Map) -> float | None:
    """Return the largest difference between two models' logits, or None if they cannot be compared."""
    if a.spec.vocab_size != b.spec.vocab_size or len(a.spec.labels) != len(b.spec.labels):
        return None
    shorter = min(a.spec, b.spec, key=lambda spec: spec.context_length)
    tokens = probe(shorter)
    logits = []
    for side in (a, b):
        reference = Reference.of(side.spec, side.layout.wiring, side.tensors, device, parallel_map, side.updates)
        logits.append(reference.logits(tokens.ids, tokens.positions))
    largest = float(largest_in_rows(*logits).max())
    return largest if math.isfinite(largest) else None
