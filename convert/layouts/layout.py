"""What the pipeline asks of a layout, and all that is the same for every program."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts import fields
from convert.layouts.wiring import Wiring
from convert.model.architecture import Architecture, Structure, usual_name
from convert.model.weights import Model
from convert.tensors import lazy
from convert.tensors.encodings import Encoding
from convert.tensors.lazy import Lazy, Shape, Tensors

MLP_FACTOR = 4


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str  # The program's own for this family: a class, or llama.cpp's architecture.
    table: str  # Its file in conf/mapping.
    wiring: Wiring
    keys: Mapping[str, str]  # From a config's key to the architecture's field. Of two for one, the first is read.
    fixed: Json = field(default_factory=dict)  # Fields for which the program has no setting.
    defaults: Json = field(default_factory=dict)  # What it assumes where a config is silent.
    rope_types: tuple[str, ...] = ()  # The kinds of scaling that it has.
    body: str = ""  # What it puts before every name but the head's.
    quantities: Mapping[str, Callable[[Json, int], float]] = field(default_factory=dict)  # For the table's ops.
    # Moves into the weights what the nearest architecture lacks. The encoding is what they will be rounded to.
    fold: Callable[[Model, Architecture, Encoding], Model] = lambda model, *_: model
    buffers: Callable[[Model], dict[str, Lazy]] = lambda _: {}  # What it expects beside the weights.

    program: ClassVar[str]
    repeats_tied_head: ClassVar[bool] = False

    def __str__(self) -> str:
        return f"{self.program}'s {self.name}"

    def key_of(self, field: str) -> str | None:
        return next((key for key in self.keys if self.keys[key] == field), None)

    def name_for(self, name: str) -> str:
        """What the program would take this saved name for."""
        return name.removeprefix(self.body)

    def named(self, tensors: Tensors) -> dict[str, Lazy]:
        return lazy.renamed(tensors, self.name_for)

    def may_own(self, saved: Json) -> bool:
        """Could weights beside this config be in this layout?"""
        return True

    def ties(self, config: Json) -> bool:
        """May the head be left out, for the embedding to serve as both?"""
        return True

    def has_biases(self, config: Json) -> bool:
        """If not, they count as zeros."""
        return True

    def config_from_shapes(self, tensors: Tensors) -> Json:
        wiring = self.wiring
        vocab_size, width = matrix_shape(tensors, f"{wiring.embedding}.weight", f"{wiring.head}.weight")
        found = {"vocab_size": vocab_size, "emb_dim": width, "n_layers": layer_count(tensors)}
        if wiring.positions:
            found["context_length"] = matrix_shape(tensors, f"{wiring.positions}.weight")[0]
        return self.spelled(found)

    def config_mismatch(self, saved: Json, tensors: Tensors) -> str | None:
        """Why a config that lies beside these weights is not theirs."""
        return None

    def complete(self, saved: Json, tensors: Tensors, n_heads: int | None) -> Json:
        """The layout's own config, with nothing left to a default."""
        return self.defaults | saved

    def unknown_keys(self, saved: Json) -> list[str]:
        return [key for key in saved if key not in (*self.keys, *self.defaults, "pad_to")]

    def architecture(self, config: Json, structure: Structure) -> Architecture:
        """Refuses, by name, whatever the config says that we do not honour."""
        values = dict(self.fixed)
        for name in dict.fromkeys(self.keys.values()):
            key = str(self.key_of(name))
            if config.get(key) is not None or name not in fields.OPTIONAL:
                values[name] = fields.READERS[name](config, key)
        if config.get("pad_to") is not None:  # Our own key, for a classifier.
            values["pad_to"] = fields.size(config, "pad_to", values["context_length"]) if config["pad_to"] else 0
        usual = usual_sizes(values["emb_dim"], values["n_heads"])
        spec = Architecture(structure=structure, **usual | values)
        fields.check_sizes(spec, config, self.key_of)
        return spec

    def nearest(self, spec: Architecture) -> Architecture:
        """What the program would run in this one's place."""
        usual: Json = (
            usual_sizes(spec.emb_dim, spec.n_heads) | {"normalises_experts": True, "sliding_window": 0} | self.fixed
        )
        changes = {name: value for name, value in usual.items() if not self.key_of(name)}
        if usual_name(spec.activation) == changes.get("activation"):
            del changes["activation"]
        if math.isclose(spec.epsilon, changes.get("epsilon", 0), rel_tol=1e-6):  # The float32 nearest to it will do.
            del changes["epsilon"]
        if spec.rope_scaling and spec.rope_scaling["rope_type"] not in self.rope_types:
            changes |= {"rope_scaling": None, "rope_gain": 1}
        return replace(spec, head_bias=False, **changes)

    def config(self, spec: Architecture, is_tied: bool) -> Json:
        return self.spelled(vars(spec)) | ({} if spec.pad_to is None else {"pad_to": spec.pad_to})

    def spelled(self, values: Mapping[str, Any]) -> Json:
        """An architecture's fields under the config's keys."""
        return {key: values[name] for key, name in self.keys.items() if name in values}

    def shapes(self, model: Model) -> dict[str, Shape]:
        """What the program expects, stated without the table."""
        head, shapes = f"{self.wiring.head}.", self.wiring.shapes(model.spec)
        if model.is_tied and not self.repeats_tied_head:
            del shapes[f"{head}weight"]
        return {name if name.startswith(head) else self.body + name: shape for name, shape in shapes.items()}


def usual_sizes(width: int, n_heads: int) -> Json:
    return {"hidden_dim": MLP_FACTOR * width, "n_kv_groups": n_heads, "head_dim": width // n_heads}


def find(pattern: str, tensors: Tensors) -> str | None:
    return next(filter(re.compile(pattern).search, tensors), None)


def layer_count(tensors: Tensors) -> int:
    found = (re.match(r"\w+\.(\d{1,9})\.", name) for name in tensors)
    return 1 + max((int(layer[1]) for layer in found if layer), default=0)


def matrix_shape(tensors: Tensors, *names: str) -> Shape:
    """Of the first of these that is there."""
    shape = next((tensors[name].shape for name in names if name in tensors), ())
    if len(shape) != 2:
        raise ConvertError(f"{names[0]} is missing or is not a matrix. Save the model's whole state dict.")
    return shape
