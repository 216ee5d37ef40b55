"""Restoring what shows only after reconstruction.

Back-projection says where the volume has lost something. The residual is then fitted by activity in those places
alone, so what returns lies along their sinusoids, and the rest of the noise stays out.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..frames import Singles
from ..projector import Projector
from .orbit import Orbit, sinogram
from .significance import Limits, evidence, mask_around, ramp
from .spectra import frequencies, gaussian, inverse, low_pass, transform

_SCALES = (4.2, 2.6, 1.6, 1.0)  # the SD of a lesion, in pixels
_CUTOFFS = (0.09, 0.16, 0.3, 0.8)  # nearly all of its contrast lies below; the last allows for any sharper lesion
_LOST_MARGINS_SD = (0, 0, 0.3, 0.7)  # the finest scales would return the most noise around organs
_MASK_GAIN = 45.0
_NARROWEST_MASK_SD = 1.6
_FAINTEST_MASK, _FULLEST_MASK = 0.02, 0.97  # a little short of 1 keeps the fit well conditioned
_PARTS_OF_AN_ARC = 3  # each is fitted alone, since attenuation changes a lesion's counts many times over within an arc
_FIT_ITERATIONS = 3
_ANATOMY_SD = 7.0
_OFFSETS = (-4.0, -2.6, -1.3, 1.3, 2.6, 4.0)  # of the centre of rotation, in pixels
_FOCUSING_SD = 1.3


def lost_masks(
    residual: Singles, raw: Singles | None, variance: Singles, orbit: Orbit, limits: Limits
) -> list[Singles]:
    """For each scale, the share of the residual to restore in each voxel of the field: (voxels, slices).

    Without `raw`, only a loss that is visible in itself counts.
    """
    masks, stacks = [], [residual] if raw is None else [residual, raw]
    for sd, margin_sd in zip(_SCALES, _LOST_MARGINS_SD, strict=True):
        own = limits._replace(lost=limits.lost + margin_sd)
        found = [evidence(volumes[0], volumes[-1], own) for volumes in _reconstructed(stacks, variance, orbit, sd)]
        masks.append(_mask(np.maximum.reduce(found), orbit, sd))
    return masks


def anatomy_masks(raw: Singles, variance: Singles, orbit: Orbit) -> list[Singles]:
    """As `lost_masks`, but around everything that the volume plainly shows."""
    seen = (list(_reconstructed([raw], variance, orbit, sd))[-1][0] for sd in _SCALES)
    return [_mask(ramp(np.abs(z), _ANATOMY_SD), orbit, sd) for sd, z in zip(_SCALES, seen, strict=True)]


def restore(
    raw: Singles, estimate: Singles, live: Singles, masks: list[Singles], orbit: Orbit, highest_cutoff: float = np.inf
) -> None:
    """Add to the estimate, in place, the projections of what the masks hold of the residual."""
    raw, estimate, live = (sinogram(views, orbit.bins) for views in (raw, estimate, live))
    parts = [part for arc in orbit.arcs() for part in np.array_split(arc, _PARTS_OF_AN_ARC) if part.size]
    for cutoff, mask in zip(_CUTOFFS, masks, strict=True):
        used, slices = mask.any(axis=1), np.flatnonzero(mask.any(axis=0))
        if not slices.size:
            continue
        voxels = orbit.field
        voxels[orbit.field] = used
        residual, shares = low_pass(raw - estimate, min(cutoff, highest_cutoff))[:, :, slices], mask[used][:, slices]
        for part in parts:
            fitted = _fit(residual[part], shares, orbit.projector(part, voxels), orbit)
            estimate[np.ix_(part, np.arange(orbit.bins), slices)] += fitted * live[:, slices]


def centred(residual: Singles, variance: Singles, orbit: Orbit, limits: Limits) -> Orbit:
    """The orbit with its axis moved to where the residual comes into focus, if that is clearly off the middle."""

    def focus(candidate: Orbit) -> float:
        *_, (lost,) = _reconstructed([residual], variance, candidate, _FOCUSING_SD)
        return float(np.sum(np.maximum(np.abs(lost) - (limits.visible - 0.5), 0) ** 2))

    scores = {candidate: focus(candidate) for candidate in (replace(orbit, offset=offset) for offset in _OFFSETS)}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 1.2 * focus(orbit) + 5 else orbit


def _reconstructed(stacks: list[Singles], variance: Singles, orbit: Orbit, sd: float) -> Iterator[list[Singles]]:
    """The contrast of lesions of one size in each stack of views, in standard deviations.

    First from each arc, since attenuation can hide a lesion from the far side; and last from the whole orbit.
    """
    variance, *sinograms = (sinogram(views, orbit.bins) for views in (variance, *stacks))
    shape = variance.shape[1:]
    across = frequencies(shape)[0]
    response = across * gaussian(shape, 0.85 * sd) * (1 - gaussian(shape, 3 * sd))
    gain = np.float32(np.mean((response * np.sinc(across.astype(np.float64)) ** 2) ** 2))
    noise = gain * (np.maximum(inverse(transform(variance) * gaussian(shape, sd)), 0) + np.float32(0.05 / sd**2))
    filtered = np.concatenate([*(inverse(transform(each) * response) for each in sinograms), noise], axis=2)
    volumes = [orbit.projector(arc, orbit.field).back(filtered[arc]) for arc in orbit.arcs()]
    for volume in [*volumes, volumes[0] + volumes[1]] if len(volumes) > 1 else volumes:
        *contrasts, summed_noise = np.split(volume, len(sinograms) + 1, axis=1)
        noise_sd = np.sqrt(summed_noise + np.float32(1e-12))
        yield [contrast / noise_sd for contrast in contrasts]


def _mask(found: Singles, orbit: Orbit, sd: float) -> Singles:
    if not found.any():
        return found
    field = orbit.field
    grid = np.zeros((*field.shape, found.shape[1]), np.float32)
    grid[field] = found
    mask = mask_around(grid, max(sd, _NARROWEST_MASK_SD), _MASK_GAIN)[field]
    return np.where(mask > _FAINTEST_MASK, np.minimum(mask, np.float32(_FULLEST_MASK)), 0)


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
