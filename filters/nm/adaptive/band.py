"""The band of frequencies that findings occupy, in which the filter is linear.

Near the noise, no filter can tell a lesion from a noise peak. One that tries will erase some lesions and leave some
peaks standing alone. So whatever the prediction removes in this band is returned, wherever it lies.
"""

from typing import NamedTuple

import numpy as np

from ...search import FWHM_PER_SD
from ..frames import Singles
from .spectra import gaussian, inverse, transform

# A site chooses fine pixels for a small organ close to the collimator, where the camera's resolution is at its best.
_PIXEL_MM, _FINDING_MM = (1.6, 2.2), (5.0, 10.0)
_NARROWEST_FWHM, _WIDEST_FWHM = 1.4, 4.7  # in pixels
_FINDINGS_ACROSS_A_FIELD = 55  # of a large camera, without zoom
# In pixels. A camera's image is seldom sharper, so this band is safe however frames are combined or reconstructed.
GENTLE_FWHM = 1.8
_DOUBLINGS = 3


def finding_fwhm(shape: tuple[int, ...], pixel_mm: float | None, resolution_mm: float | None) -> float:
    """The width in pixels of the smallest finding to protect in frames of this shape.

    Without `pixel_mm`, the frame is taken to span a whole large camera. A crop, a zoom or a smaller camera has finer
    pixels than that, and so has more protected than it needs.
    """
    if pixel_mm is None:
        return float(np.clip(min(shape) / _FINDINGS_ACROSS_A_FIELD, GENTLE_FWHM, _WIDEST_FWHM))
    finding_mm = min(np.interp(pixel_mm, _PIXEL_MM, _FINDING_MM), np.hypot(resolution_mm or np.inf, pixel_mm))
    return float(np.clip(finding_mm / pixel_mm, _NARROWEST_FWHM, _WIDEST_FWHM))


class Band(NamedTuple):
    """Passes 8/9 of the height of a Gaussian spot `fwhm` pixels wide, and at least `floor` of any frequency."""

    fwhm: float
    floor: float = 0

    def passed(self, images: Singles) -> Singles:
        """With G the spot's spectrum, the response is 1 − (1 − G)⁸: flat, and then falling as the spot does.

        That is within 3% of the least noise power at which a linear filter can keep so much of the spot.
        """
        stopped = 1 - gaussian(images.shape[-2:], self.fwhm / FWHM_PER_SD)
        for _ in range(_DOUBLINGS):
            stopped *= stopped
        return inverse(transform(images) * (1 - np.float32(1 - self.floor) * stopped))
