"""Filtering SPECT views, and restoring the lesions that show only after reconstruction.

A band wide enough to keep them would leave nearly all of the noise. So the band is narrow, and the residual is fitted
by activity where it holds a lesion. What returns lies along its sinusoid, and the rest of the noise stays out.
"""

import numpy as np

from ..frames import Singles
from ..projector import Projector
from .band import Band
from .lesions import centred, lost_masks
from .orbit import Orbit, sinogram
from .planar import with_findings
from .prediction import predict

_FIT_ITERATIONS = 3


def filter_views(views: Singles, live: Singles, orbit: Orbit, band: Band, fwhm: float) -> Singles:
    """Lesions `fwhm` pixels wide and wider are searched for.

    Views are predicted one by one, since mixing neighbouring views turns noise into rings.
    """
    estimates = np.stack([predict(view, live) for view in views])
    orbit = centred(views, estimates, orbit)
    masks = lost_masks(views, estimates, orbit, fwhm)
    for view, estimate in zip(views, estimates, strict=True):
        estimate[:] = with_findings(estimate, view, live, band)
    _restore(views, estimates, live, masks, orbit)
    return estimates


def _restore(raw: Singles, estimate: Singles, live: Singles, masks: dict[Band, Singles], orbit: Orbit) -> None:
    """Add to the estimate, in place, the projections of what the masks hold of the residual."""
    raw, estimate, live = (sinogram(views, orbit.bins) for views in (raw, estimate, live))
    for band, mask in masks.items():
        used, slices = mask.any(axis=1), np.flatnonzero(mask.any(axis=0))
        if not slices.size:
            continue
        voxels = orbit.field
        voxels[orbit.field] = used
        residual, shares = band.passed(raw - estimate)[:, :, slices], mask[used][:, slices]
        for sector in orbit.sectors():
            fitted = _fit(residual[sector], shares, orbit.projector(sector, voxels), orbit)
            estimate[np.ix_(sector, np.arange(orbit.bins), slices)] += fitted * live[:, slices]


def _fit(residual: Singles, mask: Singles, projector: Projector, orbit: Orbit) -> Singles:
    """The projections of the mask times the residual's reconstruction, by conjugate gradients for each slice.

    Filtered back-projection B undoes projection P only where views are dense; where they are sparse, one round trip
    can double the noise. So with M the mask, this solves (√M B P √M + 1 − M) y = √M B r, and returns P √M y.
    """
    root, fitted = np.sqrt(mask), np.zeros_like(residual)
    remainder = root * projector.back(orbit.ramp_filtered(residual))
    direction, energy = remainder.copy(), np.sum(remainder**2, axis=0)
    for _ in range(_FIT_ITERATIONS):
        projected = projector.forward(root * direction)
        change = root * projector.back(orbit.ramp_filtered(projected)) + (1 - mask) * direction
        step = energy / np.maximum(np.sum(direction * change, axis=0), np.float32(1e-20))
        fitted += step * projected
        remainder -= step * change
        previous, energy = energy, np.sum(remainder**2, axis=0)
        direction = remainder + energy / np.maximum(previous, np.float32(1e-20)) * direction
    return fitted
