"""Which pixels the camera could count in. Masked corners, borders and shields are found from their zeros alone."""

import numpy as np
from scipy import ndimage

from ..frames import Floats, Mask
from .smoothing import highest_nearby

_SQUARE = np.ones((3, 3), bool)
# Zeros that chance left in a faint region are rimmed by ones. A rim this bright on average is a real edge:
# chance makes one in under one of 100 million pixels, at any count level.
_BRIGHT_RIM_COUNTS = 2.5


def field_of_view(summed: Floats) -> Mask:
    """True where the filter may put counts, given the sum of all views. It includes every pixel with a count."""
    return _surrounded(summed > 0) & ~_shielded(summed)


def _surrounded(counted: Mask) -> Mask:
    """Pixels with a count in each of their four quadrants. At any count level, they lie inside a convex field."""
    rows, columns = counted.shape
    inside, lit = np.ones((rows, columns), bool), counted.any(axis=1)
    for across in np.s_[:], np.s_[::-1]:
        first = np.where(lit, counted[:, across].argmax(axis=1), columns)
        first = np.maximum(np.minimum.accumulate(first), np.minimum.accumulate(first[::-1])[::-1])
        inside &= (np.arange(columns) >= first[:, None])[:, across]
    return inside


def _shielded(summed: Floats) -> Mask:
    """Patches of zeros, three pixels wide or more, that end abruptly."""
    centres = ~highest_nearby(np.pad(summed > 0, 1, constant_values=True))[1:-1, 1:-1]
    patches, count = ndimage.label(highest_nearby(centres), _SQUARE)
    rims = np.where(patches == 0, highest_nearby(patches), 0).ravel()
    rim_pixels, rim_counts = np.bincount(rims, minlength=count + 1), np.bincount(rims, summed.ravel(), count + 1)
    abrupt = rim_counts >= _BRIGHT_RIM_COUNTS * rim_pixels
    abrupt[0] = False
    shielded: Mask = abrupt[patches]
    return shielded
