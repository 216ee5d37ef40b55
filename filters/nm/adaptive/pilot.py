"""A first, rough estimate of the noise-free image, for the predictor to be fitted to.

The image is split into bands by scale and direction. Each band is kept only as far as its local energy exceeds what
the noise would give it.
"""

from functools import cache

import numpy as np

from ..frames import Singles
from .blocks import add_blend, block_products, widen
from .smoothing import Neighbourhood, means_over, square

# Each scale's stride; the rounds by which its energy is widened before it is judged; and the multiple of the noise's
# energy below which it is dropped. Noise must never pass at the finest scale, where it would show as a speck: 3 is
# about 7 SDs up. A coarser band that passes gains its share gradually, over a wide area.
_SCALES = ((1, 1, 3.0), (2, 1, 2.0), (4, 2, 2.0), (8, 5, 2.0))


def pilot_estimate(image: Singles, variance: Singles, live: Singles) -> Singles:
    """Shrink every band but the coarsest, and add the bands up again."""
    bands, noise_gains = _bands(image, live), _noise_gains()
    squares = np.arange(len(noise_gains)).repeat(2).reshape(-1, 2)
    sums = block_products(bands, squares, variance, live)
    shares = np.empty_like(sums[:-1])
    for scale, (_, rounds, threshold) in enumerate(_SCALES):
        members = slice(3 * scale, 3 * scale + 3)
        local = widen(np.concatenate([sums[members], sums[-1:]]), rounds)
        shares[members] = 1 - threshold * noise_gains[members, None, None] * local[-1] / (local[:-1] + 1e-12)
    pilot: Singles = bands[-1].copy()
    add_blend(bands[:-1], np.maximum(shares, 0), pilot)
    return pilot


def _bands(image: Singles, live: Singles) -> Singles:
    """Images that add up to the image: three directions at each scale, then what is left."""
    bands = means_over(image, live, _paths())
    for finest in range(0, len(bands) - 1, 3):
        neither, rows_only, columns_only, both = bands[finest : finest + 4]
        neither -= rows_only
        rows_only -= both
        columns_only -= both
        neither -= columns_only
    return bands


@cache
def _paths() -> tuple[Neighbourhood, ...]:
    paths = [square()]
    for stride, _, _ in _SCALES:
        start, (along_rows, along_columns) = paths[-1], square(stride)
        paths += [(*start, along_rows), (*start, along_columns), (*start, along_rows, along_columns)]
    return tuple(paths)


@cache
def _noise_gains() -> Singles:
    """The share of white noise's variance in each band but the coarsest."""
    point = np.zeros((48, 48), np.float32)
    point[24, 24] = 1
    gains: Singles = np.sum(_bands(point, np.ones_like(point))[:-1] ** 2, axis=(1, 2))
    return gains
