"""Search trials for NM: Poisson acquisitions of one scene, given its expected counts."""

from collections.abc import Callable
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from ...search import Array, SearchTrial, blob, scattered
from .tomography import osem, project

_PLANAR_Z, _SPECT_Z = (3.5, 8), (5, 12)  # from barely visible to plain
_MOST_IN_AN_IMAGE, _MOST_IN_A_SLICE = 24, 5
_NO_FINDINGS = np.empty((0, 4), int)


def at_z(z: float, finding: Array, expected: Array) -> Array:
    """The finding, scaled so that an ideal observer sees it at z standard deviations in Poisson counts."""
    return np.asarray(finding * z / np.sqrt(np.sum(finding**2 / expected)))


def _acquired(expected: Array, change: Array, rng: np.random.Generator) -> Array:
    """Without and with the change. A cold finding takes counts away, so both keep the same noise."""
    plain = rng.poisson(np.broadcast_to(expected, change.shape))
    marked, cold = plain + rng.poisson(np.maximum(change, 0)), change < -1e-6
    marked[cold] = rng.binomial(plain[cold], np.maximum(1 + (change / np.maximum(expected, 1e-9))[cold], 0))
    return np.array([plain, marked], np.int32)


def planar_search(
    expected: Array, inside: Array, fwhm: float, rng: np.random.Generator, *, images: int = 24, empty: bool = False
) -> SearchTrial:
    """`raw` is (2, images, y, x): statics, or the frames of a dynamic study in which each finding lasts one frame.

    `expected` is one image without noise. `inside` is where findings go, and must not touch the image's border. An
    `empty` trial has no findings.
    """
    if empty:
        return SearchTrial(rng.poisson(expected, (1, images, *expected.shape)), _NO_FINDINGS, inside, fwhm)
    change, findings, floor = np.zeros((images, *expected.shape)), [], np.maximum(expected, expected[inside].min())
    for image in range(images):
        for place in islice(scattered(inside, 7 * fwhm, rng), _MOST_IN_AN_IMAGE):
            spot = at_z(rng.uniform(*_PLANAR_Z), blob(expected.shape, place, fwhm), floor)
            sign = rng.choice([-1, 1]) if spot.max() < 0.8 * expected[tuple(place)] else 1
            change[image] += sign * spot
            findings.append((image, *place, sign))
    return SearchTrial(_acquired(expected, change, rng), np.array(findings), inside, fwhm)


def spect_search(
    sinogram: Array,
    angles_deg: ArrayLike,
    inside: Array,
    fwhm: float,
    rng: np.random.Generator,
    *,
    rows: int = 64,
    scans: int = 3,
    camera: Callable[[Array, ArrayLike], Array] = project,
    empty: bool = False,
) -> SearchTrial:
    """`raw` is (2, scans, views, rows, bins), with hot lesions. The reader's images are the slices after `osem`.

    Every row expects the same `sinogram`, (views, bins). `inside` is where in a slice the lesions go. `camera`
    projects a lesion's few slices, and may attenuate and blur it. An `empty` trial has no lesions.
    """

    def slices(studies: Array) -> Array:
        return np.concatenate([osem(views, angles_deg) for views in studies])

    expected = np.asarray(sinogram, float)[:, None]
    if empty:
        raw = rng.poisson(expected, (1, scans, len(expected), rows, len(inside)))
        return SearchTrial(raw, _NO_FINDINGS, inside, fwhm, slices)
    floor = np.maximum(expected, np.median(expected[expected > 0.1 * expected.max()]) / 2)
    change, findings, reach = np.zeros((scans, len(expected), rows, len(inside))), [], int(np.ceil(2 * fwhm))
    for scan in range(scans):
        for level in range(reach, rows - reach, max(round(3 * fwhm), 8)):
            for place in islice(scattered(inside, 6 * fwhm, rng), _MOST_IN_A_SLICE):
                lesion = blob((2 * reach + 1, *inside.shape), (reach, *place), fwhm)
                views = np.maximum(camera(lesion * (lesion > 1e-3), angles_deg), 0)
                change[scan, :, level - reach : level + reach + 1] += at_z(rng.uniform(*_SPECT_Z), views, floor)
                findings.append((scan * rows + level, *place, 1))
    return SearchTrial(_acquired(expected, change, rng), np.array(findings), inside, fwhm, slices)
