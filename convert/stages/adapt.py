"""Tell LoRA's factors from the weights that they update, so that the rest of the pipeline sees a plain model."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from convert.errors import ConvertError, report
from convert.families.buffers import BUFFER
from convert.families.layout import Layout, Tensors
from convert.formats.reading import read_weights
from convert.formats.stored import Stored
from convert.sources.adapter import Adapter
from convert.sources.checkpoint import WRAPPERS
from convert.stages.recognise import match
from convert.tensors import lazy
from convert.tensors.encodings import FLOATS
from convert.tensors.lazy import Lazy
from convert.tensors.low_rank import LowRank

BOOK_FACTOR = re.compile(r"(.+)\.lora\.([AB])")
PEFT_FACTOR = re.compile(r"(.+)\.(?:lora_([AB])\.weight|lora_embedding_([AB]))")

# Whatever holds PEFT's model, the layer inside a LoRA layer, and the adapter's name, which only a raw state dict has.
PEFT_WRAPPERS = re.compile(r"^(.*\.)?base_model\.model\.|\.base_layer(?=\.)|(?<=_[AB])\.default")


def adapt(stored: Stored, adapter: Adapter | None, lora_scale: float | None) -> Stored:
    stored = _with_the_books_layers(stored, lora_scale)
    if adapter is None or not stored.tensors:
        return stored
    if stored.updates:
        raise ConvertError("The source has LoRA layers of its own. Convert it first, then add the adapter to that.")
    return _with_adapter(stored, adapter, match(stored.tensors, stored.config)[1])


def has_book_lora(stored: Stored) -> bool:
    return any(map(BOOK_FACTOR.fullmatch, stored.tensors))


def _with_the_books_layers(stored: Stored, scale: float | None) -> Stored:
    """LinearWithLoRA keeps its layer under `linear`, and adds scale * x @ A @ B."""
    factors = {name: found for name in stored.tensors if (found := BOOK_FACTOR.fullmatch(name))}
    if not factors:
        if scale is not None and stored.tensors:
            raise ConvertError("lora_scale= is for the book's LoRA layers, and this source has none. Leave it out.")
        return stored
    if len(factors) == len(stored.tensors):
        raise ConvertError(
            "This file holds only LoRA factors, without the weights that they update.\n"
            "Save the whole model's state dict, with its LoRA layers in it."
        )
    layers = dict.fromkeys(found[1] for found in factors.values())
    pairs = {layer: _pair(layer, *(stored.tensors.get(f"{layer}.lora.{part}") for part in "BA")) for layer in layers}
    if scale is None:
        rank = next(iter(pairs.values()))[0].shape[0]
        raise ConvertError(
            f"This checkpoint has the book's LoRA layers, of rank {rank}, and their scale is not saved.\n"
            f"Pass lora_scale= as your own LoRALayer multiplies its product: by alpha, or by alpha / {rank}. "
            "The book's code has done both, so look at the copy that you trained with."
        )
    others = {name: tensor for name, tensor in stored.tensors.items() if name not in factors}
    tensors = lazy.renamed(others, lambda name: re.sub(r"\.linear\.(weight|bias)$", r".\1", name))
    updates = {
        f"{layer}.weight": LowRank(lazy.transposed(b), lazy.transposed(a), scale) for layer, (b, a) in pairs.items()
    }
    return replace(stored, tensors=tensors, updates=updates)


def _with_adapter(stored: Stored, adapter: Adapter, layout: Layout) -> Stored:
    saved = _read(adapter)
    # For a resized embedding that was trained whole, PEFT also saves the untrained one, and the trained one twice.
    untrained = {
        layout.name_for(n.replace(".original_module.", ".")): t for n, t in saved.items() if ".original_module." in n
    }
    saved = {
        name: tensor for name, tensor in saved.items() if not re.search(r"\.(original_module|modules_to_save)\.", name)
    }
    factors = {name: found for name in saved if (found := PEFT_FACTOR.fullmatch(name))}
    updates = {}
    for module, is_embedding in dict.fromkeys((found[1], bool(found[3])) for found in factors.values()):
        names = (f"{module}.lora_embedding_{part}" if is_embedding else f"{module}.lora_{part}.weight" for part in "BA")
        up, down = _pair(module, *map(saved.get, names))
        scale = adapter.scale(module, down.shape[0])
        update = (
            LowRank(lazy.transposed(down), lazy.transposed(up), scale) if is_embedding else LowRank(up, down, scale)
        )
        updates[layout.name_for(f"{module}.weight")] = update

    whole = {layout.name_for(name): tensor for name, tensor in saved.items() if name not in factors}
    tensors, config = dict(layout.named(stored.tensors)), stored.config
    if strangers := sorted((whole.keys() | updates.keys()) - {*tensors, *layout.embedding_and_head, "score.weight"}):
        raise report("The adapter has tensors for layers that this model lacks:", strangers, "Name its own base model.")
    has_body = all(name.startswith((layout.body, "lm_head.", "score.")) for name in saved)
    if faults := list(_unlike_its_config(adapter, layout, tensors, updates, whole, has_body)):
        title = f"The tensors in {adapter.weights} are not those that its config targets in this model:"
        raise report(title, faults, "Save the whole adapter again, with its config, or name its own base model.")
    # Training an update, or a copy, of one of two tied matrices leaves the other as it was.
    embedding, head = layout.embedding_and_head
    in_place = untrained | {layout.name_for(n): t for n, t in saved.items() if not adapter.replaces(n)}
    if layout.ties(config) and not {embedding, head} <= tensors.keys():
        candidates = (part.get(name) for part in (in_place, tensors) for name in (embedding, head))
        if shared := next(filter(None, candidates), None):
            tensors |= {embedding: shared, head: shared}
    tensors |= whole
    if embedding in whole and "vocab_size" in config:  # Tokens were added.
        config = config | {"vocab_size": whole[embedding].shape[0]}
    return replace(stored, tensors=tensors, config=config, updates=updates)


def _read(adapter: Adapter) -> dict[str, Lazy]:
    """Its tensors, under the names of the model that PEFT wrapped."""
    saved = read_weights(adapter.repo.fetch(adapter.weights)).tensors
    if not saved or any(0 in tensor.shape for tensor in saved.values()):
        raise ConvertError(
            f"{adapter.weights} in {adapter.repo} holds no tensors, or empty ones, as ZeRO stage 3 leaves an adapter.\n"
            "Save it again with the weights gathered: stage3_gather_16bit_weights_on_model_save."
        )
    return lazy.renamed(saved, lambda name: PEFT_WRAPPERS.sub("", WRAPPERS.sub("", name)))


def _unlike_its_config(
    adapter: Adapter, layout: Layout, base: Tensors, updated: Collection[str], whole: Collection[str], has_body: bool
) -> Iterator[str]:
    embedding, head = layout.embedding_and_head
    own_head = "score.weight" if adapter.config.get("task_type") == "SEQ_CLS" else head
    names = [name for name in base if name != head and not BUFFER.search(name)]
    for name in dict.fromkeys([embedding, *names, *([own_head] if has_body else [])]):
        full_name = layout.body + name if has_body and name != own_head else name
        module = full_name.removesuffix(".weight")
        is_matrix = name not in base or len(base[name].shape) == 2
        is_linear = name not in (embedding, own_head, "wpe.weight", "pos_emb.weight")
        is_targeted = is_matrix and adapter.targets(module, is_linear)
        is_trained_bias = adapter.config.get("bias") == "all" and name.endswith(".bias")
        if is_targeted and name not in updated:
            yield f"missing: the factors of {module}"
        elif name in updated and not is_targeted:
            yield f"not targeted: {module}"
        elif (adapter.replaces(full_name) or is_trained_bias) and name not in whole:
            yield f"missing: {full_name}"


def _pair(layer: str, second: Lazy | None, first: Lazy | None) -> tuple[Lazy, Lazy]:
    if not (first and second) or any(len(part.shape) != 2 or part.dtype not in FLOATS for part in (first, second)):
        raise ConvertError(f"The LoRA factors of {layer} are not two floating-point matrices. Save the whole adapter.")
    return second, first
