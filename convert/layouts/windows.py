"""The ways in which a config says which layers have a sliding window."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from convert.errors import ConvertError
from convert.files.disk import Json
from convert.layouts import fields
from convert.layouts.layout import KeyGroup
from convert.model.architecture import Architecture

FULL = "full_attention"
SLIDING = "sliding_attention"
MAX_WINDOW = 2**31
UNUSED_WINDOW = 4096  # Written where a program needs a window although no layer slides.

# Says of each layer whether it slides, for a config without layer_types.
type Pattern = Callable[[Json, Architecture], Sequence[bool]]


def every_layer(config: Json, spec: Architecture) -> list[bool]:
    return [True] * spec.n_layers


def all_but_every(period: int, count: int) -> list[bool]:
    """Return True for each layer but the last of every period."""
    return [(layer + 1) % period != 0 for layer in range(count)]


def with_windows(spec: Architecture, slides: Sequence[bool], config: Json, key: str = "sliding_window") -> Architecture:
    """Give these layers the window that the config states under this key."""
    if not any(slides):
        return spec
    window = fields.size(config, key, MAX_WINDOW)
    return spec.with_attention(lambda layer, attention: replace(attention, window=window if slides[layer] else None))


def window_of(spec: Architecture) -> int | None:
    return spec.sliding_attention.window if spec.sliding_attention else None


def layer_types(spec: Architecture) -> list[str]:
    return [SLIDING if attention.window else FULL for attention in spec.attentions.values()]


def sliding_layers(config: Json, spec: Architecture, usual: Pattern) -> Sequence[bool]:
    """Return whether each layer slides, from the config's layer_types or else by the usual pattern."""
    kinds = config.get("layer_types")
    if kinds is None:
        return usual(config, spec)
    if not isinstance(kinds, list) or len(kinds) != spec.n_layers or any(kind not in (FULL, SLIDING) for kind in kinds):
        raise ConvertError(f"{fields.setting(config, 'layer_types')} must give each layer {FULL} or {SLIDING}.")
    return [kind == SLIDING for kind in kinds]


def by_layer_types(usual: Pattern, *pattern_keys: str) -> KeyGroup:
    """sliding_window and layer_types, as Gemma 3 has them."""

    def read(config: Json, spec: Architecture) -> Architecture:
        return with_windows(spec, sliding_layers(config, spec, usual), config)

    def write(spec: Architecture) -> Json:
        return {"sliding_window": window_of(spec) or UNUSED_WINDOW, "layer_types": layer_types(spec)}

    return KeyGroup(sets=("window",), keys=("sliding_window", "layer_types", *pattern_keys), read=read, write=write)


def by_period(period: int) -> KeyGroup:
    """The same keys. Without layer_types, sliding_window_pattern or else `period` says how often a layer is full."""

    def usual(config: Json, spec: Architecture) -> list[bool]:
        stated = fields.size({"sliding_window_pattern": period} | config, "sliding_window_pattern")
        return all_but_every(stated, spec.n_layers)

    return by_layer_types(usual, "sliding_window_pattern")


def behind_a_switch(usual: Pattern, *pattern_keys: str) -> KeyGroup:
    """The same keys, which count only under use_sliding_window, as Qwen has them."""

    def read(config: Json, spec: Architecture) -> Architecture:
        if fields.flag(config, "use_sliding_window") and config.get("sliding_window") is not None:
            return with_windows(spec, sliding_layers(config, spec, usual), config)
        if config.get("layer_types") and any(sliding_layers(config, spec, usual)):
            raise ConvertError(
                "The config's layer_types has sliding layers, which need both use_sliding_window=true and a "
                "sliding_window. Correct the config."
            )
        return spec

    def write(spec: Architecture) -> Json:
        window = window_of(spec)
        if window is None:
            return {"use_sliding_window": False, "sliding_window": None}
        return {"use_sliding_window": True, "sliding_window": window, "layer_types": layer_types(spec)}

    keys = ("use_sliding_window", "sliding_window", "layer_types", *pattern_keys)
    return KeyGroup(sets=("window",), keys=keys, read=read, write=write)


def in_every_layer(switch: str | None = None) -> KeyGroup:
    """One sliding_window, or none, for all layers. With a `switch`, it counts only if that key is true."""

    def read(config: Json, spec: Architecture) -> Architecture:
        is_on = switch is None or fields.flag(config, switch)
        if is_on and config.get("sliding_window") is not None:
            return with_windows(spec, every_layer(config, spec), config)
        return spec

    def write(spec: Architecture) -> Json:
        config: Json = {"sliding_window": window_of(spec)}
        if switch:
            config[switch] = window_of(spec) is not None
        return config

    keys = ("sliding_window", switch) if switch else ("sliding_window",)
    return KeyGroup(sets=("window",), keys=keys, read=read, write=write)
