"""The band of frequencies that findings occupy, in which the filter is linear.

Near the noise, no filter can tell a lesion from a noise peak. One that tries will erase some lesions and leave some
peaks standing alone. So whatever the prediction removes in this band is returned, wherever it lies.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...search import FWHM_PER_SD
from ..frames import Singles
from .spectra import gaussian, inverse, transform

# The smallest finding. A common collimator resolves 7.5 mm at 10 cm, and most headers do not name it. A frame of a
# dynamic, gated or SPECT study has too few counts to show so small a one.
IN_AN_IMAGE_MM, IN_FRAMES_MM = 7.6, 10.0
# A site chooses fine pixels for a small organ close to the collimator, where the camera's resolution is at its best.
_FINE_PIXEL_MM, _USUAL_PIXEL_MM, _IN_FINE_PIXELS_MM = 1.6, 2.2, 5.0
_NARROWEST_FWHM, _WIDEST_FWHM = 1.4, 4.7  # in pixels
_FIELD_MM = 550  # of a large camera, without zoom
# In pixels. A camera's image is seldom sharper, so this band is safe however frames are combined or reconstructed.
GENTLE_FWHM = 1.8
_DOUBLINGS = 3


def finding_fwhm(usual_mm: float, shape: tuple[int, ...], pixel_mm: float | None, resolution_mm: float | None) -> float:
    """The width in pixels of the smallest finding to protect in frames of this shape.

    Without `pixel_mm`, the frame is taken to span a whole large camera. A crop, a zoom or a smaller camera has finer
    pixels than that, and so has more protected than it needs.
    """
    if pixel_mm is None:
        return float(np.clip(usual_mm * min(shape) / _FIELD_MM, GENTLE_FWHM, _WIDEST_FWHM))
    by_pixels_mm = np.interp(pixel_mm, (_FINE_PIXEL_MM, _USUAL_PIXEL_MM), (_IN_FINE_PIXELS_MM, usual_mm))
    finding_mm = min(by_pixels_mm, np.hypot(resolution_mm or np.inf, pixel_mm))
    return float(np.clip(finding_mm / pixel_mm, _NARROWEST_FWHM, _WIDEST_FWHM))


class Band(NamedTuple):
    """Passes 8/9 of the height of a Gaussian spot `fwhm` pixels wide, and at least `floor` of any frequency."""

    fwhm: float
    floor: float = 0

    def passed(self, images: Singles) -> Singles:
        return inverse(transform(images) * self.response(images.shape[-2:]))

    def response(self, shape: tuple[int, ...]) -> Singles:
        """With G the spot's spectrum, it is 1 − (1 − G)⁸: flat, and then falling as the spot does.

        That is within 3% of the least noise power at which a linear filter can keep so much of the spot.
        """
        return _response(self, shape)


@lru_cache(maxsize=4)
def _response(band: Band, shape: tuple[int, ...]) -> Singles:
    stopped = 1 - gaussian(shape, band.fwhm / FWHM_PER_SD)
    for _ in range(_DOUBLINGS):
        stopped *= stopped
    return 1 - np.float32(1 - band.floor) * stopped
