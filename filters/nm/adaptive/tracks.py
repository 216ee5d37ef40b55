"""Which rows of a stack hold a source that the estimate has lost, found without knowing the geometry.

Whatever the step, the direction and the collimator, a source stays near one row, and a good part of its track is
close to some sinusoid. So parts of the stack are back-projected as if it spanned each of several arcs.
"""

import numpy as np
from scipy import ndimage

from ..frames import Singles
from .orbit import Orbit, sinogram
from .significance import ramp
from .spectra import gaussian, inverse, transform

_ARCS_DEG = (45, 90, 120, 150, 180, 210, 250, 300, 360)
_PART_DEG = 150  # over this much, the nearest arc in the list follows a source to about a pixel
_SCALES = (1.1, 2.2)  # the SD of a lesion, in pixels
_REACH_ROWS = 4


def rows_with_tracks(residual: Singles, variance: Singles, bins: int, visible_sd: float) -> Singles:
    """From 0 to 1 for each row, as a column. Too few views or too many voxels give 1."""
    views, slices, _ = residual.shape
    residual, variance = sinogram(residual, bins), sinogram(variance, bins)
    if not Orbit(np.arange(views) * 360 / views, bins).can_reconstruct(slices):
        return np.ones((slices, 1), np.float32)
    excess = np.concatenate([_excess_sd(residual, variance, sd) for sd in _SCALES], axis=2)
    tallest = np.zeros(excess.shape[2], np.float32)
    for arc_deg in _ARCS_DEG:
        length = min(views, round(views * _PART_DEG / arc_deg))
        orbit = Orbit(np.arange(length) * arc_deg / views, bins)
        projector = orbit.projector(np.arange(length), orbit.field)
        for first in np.linspace(0, views - length, -(-3 * (views - length) // length) + 1).astype(int):
            summed = projector.back(excess[first : first + length])
            np.maximum(tallest, np.abs(summed).max(axis=0) / np.float32(length**0.5), out=tallest)
    found = ramp(2 * (tallest.reshape(len(_SCALES), slices).max(axis=0) - visible_sd), 0)
    rows: Singles = ndimage.gaussian_filter1d(ndimage.maximum_filter1d(found, 2 * _REACH_ROWS + 1), 1)
    return rows[:, None]


def _excess_sd(residual: Singles, variance: Singles, sd: float) -> Singles:
    spot = gaussian(residual.shape[1:], sd)
    gain = np.float32(np.mean(spot**2))
    noise = gain * (np.maximum(inverse(transform(variance) * spot), 0) + gain)
    excess: Singles = inverse(transform(residual) * spot) / np.sqrt(noise)
    return excess
