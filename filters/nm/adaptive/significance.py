"""The test that decides what is restored: has the prediction lost something that a reader could see?

At each scale, two figures describe each place in the reader's view, both in standard deviations of the noise. `seen` is
the contrast that the raw counts show there, and `lost` is how much the prediction falls short of them.
"""

from typing import NamedTuple

import numpy as np

from ..frames import Singles
from .spectra import gaussian, inverse, transform

_SPREAD = 1.2  # a mask is blurred by this many times its scale, so that it covers the finding and its halo


class Limits(NamedTuple):
    """In standard deviations. Each is where restoring starts; it is complete about one further on."""

    visible: float  # noise alone seldom reaches this anywhere in the view
    lost: float  # what is visible may lose this much

    def raised(self, margin_sd: float) -> "Limits":
        return Limits(self.visible + margin_sd, self.lost + margin_sd)


def evidence(lost: Singles, seen: Singles, limits: Limits) -> Singles:
    """Above zero where the loss is visible in itself, or where something visible has lost part of its contrast."""
    weakened = ramp(np.abs(seen), limits.visible) * ramp(lost * np.sign(seen), limits.lost)
    found: Singles = np.maximum(np.abs(lost) - np.float32(limits.visible), weakened)
    return found


def mask_around(found: Singles, sd: float, gain: float) -> Singles:
    """From 0 to 1: the share to restore. It widens with the evidence, as a stronger finding has a wider halo."""
    axes = range(found.ndim)
    mask: Singles = np.clip(gain * inverse(transform(found, axes) * gaussian(found.shape, _SPREAD * sd), axes), 0, 1)
    return mask


def noise_variance(counts: Singles, estimate: Singles) -> Singles:
    """The variance to judge their difference by. This blend makes the test nearly Poisson's likelihood ratio."""
    variance: Singles = (counts + 2 * np.maximum(estimate, 0)) / np.float32(3)
    return variance


def ramp(values: Singles, start: float) -> Singles:
    """0 up to `start`, and 1 from one further on."""
    rising: Singles = np.clip(values - np.float32(start), 0, 1)
    return rising
