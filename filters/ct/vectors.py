"""A numba type for LANES float32 values that are worked on as one, in LLVM's portable instructions.

A kernel can `load` and `store` one, and combine it with another, or with a number, by + − × ÷ and `lesser`. numba
vectorises only a short loop over a few arrays by itself, and then keeps in memory what would fit in registers.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = cast(Any, numba.config).CPU_FEATURES
HAS_AVX512 = "+avx512f" in (binding.get_host_cpu_features().flatten() if _FEATURES is None else _FEATURES)
MOST_LANES = 16  # arrays are sized by this, so that their shapes are the same on every processor
LANES = MOST_LANES if HAS_AVX512 else MOST_LANES // 2

Vector = Any  # as a kernel's annotations name it


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(f"float32x{LANES}")


_VECTOR, _FLOATS = _VectorType(), ir.VectorType(ir.FloatType(), LANES)
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    if (signature.args[0].dtype, signature.args[0].layout) != (types.float32, "C"):
        raise TypeError("vectors lie in C-ordered float32 arrays")
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _FLOATS.as_pointer())


@intrinsic
def _load(typing_context: Any, array: Any, index: Any) -> Any:
    """The values of an array from `index` on, counted flat. Nothing is bounds-checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), emit


@intrinsic
def _store(typing_context: Any, array: Any, index: Any, values: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), emit


@intrinsic
def _zeros(typing_context: Any) -> Any:
    return _VECTOR(), lambda *_: _FLOATS(None)


def _as_vector(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _VECTOR:
        return value
    first = builder.insert_element(_FLOATS(None), context.cast(builder, value, kind, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _binary(instructions: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic that applies these to a builder and two vectors. A number counts as a vector of its copies."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (_as_vector(context, builder, *each) for each in zip(signature.args, arguments, strict=True))
        return instructions(builder, *operands)

    return intrinsic(lambda typing_context, left, right: (_VECTOR(left, right), emit))


def _overload(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    apply = _binary(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))
    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None)


for _each in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul"), (operator.truediv, "fdiv")):
    _overload(*_each)

# Kernels call these without the typing context, which a type checker cannot know.
load: Any = _load
store: Any = _store
zeros: Any = _zeros
lesser = _binary(lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right))
