"""The compiled loops of the adaptive method.

Every array holds one patch to a column, and the image is dealt into STRIDE² planes (see `PatchGrid`), so the same
pixel of consecutive patches is consecutive in memory. Each inner loop then runs along plain rows and is vectorised.
"""

import numpy as np
from numba import njit

from quietscan.filters.ct.arrays import Floats, Indices
from quietscan.filters.ct.database import ADAPTIVE_PATCH as PATCH

STRIDE = 4
REACH = 2  # a pixel judges each match over the 5×5 patch centred on it, as in the paper
H_SQUARED = 2.0  # Eq. 3's h², in noise SDs

compiled = njit(cache=True, fastmath=True, error_model="numpy")


@compiled
def gather(planes: Floats, starts: Indices, sigma: Floats, patches: Floats, mean: Floats) -> None:
    """Cut out patches, less their mean and in units of the noise SD."""
    count = len(sigma)
    for n in range(count):
        mean[n] = 0
    for pixel in range(PATCH * PATCH):
        source = planes[starts[pixel] : starts[pixel] + count]
        for n in range(count):
            mean[n] += source[n]
    for n in range(count):
        mean[n] /= np.float32(PATCH * PATCH)
    for pixel in range(PATCH * PATCH):
        source, target = planes[starts[pixel] : starts[pixel] + count], patches[pixel]
        for n in range(count):
            target[n] = (source[n] - mean[n]) / sigma[n]


@compiled
def consistency(removed: Floats, window: Floats, scratch: Floats, weights: Floats) -> None:
    """Eq. 3's weight for each pixel of each match, times the window.

    `removed` is the noisy patch less its match, so D is the mean of its size around the pixel.
    """
    count = removed.shape[1]
    for y in range(PATCH):
        for x in range(PATCH):
            target = scratch[y * PATCH + x]
            for n in range(count):
                target[n] = 0
            for u in range(max(x - REACH, 0), min(x + REACH + 1, PATCH)):
                source = removed[y * PATCH + u]
                for n in range(count):
                    target[n] += abs(source[n])
    for y in range(PATCH):
        top, bottom = max(y - REACH, 0), min(y + REACH + 1, PATCH)
        for x in range(PATCH):
            target = weights[y * PATCH + x]
            for n in range(count):
                target[n] = 0
            for v in range(top, bottom):
                source = scratch[v * PATCH + x]
                for n in range(count):
                    target[n] += source[n]
            overlap = (bottom - top) * (min(x + REACH + 1, PATCH) - max(x - REACH, 0))
            rate, height = np.float32(1 / (16 * overlap * H_SQUARED)), window[y * PATCH + x]
            for n in range(count):
                # exp(-t) as (1 + t/16)^-16: a call to exp would stop the loop from being vectorised.
                root = np.float32(1) / (np.float32(1) + min(target[n] * rate, np.float32(3)))
                root *= root
                root *= root
                root *= root
                target[n] = height * root * root


@compiled
def scatter(removed: Floats, weights: Floats, sigma: Floats, starts: Indices, total: Floats, weight: Floats) -> None:
    """Add each patch's weighted opinion of the noise, in HU, to the planes."""
    count = len(sigma)
    for pixel in range(PATCH * PATCH):
        values, shares = removed[pixel], weights[pixel]
        sums, counts = total[starts[pixel] : starts[pixel] + count], weight[starts[pixel] : starts[pixel] + count]
        for n in range(count):
            sums[n] += shares[n] * values[n] * sigma[n]
        for n in range(count):
            counts[n] += shares[n]
