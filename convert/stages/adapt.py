"""Tell LoRA's factors from the weights that they update, so that the rest of the pipeline sees a plain model."""

from dataclasses import replace

from convert.errors import ConvertError, report
from convert.formats.stored import Stored
from convert.layouts.layout import Layout
from convert.sources.adapters import book, mlx, peft
from convert.sources.adapters.changes import Changes
from convert.sources.adapters.files import Adapter
from convert.sources.checkpoint import TOWERS, read_file
from convert.stages.recognise import match
from convert.tensors import lazy
from convert.tensors.lazy import Lazy, Tensors
from convert.tensors.low_rank import LowRank, with_magnitudes

OWN_BASE = "Name its own base model."


def adapt(stored: Stored, adapter: Adapter | None, lora_scale: float | None) -> Stored:
    stored = book.with_updates_apart(stored, lora_scale)
    if adapter is None or not stored.tensors:
        return stored
    if stored.updates:
        raise ConvertError("The source has LoRA layers of its own. Convert it first, then add the adapter to that.")
    layout = match(stored.tensors, stored.config)[1]
    base, is_tied = layout.named(stored.tensors), layout.ties(stored.config)
    changes = _read(adapter, layout, base, is_tied)
    embedding, head = f"{layout.wiring.embedding}.weight", f"{layout.wiring.head}.weight"
    if unknown := sorted(changes.names - {*base, embedding, head, "score.weight"}):
        raise report("The adapter has tensors for layers that this model lacks:", unknown, OWN_BASE)
    if changes.faults:
        title = f"The tensors in {adapter.weights} are not those that its config targets in this model:"
        raise report(
            title, changes.faults, "Save the whole adapter again, with its config, or name its own base model."
        )

    shares = is_tied and not (embedding in base and head in base)
    candidates = [tensors.get(name) for tensors in (changes.in_place, base) for name in (embedding, head)]
    if shares and (shared := next(filter(None, candidates), None)):
        base |= {embedding: shared, head: shared}
    tensors, config = base | changes.in_place | changes.copies, stored.config
    if "vocab_size" in config and embedding in changes.in_place | changes.copies:  # Tokens were added.
        config = config | {"vocab_size": tensors[embedding].shape[0]}
    tensors |= {name: _with_token_rows(name, tensors, *rows) for name, rows in changes.token_rows.items()}
    if shares and embedding in changes.token_rows and head not in {*changes.token_rows, *changes.copies}:
        tensors[head] = tensors[embedding]
    updates = changes.updates | {name: _dora(name, tensors, changes, layout) for name in changes.magnitudes}
    return replace(stored, tensors=tensors, config=config, updates=updates)


def _read(adapter: Adapter, layout: Layout, base: Tensors, is_tied: bool) -> Changes:
    saved = read_file(adapter.repo, adapter.weights).tensors
    if not saved or any(0 in tensor.shape for tensor in saved.values()):
        raise ConvertError(
            f"{adapter.weights} in {adapter.repo} holds no tensors, or empty ones, as ZeRO stage 3 leaves an adapter.\n"
            "Save it again with the weights gathered: stage3_gather_16bit_weights_on_model_save."
        )
    saved = {name: tensor for name, tensor in saved.items() if not TOWERS.search(name)}  # They go with the base's.
    if adapter.is_mlx:
        return mlx.read_changes(saved, adapter.saved, layout, base, is_tied)
    return peft.read_changes(saved, adapter.config, layout, base)


def _with_token_rows(name: str, tensors: Tensors, indices: list[int], rows: Lazy) -> Lazy:
    shape = tensors[name].shape if name in tensors else (0,)
    if rows.shape != (len(indices), *shape[1:]) or not all(0 <= index < shape[0] for index in indices):
        raise ConvertError(f"The adapter's trainable_token_indices and their rows do not fit {name}. {OWN_BASE}")
    return lazy.with_rows(tensors[name], indices, rows)


def _dora(name: str, tensors: Tensors, changes: Changes, layout: Layout) -> LowRank:
    update, (magnitudes, of_rows) = changes.updates.get(name), changes.magnitudes[name]
    if (
        not update
        or name not in tensors
        or magnitudes.shape != (update.up.shape[:1] if of_rows else update.down.shape[1:])
    ):
        raise ConvertError(f"The adapter's DoRA magnitudes do not fit {name}. {OWN_BASE}")
    return with_magnitudes(tensors[name], update, layout.wiring.transposes(name), magnitudes, of_rows)
