"""Linear filters, applied in the domain of the cosine transform. Frequencies are in cycles a pixel."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from ..frames import Singles

FRAME_AXES = (-2, -1)


def transform(images: Singles, axes: Sequence[int] = FRAME_AXES) -> Singles:
    spectra: Singles = fft.dctn(images, axes=axes)
    return spectra


def inverse(spectra: Singles, axes: Sequence[int] = FRAME_AXES) -> Singles:
    """It may overwrite the spectra."""
    images: Singles = fft.idctn(spectra, axes=axes, overwrite_x=True)
    return images


def frequencies(shape: Sequence[int]) -> tuple[Singles, ...]:
    """For each axis, shaped to broadcast."""
    return np.ix_(*(np.arange(length, dtype=np.float32) / (2 * length) for length in shape))


def gaussian(shape: Sequence[int], sd: float) -> Singles:
    """The response of a Gaussian blur."""
    response = np.ones((), np.float32)
    for axis in frequencies(shape):
        # In double precision, since the last digit of an exponential depends on the processor.
        along = np.exp(-2 * (np.pi * sd * axis.astype(np.float64)) ** 2).astype(np.float32)
        response = response * np.where(along > 1e-6, along, 0)  # products of such dust would be denormal, and slow
    return response
