"""Run the source and the files just written side by side, each by its own layout's pass, and compare every layer.

The source's weights are rounded as the artifact's are and both sides compute in float32,
so that one tight tolerance serves every dtype.
"""

from dataclasses import replace

import torch

from convert.errors import ConvertError, first_line
from convert.families.buffers import wrong_buffer
from convert.files.jsonfile import Json
from convert.inference.weights import Weights
from convert.sources.checkpoint import read_stored
from convert.sources.local import LocalRepo
from convert.sources.repo import Repo
from convert.sources.source import Source
from convert.stages.emit import Staged
from convert.stages.plan import Plan
from convert.stages.probes import PROBE_TEXT, Side, check_head_count, probe
from convert.targets.target import Contents
from convert.tensors.encodings import FLOAT32
from convert.text.tokenizer import NoTokenizer, Tokenizer

TOLERANCE = 1e-4  # Of the largest value that a token has had so far.


def verify(plan: Plan, contents: Contents, staged: Staged, device: torch.device) -> Json:
    checkpoint, fitted, tokenizer = plan.source, plan.fitted, contents.text.tokenizer
    approximations = fitted.model.approximations
    source = Side(
        checkpoint.layout, checkpoint.config, Weights(checkpoint.tensors, device, fitted.encoding, approximations)
    )
    artifact = LocalRepo(staged.folder)
    stored = read_stored(Source(artifact))
    if name := wrong_buffer(stored.tensors, fitted.model.spec):
        raise _failure(f"{name} is not the causal mask")
    written = Side(fitted.layout, stored.config, Weights(fitted.layout.named(stored.tensors), device))

    ids, positions = probe(checkpoint.spec)
    expected = source.run(ids, positions)
    try:
        found = written.run(ids, positions)
    except torch.OutOfMemoryError:
        raise
    except (KeyError, ValueError, RuntimeError) as error:
        raise _failure(f"the artifact does not run ({first_line(error)})") from error
    result = {
        "logit_error": _difference(expected[-1], found[-1])["logit_error"],
        "relative_error": _compare_states(expected, found),
        "tolerance": TOLERANCE,
        "tokens": len(ids),
        "device": device.type,
        "compared": [f"{len(expected) - 2} layers and the logits", "every embedding row"],
    }
    _compare_rows(source.weights, written.weights)
    if tokenizer:
        _compare_tokenizers(tokenizer, plan, artifact)
        result["compared"].append("the tokenizer")
        if checkpoint.heads_were_typed and check_head_count(source, checkpoint.spec, tokenizer):
            result["compared"].append("other head counts")
    if not fitted.encoding.holds(fitted.exact):
        unrounded = replace(source, weights=replace(source.weights, rounding=FLOAT32))
        result["rounding"] = _difference(unrounded.run(ids, positions)[-1], found[-1])
    if approximations:
        as_saved = replace(source, weights=replace(source.weights, approximations={}))
        changed = {checkpoint.family.hf_keys[key]: value for key, value in approximations.items()}
        result["approximation"] = _difference(as_saved.run(ids, positions)[-1], found[-1]) | {"changed": changed}
    return result


def _compare_states(expected: list[torch.Tensor], found: list[torch.Tensor]) -> float:
    """The largest relative error; raises at the first place past the tolerance."""
    if [state.shape for state in found] != [state.shape for state in expected]:
        raise _failure("the artifact has other sizes than the source")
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
            figures = f"relative error {error:.2g}, tolerance {TOLERANCE:g}"
            raise _failure(f"the artifact first diverges from the source at {name} ({figures})")
        worst = max(worst, error)
    return worst


def _compare_rows(source: Weights, written: Weights) -> None:
    for want, got in zip(source.sparsely_used, written.sparsely_used, strict=True):
        if want.shape != got.shape or not all(want.rows(rows).equal(got.rows(rows)) for rows in want.blocks()):
            raise _failure(f"the rows of {got.name} differ from those of the source's {want.name}")


def _compare_tokenizers(source: Tokenizer, plan: Plan, artifact: Repo) -> None:
    def ids(tokenizer: Tokenizer, text: str) -> list[int] | None:
        try:
            return tokenizer.encode(text)
        except NoTokenizer:  # A list of words, with no token for the others.
            return None

    written = plan.fitted.target.tokenizer(artifact)
    known_words = source.decode(range(0, source.size, 1 + source.size // 200))
    for text in (PROBE_TEXT, known_words, " a".join(source.special)):
        if ids(source, text) != ids(written, text):
            raise _failure("the artifact's tokenizer gives other ids than the source's")


def _difference(expected: torch.Tensor, found: torch.Tensor) -> Json:
    return {
        "logit_error": float((found - expected).abs().max()),
        "same_top_token": float((found.argmax(-1) == expected.argmax(-1)).float().mean()),
    }


def _failure(finding: str) -> ConvertError:
    return ConvertError(
        f"Verification failed: {finding}.\nNothing was published. If you changed a table, see its rules for that part."
    )
