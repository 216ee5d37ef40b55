"""The compiled loops of the adaptive method.

Every array holds one patch to a column (see `PatchGrid`), so each inner loop runs along plain rows and is vectorised.
"""

import numpy as np
from numba import njit

from ..arrays import Floats, Indices

PATCH = 12
REACH = 2  # a pixel judges each match over the 5×5 patch centred on it, as in the paper
H_SQUARED = 2.0  # Eq. 3's h², in noise SDs

compiled = njit(cache=True, fastmath=True, error_model="numpy")
ONE = np.float32(1)
LOG_TERMS = (0.997122, -0.46999, 0.224282, -0.058397)  # of log(1 + x), from x to x⁴, fitted over 0..1
EXP_TERMS = (0.695432, 0.226933, 0.077387)  # of 2^x - 1, from x to x³


# A call to the C library would stop a loop from being vectorised, so log and exp work on the float's own bits:
# its exponent gives the whole powers of two, and a polynomial the rest. Both are good to about 1e-4.


@compiled
def _log(value: np.float32) -> np.float32:
    bits = np.float32(value).view(np.int32)
    rest = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2**-23)
    series = np.float32(LOG_TERMS[3])
    series = (series * rest + np.float32(LOG_TERMS[2])) * rest + np.float32(LOG_TERMS[1])
    return (
        np.float32(np.int32((bits >> 23) - 127)) * np.float32(np.log(2))
        + (series * rest + np.float32(LOG_TERMS[0])) * rest
    )


@compiled
def _exp(value: np.float32) -> np.float32:
    """Limited to e^±30, which keeps what follows clear of overflow and of slow subnormal numbers."""
    power = min(max(value, np.float32(-30)), np.float32(30)) * np.float32(1 / np.log(2))
    whole = np.floor(power)
    rest = power - whole
    series = (np.float32(EXP_TERMS[2]) * rest + np.float32(EXP_TERMS[1])) * rest + np.float32(EXP_TERMS[0])
    return np.float32((series * rest + ONE) * np.int32((np.int32(whole) + 127) << 23).view(np.float32))


@compiled
def gather(planes: Floats, starts: Indices, sigma: Floats, patches: Floats, mean: Floats) -> None:
    """Cut out one patch for each noise SD given, less its mean and in units of that SD."""
    count = len(sigma)
    for n in range(count):
        mean[n] = 0
    for start in starts:
        source = planes[start : start + count]
        for n in range(count):
            mean[n] += source[n]
    for n in range(count):
        mean[n] /= np.float32(len(starts))
    for pixel, start in enumerate(starts):
        source, target = planes[start : start + count], patches[pixel]
        for n in range(count):
            target[n] = (source[n] - mean[n]) / sigma[n]


@compiled
def describe(textures: Floats, tiles: Indices, context: Floats) -> None:
    """Fill in each patch's noise texture, and turn its mean, in the row below, into how near it is to lung or air."""
    for row in range(len(textures)):
        for n in range(len(tiles)):
            context[row, n] = textures[row, tiles[n]]
    mean_hu = context[len(textures)]
    for n in range(len(tiles)):
        mean_hu[n] = min(max((mean_hu[n] + 300) / -500, 0), 1.5)


@compiled
def magnitudes(components: Floats, out: Floats) -> None:
    """log(1 + component²)."""
    source, target = components.reshape(-1), out.reshape(-1)
    for n in range(len(source)):
        target[n] = _log(ONE + source[n] * source[n])


@compiled
def rectify(query: Floats, from_noise: Floats) -> None:
    source, target = from_noise.reshape(-1), query.reshape(-1)
    for n in range(len(source)):
        target[n] = max(target[n] + source[n], np.float32(0))


@compiled
def softmax(attention: Floats, scratch: Floats) -> None:
    """Turn each column's scores into weights that are proportional to their exponentials and sum to 1."""
    cells, count = attention.shape
    best, total = scratch[0], scratch[1]
    for n in range(count):
        best[n], total[n] = attention[0, n], 0
    for cell in range(cells):
        scores = attention[cell]
        for n in range(count):
            best[n] = max(best[n], scores[n])
    for cell in range(cells):
        scores = attention[cell]
        for n in range(count):
            scores[n] = _exp(scores[n] - best[n])
            total[n] += scores[n]
    for cell in range(cells):
        scores = attention[cell]
        for n in range(count):
            scores[n] /= total[n]


@compiled
def wiener(share: Floats, noise: Floats, evidence: Floats, magnitude: Floats, components: Floats) -> None:
    """Replace two terms of each component's log signal-to-noise ratio by its share of noise, and that noise."""
    for row in range(len(share)):
        shares, noises, sizes, values, slope = share[row], noise[row], magnitude[row], components[row], evidence[row, 0]
        for n in range(len(shares)):
            shares[n] = ONE / (ONE + _exp(shares[n] + noises[n] + slope * sizes[n]))
        for n in range(len(shares)):
            noises[n] = shares[n] * values[n]


@compiled
def consistency(removed: Floats, window: Floats, scratch: Floats, weights: Floats) -> None:
    """Eq. 3's weight for each pixel of each match, times the window (given as its log).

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
            rate, height = np.float32(1 / (overlap * H_SQUARED)), window[y * PATCH + x, 0]
            for n in range(count):
                target[n] = _exp(height - rate * target[n])


@compiled
def spare_edges(patches: Floats, edge_sd: float, scratch: Floats, removed: Floats) -> None:
    """Take less out of patches that vary by more than noise does: half as much when the excess SD is `edge_sd`."""
    pixels, count = patches.shape
    scale, knee = scratch[0], np.float32(edge_sd**2)
    for n in range(count):
        scale[n] = 0
    for pixel in range(pixels):
        values = patches[pixel]
        for n in range(count):
            scale[n] += values[n] * values[n]
    for n in range(count):
        scale[n] = knee / (knee + max(scale[n] / np.float32(pixels) - np.float32(1.5), np.float32(0)))
    for pixel in range(pixels):
        values = removed[pixel]
        for n in range(count):
            values[n] *= scale[n]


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
