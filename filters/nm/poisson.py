"""Whether pixel values are raw counts: Poisson noise has a variance equal to its mean."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .frames import Floats, as_counts

# Real cameras give 0.95 to 1.25: their uniformity corrections add a little.
POISSON_RANGE = (0.7, 1.45)

_TILE = 8
_MOST_PIXELS = 1 << 20
_TILE_WEIGHT_COUNTS = 32  # a tile with more counts than this tells no more of the noise
_BATCH_COUNTS = 8 * _TILE_WEIGHT_COUNTS
_FEWEST_BATCHES = 5
_STEEP = 0.35  # the SD of a tile's quarters over their mean, beyond what noise explains


def is_poisson(counts: ArrayLike, *, maximum: int | None = None) -> bool:
    """False if the noise shows that the counts were scaled, smoothed or corrected. True if it cannot tell."""
    ratio = variance_to_mean(counts, maximum=maximum)
    return ratio is None or POISSON_RANGE[0] <= ratio <= POISSON_RANGE[1]


def variance_to_mean(counts: ArrayLike, *, maximum: int | None = None) -> float | None:
    """The noise's variance over the mean count, in one frame or a stack. None if there is too little to tell.

    It is 1 for raw counts, k for counts scaled by k, and near 0 after smoothing. The noise is read at the finest
    scale, where a camera images nothing, in tiles of 8×8 pixels. Edges and hot spots could only add to it, so steep
    tiles are left out, and the median is taken. So are tiles that are saturated at `maximum`.
    """
    frames = np.asarray(counts)
    if frames.ndim == 3 and frames.size > _MOST_PIXELS:
        frames = frames[np.linspace(0, len(frames) - 1, -(-_MOST_PIXELS // frames[0].size)).astype(int)]
    stack = as_counts(frames)
    if min(stack.shape[1:]) < _TILE + 2:
        return None
    # Second differences both ways are blind to slopes, and to edges and bars that follow the rows or columns.
    detail = _tiles(_both_ways(stack, -2) ** 2).sum(axis=1)
    expected = _tiles(_both_ways(stack, 4)).sum(axis=1)  # the same weights, squared
    pixels = _tiles(stack[:, 1:-1, 1:-1])
    totals = pixels.sum(axis=1)
    quarters = pixels.reshape(-1, 2, _TILE // 2, 2, _TILE // 2).sum(axis=(2, 4)).reshape(-1, 4)
    spread = quarters.var(axis=1, ddof=1)
    noise = detail / np.maximum(expected, 1) * totals / 4
    usable = (totals > 0) & (spread <= 6 * np.maximum(noise, totals / 4) + (_STEEP * totals / 4) ** 2)
    if maximum is not None:
        usable &= pixels.max(axis=1) < maximum
    # Faint tiles are pooled, so that each batch gives a ratio that is not mostly chance.
    batch = (np.cumsum(np.minimum(totals[usable], _TILE_WEIGHT_COUNTS)) // _BATCH_COUNTS).astype(np.int64)
    if not batch.size or batch[-1] < _FEWEST_BATCHES:
        return None
    weights = 1 / np.maximum(totals[usable], _TILE_WEIGHT_COUNTS)
    found, wanted = (np.bincount(batch, weights * values[usable])[:-1] for values in (detail, expected))
    ratio = float(np.median(found / wanted))
    if ratio >= 1:
        return ratio
    # Smoothing shows where most of the counts are, too. A camera that rebins its events evens out only the faintest.
    lit = totals > 0
    bright = np.quantile(detail[lit] / expected[lit], 0.5, weights=totals[lit], method="inverted_cdf")
    return float(np.clip(bright, ratio, 1))


def _both_ways(stack: Floats, middle: float) -> Floats:
    """Weights of (1, middle, 1) along the columns and then the rows, without the border."""
    stack = stack[:, :-2] + middle * stack[:, 1:-1] + stack[:, 2:]
    return stack[:, :, :-2] + middle * stack[:, :, 1:-1] + stack[:, :, 2:]


def _tiles(stack: Floats) -> NDArray[np.float64]:
    """(tiles, pixels of a tile)."""
    frames, down, across = len(stack), stack.shape[1] // _TILE, stack.shape[2] // _TILE
    whole = stack[:, : down * _TILE, : across * _TILE].reshape(frames, down, _TILE, across, _TILE)
    return whole.swapaxes(2, 3).reshape(-1, _TILE**2)
