"""Mistral and Ministral: Llama, with a sliding window in all layers or in some. Only transformers has their classes."""

from dataclasses import replace

from convert.families import llama
from convert.files.disk import Json
from convert.layouts import windows
from convert.layouts.layout import KeyGroup
from convert.model.architecture import Architecture

IN_EVERY_LAYER = windows.in_every_layer()
IN_SOME_LAYERS = windows.by_layer_types(windows.every_layer)


def read_windows(config: Json, spec: Architecture) -> Architecture:
    """transformers runs a Mistral config that has layer_types as a Ministral."""
    if config.get("layer_types") is None:
        return IN_EVERY_LAYER.read(config, spec)
    return IN_SOME_LAYERS.read(config, spec)


def write_windows(spec: Architecture) -> Json:
    if spec.full_attention and spec.sliding_attention:
        return IN_SOME_LAYERS.write(spec)
    return IN_EVERY_LAYER.write(spec)


WINDOWS = KeyGroup(sets=("window",), keys=IN_SOME_LAYERS.keys, read=read_windows, write=write_windows)

HF = replace(
    llama.HF,
    name="MistralForCausalLM",
    model_type="mistral",
    groups=(WINDOWS, *llama.HF.groups),
    defaults={
        **llama.HF.defaults,
        "max_position_embeddings": 131072,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
)
MINISTRAL_HF = replace(
    HF,
    name="MinistralForCausalLM",
    model_type="ministral",
    # Its class needs a sliding_window even if no layer slides.
    groups=(replace(WINDOWS, write=IN_SOME_LAYERS.write), *llama.HF.groups),
)

FAMILIES = [
    replace(llama.LLAMA, name="mistral", layouts={**llama.COMMON_LAYOUTS, "hf": HF}),
    replace(llama.LLAMA, name="ministral", layouts={**llama.COMMON_LAYOUTS, "hf": MINISTRAL_HF}),
]
