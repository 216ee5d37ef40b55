"""Two things that the compiled kernels need and numba has no words for, written in LLVM's portable instructions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..vectors import HAS_AVX512

LEAF_SIZE = 64
U = np.uint64  # for an index: numba tests a signed one for being negative, which can stop a loop from vectorising
_INT32 = ir.IntType(32)


@intrinsic
def _closest_in_leaf(typing_context: Any, leaf: Any, pixels: Any, width: Any, side: Any, corners: Any) -> Any:
    """Compare a few queries with every patch of a leaf, which is most of the method's time. Nothing is bounds-checked.

    A query's pixel (y, x) is `pixels[corner + y * width + x]`, and `leaf` holds LEAF_SIZE values for each such pixel.
    Each query gets one integer: the bits of its least squared distance as a float32, with the lowest few replaced by
    the slot that has it. Such integers sort as the distances do.

    numba would keep the running distances in memory. As LLVM vectors they stay in registers.
    """
    if any((array.dtype, array.layout) != (types.float32, "C") for array in (leaf, pixels)):
        return None
    return types.UniTuple(types.uint32, len(corners))(leaf, pixels, types.intp, side, corners), _emit_closest


def _emit_closest(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    leaf, pixels = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in range(2))
    width, size, index = arguments[2], len(signature.args[3]), arguments[2].type
    queries = [builder.gep(pixels, [builder.zext(at, index)]) for at in cgutils.unpack_tuple(builder, arguments[4])]
    # The distances must fit in registers: AVX-512 has four times the room of AVX2 or NEON.
    lanes = LEAF_SIZE if HAS_AVX512 else LEAF_SIZE // 4
    floats, integers = ir.VectorType(ir.FloatType(), lanes), ir.VectorType(_INT32, lanes)

    def add_row(y: Any, first_slot: int, sums: list[Any]) -> None:
        row = builder.gep(leaf, [builder.mul(y, index(size * LEAF_SIZE))])
        for x in range(size):
            address = builder.bitcast(builder.gep(row, [index(x * LEAF_SIZE + first_slot)]), floats.as_pointer())
            stored, offset = builder.load(address, align=4), builder.add(builder.mul(y, width), index(x))
            for query, total in zip(queries, sums, strict=True):
                pixel = builder.insert_element(floats(None), builder.load(builder.gep(query, [offset])), _INT32(0))
                error = builder.fsub(builder.shuffle_vector(pixel, pixel, integers(None)), stored)
                builder.store(_call(builder, f"fmuladd.v{lanes}f32", floats, error, error, builder.load(total)), total)

    least = [integers([-1] * lanes)] * len(queries)
    for first_slot in range(0, LEAF_SIZE, lanes):
        sums = [cgutils.alloca_once_value(builder, floats(None)) for _ in queries]
        with cgutils.for_range(builder, index(size)) as loop:
            add_row(loop.index, first_slot, sums)
        for which, total in enumerate(sums):
            bits = builder.and_(builder.bitcast(builder.load(total), integers), integers([-LEAF_SIZE] * lanes))
            tagged = builder.or_(bits, integers(list(range(first_slot, first_slot + lanes))))
            least[which] = _call(builder, f"umin.v{lanes}i32", integers, least[which], tagged)
    found = [_call(builder, f"vector.reduce.umin.v{lanes}i32", _INT32, each) for each in least]
    return context.make_tuple(builder, signature.return_type, found)


@intrinsic
def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start to fetch element `index` of a C-ordered array, counted flat, into the cache. Any index is harmless."""
    return types.void(array, types.intp), _emit_prefetch


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
    for_reading, into_every_level, as_data = _INT32(0), _INT32(3), _INT32(1)
    _call(builder, "prefetch.p0", ir.VoidType(), address, for_reading, into_every_level, as_data)


def _call(builder: Any, name: str, returns: Any, *values: Any) -> Any:
    kind = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


# Kernels call these without the typing context, which a type checker cannot know.
closest_in_leaf: Any = _closest_in_leaf
prefetch: Any = _prefetch
