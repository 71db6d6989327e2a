"""Tell LoRA's factors from the weights that they update, so that the rest of the pipeline sees a plain model."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from convert.errors import ConvertError, report
from convert.formats.registry import read_weights
from convert.formats.stored import Stored
from convert.layouts.buffers import BUFFER
from convert.layouts.layout import Layout
from convert.sources.adapter import Adapter
from convert.sources.checkpoint import LANGUAGE_MODEL, TOWERS, WRAPPERS
from convert.sources.lora_config import LoraConfig
from convert.stages.recognise import match
from convert.tensors import lazy
from convert.tensors.encodings import FLOATS
from convert.tensors.lazy import Lazy, Tensors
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
    layers = dict.fromkeys(found[1] for found in map(BOOK_FACTOR.fullmatch, stored.tensors) if found)
    weights = {name: tensor for name, tensor in stored.tensors.items() if not BOOK_FACTOR.fullmatch(name)}
    if not layers:
        if scale is not None and weights:
            raise ConvertError("lora_scale= is for the book's LoRA layers, and this source has none. Leave it out.")
        return stored
    if not weights:
        raise ConvertError(
            "This file holds only LoRA factors, without the weights that they update.\n"
            "Save the whole model's state dict, with its LoRA layers in it."
        )
    updates = {}
    for layer in layers:
        a, b = _factors(stored.tensors, f"{layer}.lora.A", f"{layer}.lora.B")
        if scale is None:
            raise ConvertError(
                f"This checkpoint has the book's LoRA layers, of rank {b.shape[0]}, and their scale is not saved.\n"
                f"Pass lora_scale= as your own LoRALayer multiplies its product: by alpha, or by alpha / {b.shape[0]}. "
                "The book's code has done both, so look at the copy that you trained with."
            )
        updates[f"{layer}.weight"] = LowRank(up=lazy.transposed(b), down=lazy.transposed(a), scale=scale)
    weights = lazy.renamed(weights, lambda name: re.sub(r"\.linear\.(weight|bias)$", r".\1", name))
    return replace(stored, tensors=weights, updates=updates)


def _with_adapter(stored: Stored, adapter: Adapter, layout: Layout) -> Stored:
    saved, base = _read(adapter), layout.named(stored.tensors)
    if stored.left_out:  # What is left out of the base may include a vision tower.
        saved = {name: tensor for name, tensor in saved.items() if not TOWERS.search(name)}
    body = _body(saved, layout)

    def name_in_base(name: str) -> str:
        return layout.name_for(LANGUAGE_MODEL.sub("", name))

    embedding, head = f"{layout.wiring.embedding}.weight", f"{layout.wiring.head}.weight"
    updates = {name_in_base(f"{module}.weight"): update for module, update in _updates(saved, adapter.config)}
    in_place, copies = dict[str, Lazy](), dict[str, Lazy]()
    for name, tensor in saved.items():
        if ".original_module." in name:  # The untrained embedding, if it was resized.
            in_place[name_in_base(name.replace(".original_module.", "."))] = tensor
        elif not PEFT_FACTOR.fullmatch(name) and ".modules_to_save." not in name:  # The latter are saved twice.
            (copies if adapter.config.trains_copy_of(name) else in_place)[name_in_base(name)] = tensor

    if unknown := sorted({*updates, *in_place, *copies} - {*base, embedding, head, "score.weight"}):
        raise report("The adapter has tensors for layers that this model lacks:", unknown, "Name its own base model.")
    if faults := list(_unlike_its_config(adapter.config, layout, base, updates, in_place | copies, body)):
        title = f"The tensors in {adapter.weights} are not those that its config targets in this model:"
        raise report(title, faults, "Save the whole adapter again, with its config, or name its own base model.")

    # Of two tied matrices, both follow a change in place. An update or a copy leaves the other as it was.
    if layout.ties(stored.config) and not (embedding in base and head in base):
        candidates = [in_place.get(embedding), in_place.get(head), base.get(embedding), base.get(head)]
        if shared := next(filter(None, candidates), None):
            base |= {embedding: shared, head: shared}
    tensors, config = base | in_place | copies, stored.config
    if "vocab_size" in config and embedding in in_place | copies:  # Tokens were added.
        config = config | {"vocab_size": tensors[embedding].shape[0]}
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


def _body(saved: Tensors, layout: Layout) -> str:
    """What comes before a block's name in the model that PEFT wrapped. One without a head has nothing there."""
    found = (re.match(rf"(.*?){layout.wiring.blocks}\.\d", name) for name in saved)
    return next((match[1] for match in found if match), layout.body)


def _updates(saved: Tensors, config: LoraConfig) -> Iterator[tuple[str, LowRank]]:
    for module in dict.fromkeys(found[1] for found in map(PEFT_FACTOR.fullmatch, saved) if found):
        if f"{module}.lora_embedding_A" in saved:
            a, b = _factors(saved, f"{module}.lora_embedding_A", f"{module}.lora_embedding_B")
            up, down = lazy.transposed(a), lazy.transposed(b)
        else:
            down, up = _factors(saved, f"{module}.lora_A.weight", f"{module}.lora_B.weight")
        yield module, LowRank(up, down, config.scale(module, down.shape[0]))


def _unlike_its_config(
    config: LoraConfig, layout: Layout, base: Tensors, updated: Collection[str], whole: Collection[str], body: str
) -> Iterator[str]:
    wiring = layout.wiring
    head = "score.weight" if config.get("task_type") == "SEQ_CLS" else f"{wiring.head}.weight"
    names = [name for name in base if name != f"{wiring.head}.weight" and not BUFFER.search(name)]
    for name in dict.fromkeys([f"{wiring.embedding}.weight", *names, *([head] if body or not layout.body else [])]):
        full_name = name if name == head else body + name
        module, is_matrix = full_name.removesuffix(".weight"), name not in base or len(base[name].shape) == 2
        is_targeted = is_matrix and config.targets(module, is_linear=name.startswith(f"{wiring.blocks}."))
        is_trained = config.trains_copy_of(full_name) or (config.get("bias") == "all" and name.endswith(".bias"))
        if is_targeted and name not in updated:
            yield f"missing: the factors of {module}"
        elif name in updated and not is_targeted:
            yield f"not targeted: {module}"
        elif is_trained and name not in whole:
            yield f"missing: {full_name}"


def _factors(saved: Tensors, first: str, second: str) -> tuple[Lazy, Lazy]:
    for name in (first, second):
        if name not in saved or len(saved[name].shape) != 2 or saved[name].dtype not in FLOATS:
            raise ConvertError(
                f"The LoRA factor {name} is missing, or no floating-point matrix. Save the whole adapter."
            )
    return saved[first], saved[second]
