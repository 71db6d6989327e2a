"""Each encoding's blocks, field by field, as llama.cpp lays them out."""

from collections.abc import Callable
from itertools import product

import numpy as np

from convert.tensors.quantised import search
from convert.tensors.quantised.vectors import LANES, Array

INSETS = (-0.25, 0.1, 0.45)  # How many steps inside a group's extremes its first and last levels may lie.


def encode(pack: Callable[[Array, Array], list[Array]], blocks: Array, importance: Array) -> Array:
    """`importance` is how much an error counts in each column. Plain rounding has no use for it."""
    count, missing = len(blocks), -len(blocks) % LANES
    with np.errstate(all="ignore"):  # NaN and overflow are refused by name afterwards.
        fields = pack(np.pad(blocks, ((0, missing), (0, 0))) if missing else blocks, importance)
    return np.hstack([field.reshape(count + missing, -1).view(np.uint8) for field in fields])[:count]


def q8_0(blocks: Array, _: Array) -> list[Array]:
    scale = abs(_peaks(blocks)) / 127
    return [scale.astype(np.float16), search.levels(blocks, scale, np.zeros_like(scale), -127, 127)]


def q4_0(blocks: Array, _: Array) -> list[Array]:
    scale = _peaks(blocks) / -8
    return [scale.astype(np.float16), _plane(search.levels(blocks, scale, np.zeros_like(scale), -8, 7), 4, 16)]


def q5_0(blocks: Array, _: Array) -> list[Array]:
    return _q5_0(blocks, _peaks(blocks) / -16)


def searched_q5_0(blocks: Array, importance: Array) -> list[Array]:
    return _q5_0(blocks, _fit_around_zero(*_tiles(blocks, importance), 16, np.arange(14, 17, 0.5)))


def _q5_0(blocks: Array, scale: Array) -> list[Array]:
    q = search.levels(blocks, scale, np.zeros_like(scale), -16, 15)
    return [scale.astype(np.float16), np.packbits(q >> 4, bitorder="little"), _plane(q, 4, 16)]


def q5_1(blocks: Array, importance: Array) -> list[Array]:
    scale, offset = _fit_with_offset(*_tiles(blocks, importance), 31)
    q = search.levels(blocks, scale, offset, 0, 31)
    return [
        scale.astype(np.float16),
        offset.astype(np.float16),
        np.packbits(q >> 4, bitorder="little"),
        _plane(q, 4, 16),
    ]


def q4_k(blocks: Array, importance: Array) -> list[Array]:
    header, q = _scales_and_minimums(blocks, importance, 15)
    return [*header, _plane(q, 4, 32)]


def q5_k(blocks: Array, importance: Array) -> list[Array]:
    header, q = _scales_and_minimums(blocks, importance, 31)
    return [*header, _plane(q >> 4, 1, 32), _plane(q, 4, 32)]


def q6_k(blocks: Array, importance: Array) -> list[Array]:
    """Sixteen groups, each with a signed 8-bit multiple of the block's unit for a scale."""
    tiles = _tiles(groups := blocks.reshape(-1, 16), importance)
    unit, multiples = _in_units(_fit_around_zero(*tiles, 32, np.arange(27, 33)), 16, -127, 127)
    scales, offsets = multiples * unit, np.zeros_like(multiples)
    chosen = search.best_of(*tiles, scales, offsets, -32, 31), np.arange(len(groups))
    q = search.levels(groups, scales[chosen], offsets[0], -32, 31)
    return [_plane(q, 4, 64), _plane(q >> 4, 2, 32), multiples[chosen].astype(np.int8), unit[::16].astype(np.float16)]


def _scales_and_minimums(blocks: Array, importance: Array, most: int) -> tuple[list[Array], Array]:
    """Eight groups, each with 6-bit multiples of the block's two units for a scale and a minimum."""
    tiles = _tiles(groups := blocks.reshape(-1, 32), importance)
    scale, offset = _fit_with_offset(*tiles, most)
    (unit, scales), (minimum_unit, minimums) = _in_units(scale, 8, 0, 63), _in_units(-offset, 8, 0, 63)
    scales, minimums = scales[[0, 0, 1, 1]], minimums[[0, 1, 0, 1]]
    chosen = search.best_of(*tiles, scales * unit, minimums * -minimum_unit, 0, most), np.arange(len(groups))
    scale, minimum = scales[chosen], minimums[chosen]
    q = search.levels(groups, scale * unit, minimum * -minimum_unit, 0, most)
    # The last four of each are split: their top two bits lie above the first four.
    (s, late_s), (m, late_m) = (x.astype(np.uint8).reshape(-1, 2, 4).swapaxes(0, 1) for x in (scale, minimum))
    units = [x[::8].astype(np.float16) for x in (unit, minimum_unit)]
    return [*units, s | late_s >> 4 << 6, m | late_m >> 4 << 6, late_s & 15 | late_m << 4], q


def _tiles(groups: Array, importance: Array) -> tuple[Array, Array]:
    return search.in_lanes(groups), search.in_lanes(np.tile(importance, LANES).reshape(-1, groups.shape[1]))


def _peaks(groups: Array) -> Array:
    return search.extremes(search.in_lanes(groups))[2]


def _fit_around_zero(tiles: Array, weights: Array, half: int, peak_levels: Array) -> Array:
    """The peak goes to the negative side, which has one level more."""
    peak, grids = search.extremes(tiles)[2], np.array([(level, 0) for level in peak_levels], np.float32)
    return search.fit(tiles, weights, np.zeros_like(peak), -peak, grids, -half, half - 1)[0]


def _fit_with_offset(tiles: Array, weights: Array, most: int) -> Array:
    low, high, _ = search.extremes(tiles)
    low, grids = np.minimum(low, 0), [(most + first + last, first) for first, last in product(INSETS, INSETS)]
    return search.fit(tiles, weights, low, high - low, np.array(grids, np.float32), 0, most)


def _in_units(values: Array, count: int, least: int, most: int) -> tuple[Array, Array]:
    """A float16 unit for every `count` values, and each value's multiples of it: the one below, and the one above."""
    exact = abs(values).reshape(-1, count).T.copy().max(0) / most
    unit = exact.astype(np.float16)
    unit = np.where(unit < exact, np.nextafter(unit, np.float16(np.inf)), unit).astype(np.float32).repeat(count)
    below = np.floor(values / np.maximum(unit, 2**-24))
    return unit, np.stack([below, below + 1]).clip(least, most)


def _plane(q: Array, bits: int, run: int) -> Array:
    """The lowest bits of each level. One run of levels goes into the bottom of a run of bytes, the next above it."""
    words = (q & (2**bits - 1)).view(np.uint64).reshape(-1, 8 // bits, run // 8)
    packed = words[:, 0].copy()
    for part in range(1, 8 // bits):
        packed |= words[:, part] << np.uint64(part * bits)
    return packed
