"""Finding where a SPECT's prediction has lost something that shows only after reconstruction.

The residual is summed along each voxel's sinusoid, with no ramp filter. That is the ideal observer's test, which is
half as sensitive again as a reader of the slices. So its limits can lie above the noise of a whole study, and still
catch the lesions that a reader could rely on.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..frames import Singles
from .band import Band
from .orbit import Orbit, sinogram
from .spectra import frequencies, gaussian, inverse, transform


class _Lesion(NamedTuple):
    sd: float  # this and the next are multiples of the smallest finding's FWHM
    band: float  # the width of the band that restores it
    limit_sd: float  # where restoring starts
    gain: float  # from the evidence to the mask


# The worst noise in a study reaches about 4.6 SDs, and 5.7 in one study of several hundred. A broad lesion is restored
# gradually, and is low in a slice. A sharp noise peak would stand out, so that test starts later and rises steeply.
_LESIONS = _Lesion(0.6, 1.2, 4.8, 14), _Lesion(0.35, 0.45, 5.7, 40)
_SURROUNDINGS = 3.0  # contrast is judged against a blur this many times as wide as the lesion
_MASK_SPREAD = 1.2
_FAINTEST_MASK, _FULLEST_MASK = 0.02, 0.97  # a little short of 1 keeps the fit well conditioned
_SLAB = 32  # slices searched at a time, which bounds the memory
_OFFSETS = (-4.0, -2.6, -1.3, 1.3, 2.6, 4.0)  # of the centre of rotation, in pixels
_FOCUSING_SD = 1.3
_FOCUSING_LIMIT_SD = 3.9  # this only chooses the axis, and restores nothing
_CLEARER_FOCUS = 8.0  # noise alone gives a wrong axis up to about 5


def lost_masks(counts: Singles, estimate: Singles, orbit: Orbit, fwhm: float) -> dict[Band, Singles]:
    """For each band with evidence, the share of the residual to restore in the field: (voxels, slices)."""
    masks = {}
    for scale, width, limit_sd, gain in _LESIONS:
        residual = _in_noise_sds(counts, estimate, orbit.bins, scale * fwhm)
        slabs = [
            _evidence(residual[..., first : first + _SLAB], orbit, limit_sd)
            for first in range(0, len(counts[0]), _SLAB)
        ]
        if (evidence := np.concatenate(slabs, axis=1)).any():
            masks[Band(width * fwhm)] = _mask(evidence, orbit, scale * fwhm, gain)
    return masks


def centred(counts: Singles, estimate: Singles, orbit: Orbit) -> Orbit:
    """The orbit with its axis moved to where the residual comes into focus, if that is clearly off the middle."""
    residual = _in_noise_sds(counts, estimate, orbit.bins, _FOCUSING_SD)[..., ::2]  # neighbouring slices are alike

    def focus(candidate: Orbit) -> float:
        summed = candidate.projector(np.arange(len(residual)), orbit.field).back(residual)
        return float(np.sum(np.maximum(np.abs(summed) / np.float32(len(residual) ** 0.5) - _FOCUSING_LIMIT_SD, 0) ** 2))

    scores = {candidate: focus(candidate) for candidate in (replace(orbit, offset=offset) for offset in _OFFSETS)}
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] > 1.2 * focus(orbit) + _CLEARER_FOCUS else orbit


def _in_noise_sds(counts: Singles, estimate: Singles, bins: int, sd: float) -> Singles:
    """How much each place in the residual looks like a lesion of this size, in SDs of the noise, as a sinogram."""
    counts, estimate = sinogram(counts, bins), sinogram(estimate, bins)
    shape = counts.shape[1:]
    response = gaussian(shape, 0.85 * sd) * (1 - gaussian(shape, _SURROUNDINGS * sd))
    interpolation = np.sinc(frequencies(shape)[0].astype(np.float64)) ** 2  # the projector's
    gain = np.float32(np.mean((response * interpolation) ** 2) + 1e-12)
    # This blend makes the test nearly Poisson's likelihood ratio.
    variance = inverse(transform(counts + 2 * np.maximum(estimate, 0)) * gaussian(shape, sd)) / np.float32(3)
    noise_sd = np.sqrt(gain * (np.maximum(variance, 0) + np.float32(0.05 / sd**2)))
    in_sds: Singles = inverse(transform(counts - estimate) * response) / noise_sd
    return in_sds


def _evidence(residual: Singles, orbit: Orbit, limit_sd: float) -> Singles:
    """From 0 at the limit to 1 an SD above it, in the orbit or any half of it: attenuation hides the far side."""
    sectors = orbit.sectors()
    volumes = [orbit.projector(sector, orbit.field).back(residual[sector]) for sector in sectors]

    def in_sds(members: range) -> Singles:
        views = sum(len(sectors[member]) for member in members)
        summed: Singles = np.abs(sum(volumes[member] for member in members))
        return summed / np.float32(views**0.5)

    found, half = in_sds(range(len(sectors))), -(-len(sectors) // 2)
    for last in range(len(sectors)):
        np.maximum(found, in_sds(range(last, last - half, -1)), out=found)
    return np.clip(found - np.float32(limit_sd), 0, 1, out=found)


def _mask(evidence: Singles, orbit: Orbit, sd: float, gain: float) -> Singles:
    """The evidence, spread to cover the lesion and its halo."""
    field, axes = orbit.field, (0, 1, 2)
    grid = np.zeros((*field.shape, evidence.shape[1]), np.float32)
    grid[field] = evidence
    mask = np.float32(gain) * inverse(transform(grid, axes) * gaussian(grid.shape, _MASK_SPREAD * sd), axes)[field]
    return np.where(mask > _FAINTEST_MASK, np.minimum(mask, np.float32(_FULLEST_MASK)), 0)
