"""Which pixels the camera could count in. Masked corners, borders and shields are found from their zeros alone."""

import numpy as np
from scipy import ndimage

from ..frames import Floats, Mask

_SQUARE = np.ones((3, 3), bool)
# Zeros that chance left in a faint region are rimmed by ones. A rim this bright on average is a real edge.
_BRIGHT_RIM_COUNTS = 2.5


def field_of_view(summed: Floats) -> Mask:
    """True where the filter may put counts, given the sum of all views. It includes every pixel with a count."""
    return _surrounded(summed > 0) & ~_shielded(summed)


def _surrounded(counted: Mask) -> Mask:
    """Pixels with a count in each of their four quadrants. At any count level, they lie inside a convex field."""
    inside = np.ones_like(counted)
    for flip in np.s_[:, :], np.s_[::-1, :], np.s_[:, ::-1], np.s_[::-1, ::-1]:
        inside &= np.logical_or.accumulate(np.logical_or.accumulate(counted[flip], axis=0), axis=1)[flip]
    return inside


def _shielded(summed: Floats) -> Mask:
    """Patches of zeros, three pixels wide or more, that end abruptly."""
    patches, count = ndimage.label(ndimage.binary_opening(summed == 0, _SQUARE), _SQUARE)
    rims = np.where(patches == 0, ndimage.maximum_filter(patches, 3), 0).ravel()
    rim_pixels, rim_counts = np.bincount(rims, minlength=count + 1), np.bincount(rims, summed.ravel(), count + 1)
    abrupt = rim_counts >= _BRIGHT_RIM_COUNTS * rim_pixels
    abrupt[0] = False
    shielded: Mask = abrupt[patches]
    return shielded
