"""How well a filter did on real counts, where there is no noise-free image to compare with."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..frames import Floats, as_counts, as_stack

_SURROUNDINGS_SD_PIXELS = 6
_LIT_COUNTS_PER_PIXEL = 0.02
_FAINT_PERCENTILE = 40


def splitting_error(counts: ArrayLike, denoise: Callable[[NDArray[np.int64]], ArrayLike], *, seed: int = 0) -> float:
    """The squared error that `denoise` leaves, as a share of the noise: 1 for no filter and 0 for a perfect one.

    Dealing each count to one of two images at random makes two independent acquisitions of half the length. One is
    filtered and compared with the other, whose own variance is its count and is taken off. The figure therefore
    describes the filter at half the counts. It is unbiased but noisy: about ±0.02 for a small organ in one frame.
    """
    whole = np.rint(as_counts(counts)).astype(np.int64).reshape(np.shape(counts))
    shown = np.random.default_rng(seed).binomial(whole, 0.5)
    withheld = whole - shown
    if not withheld.any():
        raise ValueError("there are too few counts to split")
    return float(np.sum((np.asarray(denoise(shown)) - withheld) ** 2) / withheld.sum() - 1)


def frame_change_pct(before: ArrayLike, after: ArrayLike) -> float:
    """The largest change in any frame's total, in per cent, with its sign. An empty frame counts as holding one."""
    old, new = (stack.sum(axis=(1, 2)) for stack in _pair(before, after))
    changes = (new - old) / np.maximum(old, 1)
    return float(100 * changes[np.abs(changes).argmax()])


def faint_change_pct(before: ArrayLike, after: ArrayLike) -> float:
    """The change in the total of the faint regions, in per cent, with its sign.

    A pixel is faint if its surroundings are darker than those of 60% of the pixels that the camera lit.
    """
    old, new = _pair(before, after)
    surroundings = ndimage.gaussian_filter(old, _SURROUNDINGS_SD_PIXELS, axes=(1, 2))
    lit = surroundings[surroundings > _LIT_COUNTS_PER_PIXEL]
    limit = np.percentile(lit, _FAINT_PERCENTILE) if lit.size else np.inf
    faint = (surroundings > 0) & (surroundings < limit)
    return float(100 * np.sum(new - old, where=faint) / max(np.sum(old, where=faint), 1))


def _pair(before: ArrayLike, after: ArrayLike) -> tuple[Floats, Floats]:
    old, new = as_counts(before), as_stack(after, "filtered counts")
    if old.shape != new.shape:
        raise ValueError(f"the images differ in shape: {old.shape} before and {new.shape} after")
    return old, new
