"""What the layouts of Qwen3.5 share: the kinds of layer, the partial RoPE and the norms' epsilon."""

import math
from collections.abc import Sequence
from dataclasses import replace

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts import fields, hf_rope, windows
from convert.layouts.hyperparameters import hyperparameters
from convert.layouts.layout import KeyGroup
from convert.model.architecture import Architecture
from convert.model.deltanet import L2_EPSILON, GatedDeltaNet
from convert.model.rope import Rope

LINEAR = "linear_attention"
INTERVAL = "full_attention_interval"
USUAL_INTERVAL = 4
ROTARY_SHARE = "partial_rotary_factor"
# From a key of transformers' config, and of the book's, to a field of GatedDeltaNet.
DELTANET_KEYS = {
    "linear_num_key_heads": "n_key_heads",
    "linear_num_value_heads": "n_value_heads",
    "linear_key_head_dim": "key_dim",
    "linear_value_head_dim": "value_dim",
    "linear_conv_kernel_dim": "kernel_size",
}


def first_deltanet(spec: Architecture) -> GatedDeltaNet | None:
    return next((layer.mixer for layer in spec.layers if isinstance(layer.mixer, GatedDeltaNet)), None)


def with_mixers(spec: Architecture, is_linear: Sequence[bool], config: Json, keys: dict[str, str]) -> Architecture:
    """Give the linear layers the Gated DeltaNet that the config's `keys` describe, and gate the others' attention."""
    spec = spec.with_attention(lambda _, attention: replace(attention, is_gated=True))
    if not any(is_linear):
        return spec
    if all(is_linear):
        raise ConvertError(
            f"The config's layer_types or {INTERVAL} gives no layer full attention, which is not supported.\n"
            "Run this model with the program that it was made for."
        )
    sizes = {name: fields.size(config, key) for key, name in keys.items()}
    sizes.setdefault("value_dim", sizes["key_dim"])  # llama.cpp has one size for both.
    if sizes["n_value_heads"] % sizes["n_key_heads"]:
        key_of = {name: key for key, name in keys.items()}
        raise ConvertError(
            f"{fields.setting(config, key_of['n_key_heads'])} must divide "
            f"{key_of['n_value_heads']}={sizes['n_value_heads']}."
        )
    deltanet = GatedDeltaNet(**sizes, activation=hyperparameters(spec).activation)
    layers = list(spec.layers)
    for number, layer in enumerate(spec.layers):
        if is_linear[number]:
            layers[number] = replace(layer, mixer=deltanet)
    return replace(spec, layers=tuple(layers))


def linear_layers(config: Json, spec: Architecture) -> list[bool]:
    """Return whether each layer is a Gated DeltaNet, from layer_types or else from the interval."""
    kinds = config.get("layer_types")
    if kinds is None:
        interval = fields.size({INTERVAL: USUAL_INTERVAL} | config, INTERVAL)
        return windows.all_but_every(interval, spec.n_layers)
    has_one_for_each = isinstance(kinds, list) and len(kinds) == spec.n_layers
    if not has_one_for_each or any(kind not in (windows.FULL, LINEAR) for kind in kinds):
        raise ConvertError(f"{fields.setting(config, 'layer_types')} must give each layer {windows.FULL} or {LINEAR}.")
    return [kind == LINEAR for kind in kinds]


def read_mixers(config: Json, spec: Architecture) -> Architecture:
    return with_mixers(spec, linear_layers(config, spec), config, DELTANET_KEYS)


def write_mixers(spec: Architecture) -> Json:
    attentions = spec.attentions
    config: Json = {"layer_types": [windows.FULL if layer in attentions else LINEAR for layer in range(spec.n_layers)]}
    if deltanet := first_deltanet(spec):
        config |= {key: getattr(deltanet, name) for key, name in DELTANET_KEYS.items()}
    return config


def interval_of(spec: Architecture) -> int:
    """Return the number of layers up to and including the first with full attention."""
    return min(spec.attentions) + 1


MIXERS = KeyGroup(
    sets=("mixer", *DELTANET_KEYS.values()),
    keys=("layer_types", INTERVAL, *DELTANET_KEYS),
    read=read_mixers,
    write=write_mixers,
)


def rope_of(spec: Architecture) -> Rope:
    rope = spec.main_attention.rope
    assert rope
    return rope


def rotary_share(spec: Architecture) -> float:
    return hf_rope.rotary_share(rope_of(spec), spec.main_attention.head_dim)


def usual_epsilon(key: str) -> KeyGroup:
    """Return the key for the norms' epsilon, which must be 1e-6: any other gives a result unlike transformers'.

    The book's class does not apply it to the query's and key's norms. llama.cpp also applies it to DeltaNet's L2 norm.
    """

    def read(config: Json, spec: Architecture) -> Architecture:
        if key in config and not math.isclose(fields.positive(config, key), L2_EPSILON, rel_tol=1e-6):
            raise fields.unsupported(config, key, "norms with different epsilons")
        return spec

    return KeyGroup(sets=("epsilon",), keys=(key,), read=read, write=lambda spec: {key: L2_EPSILON})
