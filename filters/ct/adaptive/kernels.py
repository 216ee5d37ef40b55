"""The compiled loops of the adaptive method.

Every array holds one patch to a column (see `PatchGrid`), so each inner loop runs along plain rows and is vectorised.
"""

import numpy as np

from ...cache import kernel
from ..arrays import Floats, Indices

PATCH = 12

compiled = kernel(fastmath=True, error_model="numpy")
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
def magnitudes(components: Floats, offsets: Floats, out: Floats) -> None:
    """log(1 + (component + offset)²). The offset lets the network tell a bright speck from a dark one."""
    for row in range(len(components)):
        source, target, offset = components[row], out[row], offsets[row, 0]
        for n in range(len(source)):
            target[n] = _log(ONE + (source[n] + offset) * (source[n] + offset))


@compiled
def rectify(query: Floats, from_noise: Floats) -> None:
    source, target = from_noise.reshape(-1), query.reshape(-1)
    for n in range(len(source)):
        target[n] = max(target[n] + source[n], np.float32(0))


@compiled
def softmax(attention: Floats, scratch: Floats) -> None:
    """Turn each column's scores into weights that are proportional to their exponentials and sum to 1."""
    entries, count = attention.shape
    best, total = scratch[0], scratch[1]
    for n in range(count):
        best[n], total[n] = attention[0, n], 0
    for entry in range(entries):
        scores = attention[entry]
        for n in range(count):
            best[n] = max(best[n], scores[n])
    for entry in range(entries):
        scores = attention[entry]
        for n in range(count):
            scores[n] = _exp(scores[n] - best[n])
            total[n] += scores[n]
    for entry in range(entries):
        scores = attention[entry]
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
def scatter(patches: Floats, scale: Floats, starts: Indices, planes: Floats) -> None:
    """Add one patch to the planes for each scale given, times that scale."""
    count = len(scale)
    for pixel, start in enumerate(starts):
        source, target = patches[pixel], planes[start : start + count]
        for n in range(count):
            target[n] += source[n] * scale[n]
