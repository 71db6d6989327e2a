"""SIMD vectors of sixteen numbers for numba kernels, on any CPU. Without them, numba runs short loops 3x slower.

Operators work lane by lane, and a number stands for sixteen of itself. Nothing checks an index.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from convert.tensors.quantised.kernel_cache import enable_caching

type Array = Any
type Vector = Any
LANES = 16
intrinsic: Any = extending.intrinsic
inlined: Any = njit(forceinline=True, error_model="numpy")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function on its first call, and cache the result. It may inline only code of this package."""
    compiled = njit(nogil=True, error_model="numpy")(function)
    enable_caching(compiled)
    return compiled


class VectorType(types.Type):
    """numba's type for a vector. `lane` is the numba type of one number, and `lowered` its LLVM type."""

    def __init__(self, lane: Any, lowered: ir.Type) -> None:
        super().__init__(f"{lane}x{LANES}")
        self.lane = lane
        self.lowered = ir.VectorType(lowered, LANES)


register_model(VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.lowered))
FLOATS = VectorType(types.float32, ir.FloatType())
INTEGERS = VectorType(types.int32, ir.IntType(32))
BYTES = ir.VectorType(ir.IntType(8), LANES)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, vector: ir.Type) -> Any:
    """Emit a pointer to the vector at this index of an array."""
    start = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(start, [index]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load a vector from a contiguous array of float32 or of unsigned integers, indexed as if it were flat."""

    def load_floats(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], FLOATS.lowered), align=1)

    def load_integers(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(ir.IntType(array.dtype.bitwidth), LANES)
        narrow = builder.load(_address(context, builder, array, values[0], values[1], stored), align=1)
        return builder.zext(narrow, INTEGERS.lowered)

    if array.dtype == types.float32:
        return FLOATS(array, types.intp), load_floats
    return INTEGERS(array, types.intp), load_integers


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store a vector of floats. In an array of bytes, they are truncated to integers."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        value = values[2]
        if array.dtype == types.uint8:
            value = builder.trunc(builder.fptosi(value, INTEGERS.lowered), BYTES)
        builder.store(value, _address(context, builder, array, values[0], values[1], value.type), align=1)

    return types.none(array, types.intp, FLOATS), code


@intrinsic
def from_bits(_: Any, vector: Any) -> Any:
    """Reinterpret a vector of integers as float32."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], FLOATS.lowered)

    return FLOATS(INTEGERS), code


@intrinsic
def transpose_square(_: Any, source: Any, source_stride: Any, target: Any, target_stride: Any, starts: Any) -> Any:
    """Copy sixteen rows of sixteen floats, transposed. `starts` has the square's flat index in each of the arrays."""
    half = LANES // 2
    # A shuffle numbers the lanes of its second vector from LANES on.
    interleaving = [index for lane in range(LANES) for index in (lane, LANES + lane)]
    first_halves = INTEGERS.lowered(interleaving[:LANES])
    second_halves = INTEGERS.lowered(interleaving[LANES:])

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        source_array, source_step, target_array, target_step, both_starts = values
        source_start, target_start = cgutils.unpack_tuple(builder, both_starts)

        def row_addresses(kind: Any, array: Any, step: Any, start: Any) -> list[Any]:
            indices = [builder.add(start, builder.mul(step, step.type(row))) for row in range(LANES)]
            return [_address(context, builder, kind, array, index, FLOATS.lowered) for index in indices]

        sources = row_addresses(source, source_array, source_step, source_start)
        targets = row_addresses(target, target_array, target_step, target_start)
        rows = [builder.load(address, align=1) for address in sources]
        for _ in range(4):  # Interleaving the upper rows with the lower ones four times transposes sixteen of them.
            interleaved = []
            for upper, lower in zip(rows[:half], rows[half:], strict=True):
                interleaved.append(builder.shuffle_vector(upper, lower, first_halves))
                interleaved.append(builder.shuffle_vector(upper, lower, second_halves))
            rows = interleaved
        for row, address in zip(rows, targets, strict=True):
            builder.store(row, address, align=1)

    return types.none(source, types.intp, target, types.intp, types.UniTuple(types.intp, 2)), code


def _broadcast(context: Any, builder: Any, value: Any, given: Any, wanted: VectorType) -> Any:
    """Emit the conversion of a number or a vector to the wanted type of vector."""
    if given == wanted:
        return value
    if isinstance(given, VectorType):
        return builder.sitofp(value, wanted.lowered)
    number = context.cast(builder, value, given, wanted.lane)
    in_first_lane = builder.insert_element(wanted.lowered(None), number, ir.IntType(32)(0))
    all_from_first_lane = INTEGERS.lowered(None)
    return builder.shuffle_vector(in_first_lane, wanted.lowered(None), all_from_first_lane)


def _lane_by_lane(kind: VectorType, build: Callable[..., Any]) -> Any:
    """Return an intrinsic that takes a tuple of vectors and numbers, broadcasts them to `kind`, and applies `build`."""

    @intrinsic
    def function(_: Any, operands: Any) -> Any:
        def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, values[0]), operands, strict=True)
            vectors = [_broadcast(context, builder, value, given, kind) for value, given in pairs]
            return build(builder, *vectors)

        return kind(operands), code

    return function


def _llvm_function(name: str) -> Any:
    """Return an intrinsic that calls one of LLVM's functions on vectors of floats."""

    def build(builder: Any, *operands: Any) -> Any:
        signature = ir.FunctionType(FLOATS.lowered, [FLOATS.lowered] * len(operands))
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v16f32"), operands)

    return _lane_by_lane(FLOATS, build)


def _across_lanes(instruction: str) -> Any:
    """Return an intrinsic that reduces a vector to one number, by "add" or by "max"."""

    @intrinsic
    def function(_: Any, vector: Any) -> Any:
        def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
            value = values[0]
            for distance in (8, 4, 2, 1):
                others = builder.shuffle_vector(value, value, INTEGERS.lowered([n ^ distance for n in range(LANES)]))
                if instruction == "add":
                    value = builder.fadd(value, others)
                else:
                    is_larger = builder.fcmp_unordered(">", value, others)
                    value = builder.select(is_larger, value, others)
            return builder.extract_element(value, ir.IntType(32)(0))

        return types.float32(FLOATS), code

    return function


def _define_operator(operation: Any, kind: VectorType, instruction: str) -> None:
    """Make a Python operator emit this LLVM instruction when either operand is a vector."""
    function = _lane_by_lane(kind, getattr(ir.IRBuilder, instruction))

    @overload(operation, jit_options={"forceinline": True})
    def _(a, b):  # type: ignore[no-untyped-def]
        if isinstance(a, VectorType) or isinstance(b, VectorType):
            return lambda a, b: function((a, b))
        return None


_define_operator(operator.add, FLOATS, "fadd")
_define_operator(operator.sub, FLOATS, "fsub")
_define_operator(operator.mul, FLOATS, "fmul")
_define_operator(operator.truediv, FLOATS, "fdiv")
_define_operator(operator.rshift, INTEGERS, "lshr")
_define_operator(operator.lshift, INTEGERS, "shl")
_define_operator(operator.and_, INTEGERS, "and_")
_define_operator(operator.or_, INTEGERS, "or_")
_define_operator(operator.xor, INTEGERS, "xor")

_as_floats = _lane_by_lane(FLOATS, lambda _, a: a)
_select = _lane_by_lane(FLOATS, lambda builder, a, b, x, y: builder.select(builder.fcmp_ordered(">", a, b), x, y))
_fabs = _llvm_function("fabs")
_rint = _llvm_function("rint")
_copysign = _llvm_function("copysign")
_fmuladd = _llvm_function("fmuladd")

# What kernels call.
zeros = inlined(lambda: _as_floats((0,)))
if_greater = inlined(lambda a, b, then, otherwise: _select((a, b, then, otherwise)))
larger = inlined(lambda a, b: _select((a, b, a, b)))
smaller = inlined(lambda a, b: _select((b, a, a, b)))
clamp = inlined(lambda a, least, most: smaller(larger(a, least), most))
magnitude = inlined(lambda a: _fabs((a,)))
nearest = inlined(lambda a: _rint((a,)))
with_sign = inlined(lambda a, sign: _copysign((a, sign)))
multiply_add = inlined(lambda a, b, c: _fmuladd((a, b, c)))  # It rounds once on some CPUs, and twice on others.
total = _across_lanes("add")
greatest = _across_lanes("max")
