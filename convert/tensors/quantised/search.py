"""The search for each group's scale and offset, and the rounding to them. A value is stored as a level, q.

Each lane holds one group, so no sum is ever reordered, and the result does not depend on the CPU.
"""

import numpy as np

from convert.tensors.quantised.vectors import (
    LANES,
    Array,
    if_greater,
    kernel,
    larger,
    load,
    magnitude,
    nearest,
    smaller,
    store,
    with_sign,
    zeros,
)


@kernel
def in_lanes(groups: Array) -> Array:
    """From (group, value) to (tile, value, lane). The groups must fill their tiles."""
    tiles = np.empty((len(groups) // LANES, groups.shape[1], LANES), np.float32)
    for group in range(len(groups)):
        values, tile, lane = groups[group], tiles[group // LANES], group % LANES
        for index in range(len(values)):
            tile[index, lane] = values[index]
    return tiles


@kernel
def extremes(tiles: Array) -> Array:
    """Each group's least value, its greatest, and the first of the largest magnitude."""
    found = np.empty((3, len(tiles) * LANES), np.float32)
    for number in range(len(tiles)):
        tile = tiles[number]
        low = high = peak = load(tile, 0)
        for at in range(LANES, tile.size, LANES):
            x = load(tile, at)
            low, high, peak = smaller(x, low), larger(x, high), if_greater(magnitude(x), magnitude(peak), x, peak)
        for row, vector in enumerate((low, high, peak)):
            store(found[row], number * LANES, vector)
    return found


@kernel
def fit(tiles: Array, weights: Array, origins: Array, spans: Array, grids: Array, least: int, most: int) -> Array:
    """Each group's scale and offset, by least squares on the levels that the best of these grids gives it.

    A grid is how many steps the span takes, and how many lie between the origin and level 0.
    Only levels that start at 0 have an offset, and it is never positive. The weights' tiles repeat.
    """
    found = np.empty((2, len(tiles) * LANES), np.float32)
    for number in range(len(tiles)):
        tile, weight = tiles[number], weights[number % len(weights)]
        origin, span = load(origins, number * LANES), load(spans, number * LANES)
        count = sum_x = best = zeros()
        for at in range(0, tile.size, LANES):
            count, sum_x = count + load(weight, at), sum_x + load(weight, at) * load(tile, at)
        best_scale, best_offset = span / max(most, -least), origin
        for grid in range(len(grids)):
            step = span / grids[grid, 0]
            start, inverse = origin + step * grids[grid, 1], 1 / step
            sum_q = sum_qq = sum_qx = offset = zeros()
            for at in range(0, tile.size, LANES):
                x = load(tile, at)
                q = nearest(smaller(larger((x - start) * inverse, least), most))
                weighted = q * load(weight, at)
                sum_q, sum_qq, sum_qx = sum_q + weighted, sum_qq + weighted * q, sum_qx + weighted * x
            if least == 0:
                offset = smaller((sum_qq * sum_x - sum_q * sum_qx) / (count * sum_qq - sum_q * sum_q), 0)
            scale = (sum_qx - offset * sum_q) / sum_qq
            explained = scale * sum_qx + offset * sum_x
            # No level may move by a step, which gives each encoding its error bound.
            drift = magnitude(offset - start) + magnitude(scale - step) * max(most, -least)
            explained = if_greater(magnitude(step), drift, explained, 0)
            best_scale = if_greater(explained, best, scale, best_scale)
            best_offset = if_greater(explained, best, offset, best_offset)
            best = larger(explained, best)
        store(found[0], number * LANES, best_scale)
        store(found[1], number * LANES, best_offset)
    return found


@kernel
def best_of(tiles: Array, weights: Array, scales: Array, offsets: Array, least: int, most: int) -> Array:
    """For each group, the row of these candidates that has the least squared error."""
    found = np.empty(len(tiles) * LANES, np.uint8)
    for number in range(len(tiles)):
        tile, weight, best, choice = tiles[number], weights[number % len(weights)], zeros() + np.inf, zeros()
        for row in range(len(scales)):
            scale, offset = load(scales[row], number * LANES), load(offsets[row], number * LANES)
            inverse, error = 1 / scale, zeros()
            for at in range(0, tile.size, LANES):
                x = load(tile, at) - offset
                miss = x - scale * nearest(smaller(larger(x * inverse, least), most))
                error = error + miss * miss * load(weight, at)
            best, choice = smaller(error, best), if_greater(best, error, row, choice)
        store(found, number * LANES, choice)
    return found


@kernel
def levels(groups: Array, scales: Array, offsets: Array, least: int, most: int) -> Array:
    """Counted from the least, and rounded exactly as llama.cpp rounds. Bytes, in Q8_0, are signed."""
    found, size = np.empty(groups.shape, np.uint8), groups.shape[1]
    for group in range(len(groups)):
        inverse = np.float32(1) / scales[group] if scales[group] else np.float32(0)
        for at in range(group * size, (group + 1) * size, LANES):
            q = (load(groups, at) - offsets[group]) * inverse
            if most == 127:
                store(found, at, smaller(larger(q + with_sign(0.49999997, q), least), most))
            else:
                store(found, at, smaller(larger(q + (0.5 - least), 0), most - least))
    return found
