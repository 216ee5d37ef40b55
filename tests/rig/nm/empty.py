"""Studies with nothing in them: the worst spot of each, and the noise that is left."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from quietscan.filters.nm import Spect

from .node import written


class Worst(NamedTuple):
    """Each study's hottest spot, in SDs of the texture at that place."""

    unfiltered: np.ndarray
    filtered: np.ndarray
    noise_left: float


def empty_spects(camera, counts, studies, slices=40, seed=0):
    """A uniform body, after reconstruction. `counts` is the brightest pixel's, in one view."""
    expected = camera.project(np.repeat([1.0 * camera.body()], 25, axis=0))[:, 12:13].repeat(slices, axis=1)
    raw = np.random.default_rng(seed).poisson(expected * counts / expected.max(), (studies, *expected.shape))
    filtered = [written(views, Spect(camera.angles_deg), camera.pixel_mm) for views in raw]
    volumes = ([camera.reconstruct(views)[3:-3] for views in both] for both in (raw, filtered))
    return _worst(*volumes, camera.body(0.85))


def empty_planars(expected, inside, acquisition, pixel_mm, studies, frames=1, seed=0):
    """Every frame expects the same image, and is searched where `inside` is set."""
    raw = np.random.default_rng(seed).poisson(expected, (studies, frames, *expected.shape))
    filtered = [written(study, acquisition, pixel_mm) for study in raw]
    return _worst(*(ndimage.gaussian_filter(np.float32(both), 0.5, axes=(2, 3)) for both in (raw, filtered)), inside)


def _worst(raw, filtered, inside):
    """Both are (studies, images, y, x)."""
    before, after = ((both - np.mean(both, axis=(0, 1)))[..., inside] for both in (raw, filtered))
    hottest = [np.abs(noise / noise.std(axis=(0, 1))).max(axis=(1, 2)) for noise in (before, after)]
    return Worst(*hottest, after.std() / before.std())
