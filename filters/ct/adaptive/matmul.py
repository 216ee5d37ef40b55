"""A small single-threaded matrix product, which is most of the adaptive method's time.

One tile of the result stays in vector registers, which LLVM maps to whatever the processor has.

np.matmul was measured in its place (benchmarks/ct_speed.py). With OpenBLAS's AVX-512 kernels the filter is 10 to 15%
slower, which would do. But with its AVX2 kernels, which it picks on processors without AVX-512, the filtered values
change with the number of BLAS threads, and a library function can set that only for the whole process. Forced to those
kernels on the same processor, the filter is also about 75% slower.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ...cache import kernel
from ..arrays import Floats

ROW_MULTIPLE, COLUMN_MULTIPLE = 4, 64


def aligned(rows: int, columns: int) -> Floats:
    """An array of zeros that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(rows * columns + 16, np.float32)
    first = -spare.ctypes.data % 64 // spare.itemsize
    return spare[first : first + rows * columns].reshape(rows, columns)


@kernel()
def multiply(left: Floats, right: Floats, out: Floats) -> None:
    """`out[:] = left @ right`, for C-ordered float32 arrays. `out` has multiples of 4 rows and 64 columns."""
    rows, columns = out.shape
    if (
        rows % ROW_MULTIPLE
        or columns % COLUMN_MULTIPLE
        or left.shape != (rows, len(right))
        or right.shape[1] != columns
    ):
        raise ValueError("the matrices do not fit the product's tiles")
    for column in range(0, columns, COLUMN_MULTIPLE):
        for row in range(0, rows, ROW_MULTIPLE):
            _tile(left, right, out, row, column)  # type: ignore[call-arg]


@intrinsic
def _tile(typing_context: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> Any:
    """Emit the code for one tile of the product."""
    if any((matrix.dtype, matrix.ndim, matrix.layout) != (types.float32, 2, "C") for matrix in (left, right, out)):
        return None
    return types.void(left, right, out, types.intp, types.intp), _emit_tile


def _emit_tile(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    left, right, out = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3))
    row, column = arguments[3:]
    depth, width = cgutils.unpack_tuple(builder, right.shape)
    # The sums must fit in registers: AVX-512 has four times the room of AVX2 or NEON.
    lanes = COLUMN_MULTIPLE if "+avx512f" in context.codegen().magic_tuple()[2] else COLUMN_MULTIPLE // 4
    vector = ir.VectorType(ir.FloatType(), lanes)
    zeros, first_lane = ir.Constant(vector, None), ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{lanes}f32"
    )

    def element(matrix: Any, stride: Any, down: Any, across: Any) -> Any:
        return builder.gep(matrix.data, [builder.add(builder.mul(down, stride), across)])

    rows = [builder.add(row, row.type(offset)) for offset in range(ROW_MULTIPLE)]
    sums = [cgutils.alloca_once(builder, vector) for _ in rows]
    for offset in range(0, COLUMN_MULTIPLE, lanes):
        start = builder.add(column, column.type(offset))
        for total in sums:
            builder.store(zeros, total)
        with cgutils.for_range(builder, depth) as loop:
            source = builder.bitcast(element(right, width, loop.index, start), vector.as_pointer())
            values = builder.load(source, align=4)
            for down, total in zip(rows, sums, strict=True):
                factor = builder.load(element(left, depth, down, loop.index))
                spread = builder.shuffle_vector(builder.insert_element(zeros, factor, row.type(0)), zeros, first_lane)
                builder.store(builder.call(multiply_add, [spread, values, builder.load(total)]), total)
        for down, total in zip(rows, sums, strict=True):
            target = builder.bitcast(element(out, width, down, start), vector.as_pointer())
            builder.store(builder.load(total), target, align=4)
