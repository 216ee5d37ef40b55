"""The one shape that this package works on: a stack of frames."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

_MOST_COUNTS = 2**32  # more than any DICOM pixel holds


def as_stack(values: ArrayLike, name: str) -> Floats:
    """One frame or a stack of them, checked, as floats of shape (frames, rows, columns)."""
    array = np.asarray(values)
    if array.dtype.kind not in "buif":
        raise ValueError(f"{name} must be real numbers, not {array.dtype}")
    if array.ndim not in (2, 3):
        raise ValueError(f"{name} must be one frame (2-D) or a stack of frames (3-D), not of shape {array.shape}")
    if array.size == 0:
        raise ValueError(f"{name} must hold at least one pixel, but the shape is {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but there is a NaN or an infinity")
    return np.ascontiguousarray(array, dtype=np.float64).reshape(-1, *array.shape[-2:])


def as_counts(values: ArrayLike) -> Floats:
    """As `as_stack`, for values that a camera could have counted."""
    stack = as_stack(values, "counts")
    if stack.min() < 0:
        raise ValueError(f"counts cannot be negative, but the lowest is {stack.min():g}; pass raw, unsubtracted counts")
    if stack.max() > _MOST_COUNTS:
        raise ValueError(f"{stack.max():g} is too much for one pixel's counts; pass raw, unscaled counts")
    return stack
