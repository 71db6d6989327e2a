"""Kernels that decode quantised or 16-bit rows, or multiply a few vectors by them without decoding them first."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from convert.tensors.quantised.vectors import (
    LANES,
    Array,
    Vector,
    from_bits,
    greatest,
    inlined,
    kernel,
    larger,
    load,
    magnitude,
    multiply_add,
    smaller,
    store,
    total,
    with_sign,
    zeros,
)

FLOAT16S = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
OFFSETS = 8  # Where the offsets of a Q4_K or Q5_K block start, after its unpacked scales.
COUNTING = np.arange(LANES, dtype=np.uint8)
Q8_0, Q4_0, Q5_0, Q5_1, Q3_K, Q4_K, Q5_K, Q6_K, FLOAT16, BFLOAT16 = range(10)
NAMES = ("q8_0", "q4_0", "q5_0", "q5_1", "q3_k", "q4_k", "q5_k", "q6_k", "float16", "bfloat16")


@inlined
def _byte(data: Array, at: int) -> Any:
    return np.int32(data.flat[np.uint64(at)])  # An unsigned index is not checked for its sign.


@inlined
def _uint16(data: Array, at: int) -> Any:
    return _byte(data, at) | _byte(data, at + 1) << 8


@inlined
def _float16(data: Array, at: int) -> Any:
    return FLOAT16S[np.uint64(_uint16(data, at))]


@inlined
def _bits(data: Array, at: int, first: int, bits: int, run: int) -> Vector:
    """Return the bits that `packing._plane` stored at `at`, for the sixteen levels from `first`."""
    per_byte = 8 // bits
    offset = first // (run * per_byte) * run + first % run
    shift = (first // run % per_byte) * bits
    return (load(data, at + offset) >> shift) & (2**bits - 1)


@inlined
def _widened(bits: Vector) -> Vector:
    """Convert float16 bits to float32, without the instruction that some CPUs lack, and without slow subnormals."""
    normal = from_bits(((bits & 0x7FFF) << 13) | (224 << 23)) * 2.0**-112
    return with_sign(smaller(normal, normal * 2 - 2.0**-14), from_bits(bits << 16))


@inlined
def _five_bits(data: Array, at: int, first: int) -> Vector:
    """Return sixteen levels of Q5_0 or Q5_1. Four bytes of high bits start at `at`, and the low bits follow."""
    high_bits = _uint16(data, at + first // 8)
    high = ((high_bits << 4) >> load(COUNTING, 0)) & 16
    return _bits(data, at + 4, first, 4, 16) | high


@inlined
def _unpack_scales(kind: int, data: Array, at: int, scales: Array) -> None:
    """Fill in the scale of each group of a Q6_K block, or the eight scales and eight offsets of a Q4_K or Q5_K one."""
    if kind == Q6_K:
        store(scales, 0, ((load(data, at + 192) ^ 128) - 128) * _float16(data, at + 208))
    if kind in (Q4_K, Q5_K):
        # These undo `packing._pack_6_bit`. Only a vector's first four lanes count: the next store overwrites the rest.
        first_scales = load(data, at + 4)
        first_minimums = load(data, at + 8)
        last_scales = (load(data, at + 12) & 15) | ((first_scales >> 6) << 4)
        last_minimums = (load(data, at + 12) >> 4) | ((first_minimums >> 6) << 4)
        scale_unit = _float16(data, at)
        offset_unit = -_float16(data, at + 2)
        store(scales, 0, (first_scales & 63) * scale_unit)
        store(scales, 4, last_scales * scale_unit)
        store(scales, OFFSETS, (first_minimums & 63) * offset_unit)
        store(scales, OFFSETS + 4, last_minimums * offset_unit)


@inlined
def _q3_k_multiple(data: Array, at: int, group: int) -> Any:
    """Return a group's signed 6-bit scale. Eight bytes from `at` hold the low four bits, and four more the top two."""
    low = (_byte(data, at + group % 8) >> (group // 8 * 4)) & 15
    top = (_byte(data, at + 8 + group % 4) >> (group // 4 * 2)) & 3
    return (low | (top << 4)) - 32


@inlined
def _sixteen(kind: int, data: Array, at: int, first: int, scales: Array) -> Vector:
    """Decode the sixteen values from `first`, in the block that starts at `at`."""
    if kind == FLOAT16:
        return _widened(load(data, at + first))
    if kind == BFLOAT16:
        return from_bits(load(data, at + first) << 16)
    if kind == Q8_0:
        return ((load(data, at + 2 + first) ^ 128) - 128) * _float16(data, at)
    if kind == Q4_0:
        return (_bits(data, at + 2, first, 4, 16) - 8) * _float16(data, at)
    if kind == Q5_0:
        return (_five_bits(data, at + 2, first) - 16) * _float16(data, at)
    if kind == Q5_1:
        return _five_bits(data, at + 4, first) * _float16(data, at) + _float16(data, at + 2)
    if kind == Q3_K:
        q = _bits(data, at + 32, first, 2, 32) | (_bits(data, at, first, 1, 32) << 2)
        return (q - 4) * (_float16(data, at + 108) * np.float32(_q3_k_multiple(data, at + 96, first // 16)))
    if kind == Q6_K:
        q = _bits(data, at, first, 4, 64) | (_bits(data, at + 128, first, 2, 32) << 4)
        return (q - 32) * scales[np.uint64(first // 16)]
    if kind == Q4_K:
        q = _bits(data, at + 16, first, 4, 32)
    else:  # Q5_K
        q = _bits(data, at + 48, first, 4, 32) | (_bits(data, at + 16, first, 1, 32) << 4)
    return multiply_add(q, scales[np.uint64(first // 32)], scales[np.uint64(OFFSETS + first // 32)])


class Kernels(NamedTuple):
    decode: Any
    times: Any


@cache
def kernels(name: str, block: int, block_bytes: int) -> Kernels:
    """Return the kernels of one encoding. They are compiled for it alone, so the other branches fall away."""
    kind = NAMES.index(name)

    def decode(data: Array, values: Array) -> None:
        scales = np.empty(2 * LANES, np.float32)
        for number in range(values.size // block):
            at = number * block_bytes
            _unpack_scales(kind, data, at, scales)
            for first in range(0, block, LANES):
                store(values, number * block + first, _sixteen(kind, data, at, first, scales))

    def times(data: Array, x: Array, y: Array) -> None:
        scales = np.empty(2 * LANES, np.float32)
        blocks = x.shape[1] // block
        for row in range(len(data)):
            for token in range(len(x)):
                even = odd = zeros()  # Two sums, so that neither waits for the other.
                for number in range(blocks):
                    at = (row * blocks + number) * block_bytes
                    column = (token * blocks + number) * block
                    _unpack_scales(kind, data, at, scales)
                    for first in range(0, block, 2 * LANES):
                        second = first + LANES
                        even = multiply_add(_sixteen(kind, data, at, first, scales), load(x, column + first), even)
                        odd = multiply_add(_sixteen(kind, data, at, second, scales), load(x, column + second), odd)
                y[token, row] = total(even + odd)

    for function in (decode, times):
        function.__qualname__ = f"{name}_{function.__name__}"  # numba's cache tells functions apart by name.
    return Kernels(kernel(decode), kernel(times))


@kernel
def is_within(blocks: Array, decoded: Array, bound: float, floor: float) -> bool:
    """Return whether each error is within `bound` times the largest magnitude in its block, plus `floor`."""
    for number in range(len(blocks)):
        largest = worst = zeros()
        for at in range(number * blocks.shape[1], (number + 1) * blocks.shape[1], LANES):
            value = load(blocks, at)
            largest = larger(largest, magnitude(value))
            worst = larger(worst, magnitude(value - load(decoded, at)))
        if not greatest(worst) <= bound * greatest(largest) + floor:
            return False
    return True
