"""Making a frame's estimate agree with its counts: in lone spots, and in the total of every region."""

import numpy as np
from scipy import ndimage

from ..frames import Singles
from .smoothing import Neighbourhood, mean_over, means_over, square

# Spots of three sizes: how many pixels the mean of each is worth, and at how many standard deviations from the
# prediction it starts to get its own counts back. Finer ones need more, as they would show as specks.
_SPOTS = {square(): (1.0, 5.0), square(1): (7.1, 4.5), square(1, 1, 1): (19.7, 3.8)}
_RAMP_SD = 1  # this much further out, it has all of them
_NEARBY, _REGION = square(1, 2, 4), square(1, 2, 4, 8)
_TINY = np.float32(1e-12)


def keep_positive(estimate: Singles, live: Singles) -> None:
    """Take what lies below zero from the pixels nearby, in place. Clipping it would add counts to faint regions."""
    if estimate.min() < 0:
        signed = estimate.copy()
        np.maximum(estimate, 0, out=estimate)
        keep_regions(estimate, signed, live, _NEARBY)


def outliers(estimate: Singles, counts: Singles, live: Singles) -> Singles:
    """From 0 to 1 for each pixel: 1 at and beside what noise cannot explain, however sharp it is."""
    means = np.stack([means_over(image, live, list(_SPOTS)) for image in (counts, np.maximum(estimate, 0))], axis=1)
    excess_sd = np.zeros_like(counts)
    for pair, (pixels, limit_sd) in zip(means, _SPOTS.values(), strict=True):
        measured, estimated = np.sqrt(pixels * pair + 3 / 8)  # Anscombe's transform: the noise now has an SD of 1/2
        np.maximum(excess_sd, 2 * np.abs(measured - estimated) - limit_sd, out=excess_sd)
    share: Singles = ndimage.maximum_filter(np.minimum(excess_sd / _RAMP_SD, 1), 3) if excess_sd.any() else excess_sd
    return share


def keep_regions(estimate: Singles, counts: Singles, live: Singles, region: Neighbourhood = _REGION) -> None:
    """Share the counts of each neighbourhood among its pixels in proportion to the estimate, in place.

    Every count lands near where it was measured, so totals hold for regions as they do for the frame.
    """
    np.maximum(estimate, 0.01 * counts, out=estimate)  # a product could not raise a zero
    measured, estimated = np.maximum(mean_over(np.stack([counts, estimate]), live, region), _TINY)
    estimate *= np.maximum(mean_over(measured / estimated, live, region[::-1]), 0)
