"""Spots that stand clear of the noise, and so can keep more than the band holds of them.

A noise peak that is given back stands alone like a lesion, since the noise around it is gone. So the counts themselves
return only above what the noise of a whole series reaches, and a peak that noise could have made gains little.
"""

from functools import lru_cache

import numpy as np

from ...cache import kernel
from ..frames import Singles
from .band import Band
from .smoothing import highest_nearby, mean_over, means_over, square
from .spectra import frequencies, gaussian, inverse, transform

# Outliers of three sizes, and how many pixels the mean over each is worth.
_SIZES, _PIXELS = (square(), square(1), square(1, 1, 1)), np.array([1, 7.1, 19.7], np.float32)[:, None, None]
# Where each test starts to give back, and where it gives back all that it can.
_OUTLIER_SD = 6.0, 7.0  # noise passes 6 SDs in one of 500 million pixels, and a long dynamic study has 3 million
_PEAK_SD = 4.0, 5.2  # a peak must pass in every direction; it gains a sixth of its height at most
# As multiples of the FWHM of the band's spot: the SD of the blur before the test, and the band that a peak gets.
_PEAK_SMOOTHING, _PEAK_BAND = 0.35, 0.87
_FEWEST_COUNTS = 0.3  # in a pixel, for the noise's variance


def with_outliers(estimate: Singles, prediction: Singles, counts: Singles, live: Singles) -> Singles:
    """The estimate, with the counts themselves at and beside what noise cannot explain, however sharp it is."""
    measured, predicted = (means_over(image, live, _SIZES) for image in (counts, np.maximum(prediction, 0)))
    # This blend of the two as the variance makes the test nearly Poisson's likelihood ratio, in both of its tails.
    squares = (3 * _PIXELS * (measured - predicted) ** 2 / (measured + 2 * predicted + np.float32(1e-6))).max(axis=0)
    share = _share(np.sqrt(squares), *_OUTLIER_SD)
    return estimate if share is None else estimate + share * (counts - estimate)


def with_peaks(estimate: Singles, counts: Singles, live: Singles, band: Band) -> Singles:
    """The estimate, in a wider band at and beside each round peak or pit that is plain in it.

    A spot that is a little narrower than the band's regains its tip. Only what the band holds is tested, so that
    the noise which is given back has had little part in passing the test.
    """
    response, gain = _peak_response(band.fwhm, counts.shape)
    smooth = inverse(transform(counts) * response)
    variance = np.maximum(smooth, mean_over(smooth, live, square(2))).clip(0) + np.float32(_FEWEST_COUNTS)
    share = _share(live * _least_curvature(smooth) / np.sqrt(gain * variance), *_PEAK_SD)
    if share is None:
        return estimate
    return estimate + share * live * Band(_PEAK_BAND * band.fwhm).passed(counts - estimate)


def _share(sds: Singles, none_sd: float, all_sd: float) -> Singles | None:
    """From 0 to 1 between the two limits, and as much in the pixels beside. None if it is 0 everywhere."""
    if sds.max() <= none_sd:
        return None
    return highest_nearby(np.clip((sds - none_sd) / (all_sd - none_sd), 0, 1))


@kernel()
def _least_curvature(image: Singles) -> Singles:
    """The size of the Hessian's smaller eigenvalue at a peak or a pit. It is 0 along a rib or an edge."""
    least = np.zeros_like(image)
    for row in range(1, len(image) - 1):
        above, own, below, out = image[row - 1], image[row], image[row + 1], least[row, 1:]
        for left in range(len(own) - 2):
            across = own[left] + own[left + 2] - own[left + 1] - own[left + 1]
            down = above[left + 1] + below[left + 1] - own[left + 1] - own[left + 1]
            twist = np.float32(0.5) * (above[left] + below[left + 2] - above[left + 2] - below[left])
            spread = np.sqrt((across - down) * (across - down) + twist * twist)
            out[left] = max(np.float32(0.5) * (abs(across + down) - spread), np.float32(0))
    return least


@lru_cache(maxsize=4)
def _peak_response(fwhm: float, shape: tuple[int, ...]) -> tuple[Singles, np.float32]:
    """The filter after which peaks are sought, and the variance that it gives the mean curvature of unit noise."""
    response = Band(fwhm).response(shape) * gaussian(shape, _PEAK_SMOOTHING * fwhm)
    down, across = (1 - np.cos(2 * np.pi * axis.astype(np.float64)) for axis in frequencies(shape))
    return response, np.float32(np.mean((response * (down + across)) ** 2))
