"""An adapter as mlx-lm saves it."""

import re

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts import fields
from convert.layouts.layout import Layout, layer_count
from convert.sources.adapters.changes import Changes
from convert.sources.checkpoint import LANGUAGE_MODEL
from convert.tensors import lazy
from convert.tensors.lazy import Tensors
from convert.tensors.low_rank import LowRank, factors


def read_changes(saved: Tensors, config: Json, layout: Layout, base: Tensors, is_tied: bool) -> Changes:
    kind, parameters = config.get("fine_tune_type", "lora"), config["lora_parameters"]
    if kind not in ("lora", "dora") or not isinstance(parameters, dict):
        raise ConvertError(
            f"The adapter's fine_tune_type is {kind}. Save the model with mlx_lm.fuse, and convert that."
        )
    saved = lazy.renamed(saved, lambda name: layout.name_for(LANGUAGE_MODEL.sub("", name).removeprefix("model.")))
    scale, wiring, changes = fields.positive(parameters, "scale"), layout.wiring, Changes()
    for module in dict.fromkeys(name.rpartition(".")[0] for name in saved):
        is_stack, name = ".switch_mlp." in module, f"{module}.weight"
        a, b = factors(saved, f"{module}.lora_a", f"{module}.lora_b", dimensions=2 + is_stack)
        if is_stack:
            for expert in range(min(a.shape[0], b.shape[0])):
                update = LowRank(lazy.item(b, expert), lazy.item(a, expert), scale)
                changes.updates[name.replace(".switch_mlp.", f".experts.{expert}.")] = update
        elif module == wiring.embedding:
            changes.updates[name] = LowRank(a, b, scale)
        else:
            changes.updates[name] = LowRank(lazy.transposed(b), lazy.transposed(a), scale)
        if kind == "dora":
            changes.magnitudes[name] = factors(saved, f"{module}.m", dimensions=1)[0], True
    embedding, head = f"{wiring.embedding}.weight", f"{wiring.head}.weight"
    if is_tied and embedding in changes.updates:  # There the head is the embedding's own layer.
        changes.updates[head] = changes.updates[embedding]
        changes.magnitudes.update({head: changes.magnitudes[embedding]} if kind == "dora" else {})

    layers = {int(found[1]) for name in saved if (found := re.match(rf"{wiring.blocks}\.(\d+)\.", name))}
    count, wanted = layer_count(base), config.get("num_layers")
    if layers and isinstance(wanted, int) and layers != set(range(count)[-max(wanted, 0) :]):
        changes.faults.append(f"it has layers {min(layers)} to {max(layers)}, and targets the last {wanted} of {count}")
    changes.faults.extend(f"unknown: {name}" for name in saved if not name.endswith((".lora_a", ".lora_b", ".m")))
    return changes
