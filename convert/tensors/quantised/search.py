"""The search for each group's scale and offset, and the rounding to them. A value is stored as a level, q.

Each lane holds one group, so no sum is ever reordered, and the result does not depend on the CPU.
"""

import numpy as np

from convert.tensors.quantised.vectors import (
    LANES,
    Array,
    clamp,
    if_greater,
    kernel,
    larger,
    load,
    magnitude,
    nearest,
    smaller,
    store,
    transpose_square,
    with_sign,
    zeros,
)


@kernel
def in_lanes(groups: Array) -> Array:
    """Rearrange (group, value) as (tile, value, lane). The number of groups must be a multiple of LANES."""
    size = groups.shape[1]
    tiles = np.empty((len(groups) // LANES, size, LANES), np.float32)
    in_squares = size - size % LANES
    for tile in range(len(tiles)):
        start = tile * size * LANES
        for column in range(0, in_squares, LANES):
            transpose_square(groups, size, tiles, LANES, (start + column, start + column * LANES))
        for column in range(in_squares, size):
            for lane in range(LANES):
                tiles[tile, column, lane] = groups[tile * LANES + lane, column]
    return tiles


@kernel
def transposed(matrix: Array) -> Array:
    """Return a dense transpose. The matrix is at least LANES by LANES, and the values of each row lie side by side."""
    height, width = matrix.shape
    stride = matrix.strides[0] // matrix.itemsize
    result = np.empty((width, height), np.float32)
    for top in range(0, height, LANES):
        row = min(top, height - LANES)  # The last square overlaps the one before it.
        for left in range(0, width, LANES):
            column = min(left, width - LANES)
            transpose_square(matrix, stride, result, height, (row * stride + column, column * height + row))
    return result


@kernel
def extremes(tiles: Array) -> Array:
    """Return each group's minimum, its maximum, and its first value of the largest magnitude."""
    found = np.empty((3, len(tiles) * LANES), np.float32)
    for number in range(len(tiles)):
        tile = tiles[number]
        low = high = peak = load(tile, 0)
        for at in range(LANES, tile.size, LANES):
            x = load(tile, at)
            low = smaller(x, low)
            high = larger(x, high)
            peak = if_greater(magnitude(x), magnitude(peak), x, peak)
        for row, vector in enumerate((low, high, peak)):
            store(found[row], number * LANES, vector)
    return found


@kernel
def fit(tiles: Array, weights: Array, origins: Array, spans: Array, grids: Array, least: int, most: int) -> Array:
    """Return each group's scale and offset, by least squares on the levels that the best of these grids gives it.

    A grid is how many steps the span takes, and how many lie between the origin and level 0.
    Only levels that start at 0 have an offset, and it is never positive. The weights' tiles repeat.
    """
    found = np.empty((2, len(tiles) * LANES), np.float32)
    for number in range(len(tiles)):
        tile = tiles[number]
        weight = weights[number % len(weights)]
        origin = load(origins, number * LANES)
        span = load(spans, number * LANES)
        sum_weights = zeros()
        sum_x = zeros()
        for at in range(0, tile.size, LANES):
            sum_weights = sum_weights + load(weight, at)
            sum_x = sum_x + load(weight, at) * load(tile, at)
        best = zeros()
        best_scale = span / max(most, -least)
        best_offset = origin
        for grid in range(len(grids)):
            step = span / grids[grid, 0]
            start = origin + step * grids[grid, 1]
            inverse = 1 / step
            sum_q = zeros()
            sum_qq = zeros()
            sum_qx = zeros()
            for at in range(0, tile.size, LANES):
                x = load(tile, at)
                q = nearest(clamp((x - start) * inverse, least, most))
                weighted = q * load(weight, at)
                sum_q = sum_q + weighted
                sum_qq = sum_qq + weighted * q
                sum_qx = sum_qx + weighted * x
            offset = zeros()
            if least == 0:
                determinant = sum_weights * sum_qq - sum_q * sum_q
                offset = smaller((sum_qq * sum_x - sum_q * sum_qx) / determinant, 0)
            scale = (sum_qx - offset * sum_q) / sum_qq
            explained = scale * sum_qx + offset * sum_x  # The larger this is, the smaller the squared error.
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
    """Return, for each group, the row of `scales` and `offsets` that gives the least squared error."""
    found = np.empty(len(tiles) * LANES, np.uint8)
    for number in range(len(tiles)):
        tile = tiles[number]
        weight = weights[number % len(weights)]
        best = zeros() + np.inf
        choice = zeros()
        for row in range(len(scales)):
            scale = load(scales[row], number * LANES)
            offset = load(offsets[row], number * LANES)
            inverse = 1 / scale
            error = zeros()
            for at in range(0, tile.size, LANES):
                x = load(tile, at) - offset
                miss = x - scale * nearest(clamp(x * inverse, least, most))
                error = error + miss * miss * load(weight, at)
            choice = if_greater(best, error, row, choice)
            best = smaller(error, best)
        store(found, number * LANES, choice)
    return found


@kernel
def levels(groups: Array, scales: Array, offsets: Array, least: int, most: int) -> Array:
    """Return each value's level, rounded exactly as in llama.cpp. Q8_0's are signed; others count from `least`."""
    found = np.empty(groups.shape, np.uint8)
    size = groups.shape[1]
    for group in range(len(groups)):
        inverse = np.float32(1) / scales[group] if scales[group] else np.float32(0)
        for at in range(group * size, (group + 1) * size, LANES):
            q = (load(groups, at) - offsets[group]) * inverse
            if most == 127:
                store(found, at, clamp(q + with_sign(0.49999997, q), least, most))  # Halves round away from zero.
            else:
                store(found, at, clamp(q + (0.5 - least), 0, most - least))
    return found
