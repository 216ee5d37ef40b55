"""A search trial for CT: a uniform organ under noise of a given spectrum."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from scipy import fft, ndimage

from ...search import SearchTrial, blob, scattered, spot_response
from .types import Image

FINDING_MM = 2.0
_HEIGHTS_SD = (3, 7)  # from barely visible to plain
_MOST_IN_A_SLICE, _WALL_PIXELS, _SKULL_HU = 20, 10, 1000


def ct_search(
    noise_hu: float,
    noise_power: Callable[[Image], Image],
    pixel_mm: float,
    rng: np.random.Generator,
    *,
    level_hu: float = 100,
    skull: bool = False,
    slices: int = 24,
    side: int = 256,
    empty: bool = False,
) -> SearchTrial:
    """`raw` is (2, slices, side, side) in whole HU, with findings of 2 mm or two pixels, whichever is more.

    `noise_power` is the spectrum's shape, as a function of the frequency in cycles per mm. An `empty` trial has
    no findings.
    """
    depth = side / 2 - 4 - np.hypot(*(np.indices((side, side)) - side / 2))
    organ = np.select([depth > _WALL_PIXELS, depth > 0], [level_hu, _SKULL_HU if skull else level_hu], -1000.0)
    amplitude = np.sqrt(noise_power(np.hypot(fft.fftfreq(side, pixel_mm)[:, None], fft.rfftfreq(side, pixel_mm))))
    noise = fft.irfft2(fft.rfft2(rng.standard_normal((slices, side, side), np.float32)) * amplitude, (side, side))
    noise *= noise_hu / noise.std()
    inside, fwhm = depth > 2 * _WALL_PIXELS, max(FINDING_MM / pixel_mm, 2)
    plain = ndimage.gaussian_filter(organ, 0.8) + noise
    if empty:
        return SearchTrial(np.rint([plain]).clip(-1024).astype(np.float32), np.empty((0, 4), int), inside, fwhm)
    middle = blob((side, side), (side // 2, side // 2), fwhm)
    hu_per_sd = spot_response(noise[:4], fwhm).std() / spot_response(middle, fwhm).max()
    added, findings = np.zeros_like(noise), []
    for index in range(slices):
        for place in islice(scattered(inside, max(7 * fwhm, 30), rng), _MOST_IN_A_SLICE):
            sign = rng.choice([-1, 1])
            added[index] += sign * rng.uniform(*_HEIGHTS_SD) * hu_per_sd * blob((side, side), place, fwhm)
            findings.append((index, *place, sign))
    raw = np.rint([plain, plain + added]).clip(-1024).astype(np.float32)
    return SearchTrial(raw, np.array(findings), inside, fwhm)
