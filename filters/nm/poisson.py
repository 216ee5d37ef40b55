"""Whether pixel values are raw counts: Poisson noise has a variance equal to its mean."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from .frames import Floats, as_counts

# Real cameras give 0.95 to 1.2: their uniformity corrections add a little.
POISSON_RANGE = (0.7, 1.45)

_TILE = 8
_MOST_PIXELS = 1 << 20
_TILE_WEIGHT_COUNTS = 32  # a tile with more counts than this tells no more of the noise
_BATCH_COUNTS = 4 * _TILE_WEIGHT_COUNTS
_FEWEST_BATCHES, _AMPLE_BATCHES = 2, 12
_FEWEST_VALUES = 5
_FLATTEST_SHARE = 0.25


class _Reading(NamedTuple):
    ratio: float
    batches: int  # how much it rests on


def is_poisson(counts: ArrayLike, *, maximum: int | None = None) -> bool:
    """False if the noise shows that the counts were scaled, smoothed or corrected. True if it cannot tell.

    A small or sparse image must lie further outside `POISSON_RANGE`, as chance moves its ratio more.
    """
    reading = _read_noise(counts, maximum)
    if reading is None:
        return True
    lowest, highest = np.power(POISSON_RANGE, np.sqrt(max(_AMPLE_BATCHES / reading.batches, 1)))
    return bool(lowest <= reading.ratio <= highest)


def variance_to_mean(counts: ArrayLike, *, maximum: int | None = None) -> float | None:
    """The noise's variance over the mean count, in one frame or a stack. None if there is too little to tell.

    It is 1 for raw counts, k for counts scaled by k, and near 0 after smoothing. The noise is read at the finest
    scale, where a camera images almost nothing, in tiles of 8×8 pixels. Tiles saturated at `maximum` are left out.
    """
    reading = _read_noise(counts, maximum)
    return reading.ratio if reading else None


def _read_noise(counts: ArrayLike, maximum: int | None) -> _Reading | None:
    frames = np.asarray(counts)
    if frames.ndim == 3 and frames.size > _MOST_PIXELS:
        frames = frames[np.linspace(0, len(frames) - 1, -(-_MOST_PIXELS // frames[0].size)).astype(int)]
    stack = as_counts(frames)
    values = np.unique(stack[stack > 0])
    if min(stack.shape[1:]) < _TILE + 2 or not values.size:
        return None
    # Second differences both ways are blind to slopes, and to edges and bars that follow the rows or columns.
    detail = _tiles(_both_ways(stack, -2) ** 2).sum(axis=(1, 2))
    expected = _tiles(_both_ways(stack, 4)).sum(axis=(1, 2))  # the same weights, squared
    tiles = _tiles(stack[:, 1:-1, 1:-1])
    tallest = _tiles(ndimage.maximum_filter(stack, (1, 3, 3))[:, 1:-1, 1:-1]).max(axis=(1, 2))  # with its border
    lit = tiles.any(axis=(1, 2)) & (tallest < (maximum or np.inf))
    tiles, tallest, ratios = tiles[lit], tallest[lit], detail[lit] / expected[lit]
    totals = tiles.sum(axis=(1, 2))

    # Structure only adds to a ratio, so every tile can show smoothing.
    overall = _typical(ratios, totals)
    if overall and overall.ratio < 1:
        # It must show where most of the counts are, too: a camera's rebinning can even out the faintest pixels.
        bright = np.quantile(ratios, 0.5, weights=totals, method="inverted_cdf")
        return overall._replace(ratio=float(np.clip(bright, overall.ratio, 1)))
    step = int(np.gcd.reduce(values.astype(np.int64)))
    if step > 1 and len(values) >= _FEWEST_VALUES and not np.any(values % 1):
        return _Reading(float(step), _AMPLE_BATCHES)
    hot = tallest > 4 * totals / _TILE**2 + 8 * values[0]  # the lowest value is one count, or what a scale made of it
    return _in_flat_tiles(tiles[~hot], ratios[~hot])


def _in_flat_tiles(tiles: Floats, ratios: Floats) -> _Reading | None:
    """Noise is as strong at coarser scales as at the finest. Structure is much stronger there, and has contrast."""
    totals, pairs = tiles.sum(axis=(1, 2)), _binned(tiles, 2)
    slope = _binned(tiles, _TILE // 2).var(axis=(1, 2), ddof=1) / (totals / 4)  # both are 1 for Poisson noise
    curvature = sum(np.sum(np.diff(pairs, 2, axis=axis) ** 2, axis=(1, 2)) for axis in (1, 2)) / (6 * totals)
    noise = np.maximum(ratios, 1)
    flat = (slope <= 6 * noise + totals / 32) & (curvature <= 3 * noise + totals / 20_000)
    typical = _typical(ratios[flat], totals[flat])
    if typical is None or typical.ratio <= 1:
        return typical._replace(ratio=1.0) if typical else None
    flat &= curvature / totals <= np.quantile((curvature / totals)[flat], _FLATTEST_SHARE)
    flattest = _typical(ratios[flat], totals[flat])
    if flattest is None or flattest.batches < _AMPLE_BATCHES:
        return typical
    return typical._replace(ratio=float(np.clip(flattest.ratio, 1, typical.ratio)))


def _typical(ratios: Floats, totals: Floats) -> _Reading | None:
    """The median over batches of tiles of like brightness. A single tile's ratio is mostly chance."""
    order = np.argsort(totals, kind="stable")
    weights = np.minimum(totals[order], _TILE_WEIGHT_COUNTS)
    batch = ((np.cumsum(weights) - weights) // _BATCH_COUNTS).astype(np.int64)
    if not batch.size or batch[-1] < _FEWEST_BATCHES:
        return None
    means = np.bincount(batch, weights * ratios[order])[:-1] / np.bincount(batch, weights)[:-1]
    return _Reading(float(np.median(means)), len(means))


def _binned(tiles: Floats, side: int) -> Floats:
    binned: Floats = tiles.reshape(-1, _TILE // side, side, _TILE // side, side).sum(axis=(2, 4))
    return binned


def _both_ways(stack: Floats, middle: float) -> Floats:
    """Weights of (1, middle, 1) along the columns and then the rows, without the border."""
    stack = stack[:, :-2] + middle * stack[:, 1:-1] + stack[:, 2:]
    return stack[:, :, :-2] + middle * stack[:, :, 1:-1] + stack[:, :, 2:]


def _tiles(stack: Floats) -> Floats:
    """(tiles, rows, columns)."""
    frames, down, across = len(stack), stack.shape[1] // _TILE, stack.shape[2] // _TILE
    whole = stack[:, : down * _TILE, : across * _TILE].reshape(frames, down, _TILE, across, _TILE)
    return whole.swapaxes(2, 3).reshape(-1, _TILE, _TILE)
