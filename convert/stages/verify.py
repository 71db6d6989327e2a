"""Run the source and the file just written side by side, without the table, and compare every layer.

The source's weights are rounded to the artifact's dtype and both sides compute in float32,
so that one tight tolerance serves every dtype.
"""

import random
from pathlib import Path

import torch
from torch import Tensor

from convert.checkpoint import bare_names, read_tensors
from convert.errors import ConvertError, first_line
from convert.families.family import Family, Tensors
from convert.files.jsonfile import Json
from convert.inference.arithmetic import Streamed, full_precision
from convert.plan import Plan
from convert.sources.local import LocalRepo
from convert.sources.source import CONFIG, Source
from convert.tensors import lazy

TOLERANCE = 1e-4  # Of the largest value that a token has had so far.
PROBE_TOKENS = 32
NOT_PUBLISHED = "Nothing was published. If you changed conf/mapping, look at the rules for that part."


def verify(plan: Plan, folder: Path, target: str, device: torch.device) -> Json:
    blueprint, family = plan.blueprint, plan.blueprint.family
    ids, positions = probe(blueprint.config)
    is_hf = blueprint.hf_config is not None
    as_saved = blueprint.hf_config or blueprint.config
    as_converted = as_saved | blueprint.approximated

    def run(tensors: Tensors, config: Json, hf: bool, rounded_to: torch.dtype) -> list[Tensor]:
        with full_precision(device), Streamed(device, rounded_to):
            return [state.cpu() for state in trace(family, tensors, config, hf, ids, positions)]

    source = blueprint.tensors if is_hf else family.restated(blueprint.tensors)
    expected = run(source, as_converted, is_hf, plan.dtype)

    artifact = Source(LocalRepo(folder))
    tensors, config = (
        bare_names(read_tensors(artifact) or {}, blueprint.table.body),
        artifact.repo.json(CONFIG),
    )
    try:
        found = run(tensors, config, target == "hf", torch.float32)
    except torch.OutOfMemoryError:
        raise
    except (KeyError, RuntimeError) as error:
        raise ConvertError(
            f"Verification failed: the artifact does not run ({first_line(error)}).\n{NOT_PUBLISHED}"
        ) from error
    _check_masks(tensors)
    result = {
        "logit_error": _difference(expected[-1], found[-1])["logit_error"],
        "relative_error": compare(expected, found),
        "tolerance": TOLERANCE,
        "tokens": len(ids),
        "device": device.type,
    }
    if plan.rounds:
        result["rounding"] = _difference(run(source, as_converted, is_hf, torch.float32)[-1], found[-1])
    if blueprint.approximated:
        cost = _difference(run(source, as_saved, is_hf, plan.dtype)[-1], found[-1])
        result["approximation"] = cost | {"changed": blueprint.approximated}
    return result


def probe(config: Json) -> tuple[Tensor, Tensor]:
    """Seeded ids from the whole vocabulary, at positions that reach the end of the context."""
    vocabulary, context = config["vocab_size"], config["context_length"]
    count, generator = min(PROBE_TOKENS, context), random.Random(0)
    ids = [*(generator.randrange(vocabulary) for _ in range(count - 1)), vocabulary - 1]
    adjacent = count // 2
    spread = sorted(generator.sample(range(adjacent, context - 1), count - adjacent - 1))
    return torch.tensor(ids), torch.tensor([*range(adjacent), *spread, context - 1])


def trace(family: Family, tensors: Tensors, config: Json, hf: bool, ids: Tensor, positions: Tensor) -> list[Tensor]:
    """The embeddings, each layer's output, then the logits."""
    if hf:
        return list(family.reference(tensors, config, ids, positions))
    model = family.model(config).adopt(tensors)
    states = list(model.states(ids[None], positions))
    return [state[0] for state in (*states, model.logits(states[-1]))]


def compare(expected: list[Tensor], found: list[Tensor]) -> float:
    """The largest relative error; raises at the first stage past the tolerance."""
    if len(found) != len(expected):
        raise ConvertError(f"Verification failed: the artifact has another number of layers.\n{NOT_PUBLISHED}")
    names = ["the embeddings", *(f"layer {n}" for n in range(len(expected) - 2)), "the final norm and head"]
    worst, scale = 0.0, torch.tensor(torch.finfo(torch.float32).tiny)
    for name, want, got in zip(names, expected, found, strict=True):
        if not want.isfinite().all():
            raise ConvertError(f"The source itself computes NaN or infinity at {name}, so it cannot be verified.")
        # A layer that cancels a huge activation keeps that activation's rounding noise. Logits have their own scale.
        largest = want.abs().amax(-1)
        scale = largest.clamp(min=1e-30) if want is expected[-1] else torch.maximum(scale, largest)
        error = float(((got - want).abs().amax(-1) / scale).max())
        if not error <= TOLERANCE:
            raise ConvertError(
                f"Verification failed: the artifact first diverges from the source at {name} "
                f"(relative error {error:.2g}, tolerance {TOLERANCE:g}).\n{NOT_PUBLISHED}"
            )
        worst = max(worst, error)
    return worst


def _difference(expected: Tensor, found: Tensor) -> Json:
    return {
        "logit_error": float((found - expected).abs().max()),
        "same_top_token": float((found.argmax(-1) == expected.argmax(-1)).float().mean()),
    }


def _check_masks(tensors: Tensors) -> None:
    """The book's class depends on its masks, and our fused attention would not notice a wrong one."""
    distinct = {tensor.data_ptr(): name for name, tensor in tensors.items() if name.endswith(".mask")}
    for name in distinct.values():
        mask, index = tensors[name], torch.arange(len(tensors[name]))
        if not all(mask[box].bool().equal(index[box[0], None] < index) for box in lazy.stored(mask).blocks()):
            raise ConvertError(f"Verification failed: {name} is not the causal mask.\n{NOT_PUBLISHED}")
