"""A simulated SPECT of a torso, made of ellipsoids so that its projections are exact and need no data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .frames import Floats


class Ellipsoid(NamedTuple):
    """Axes run to the patient's left, back and feet, in half fields of view. Activities add where shapes overlap."""

    centre: tuple[float, float, float]
    radii: tuple[float, float, float]
    activity: float


TORSO = (
    Ellipsoid((0, 0, 0), (0.76, 0.52, 1.9), 1),  # soft tissue
    Ellipsoid((-0.36, 0.02, -0.48), (0.25, 0.34, 0.45), -0.8),  # lungs
    Ellipsoid((0.46, 0.12, -0.52), (0.18, 0.26, 0.42), -0.8),
    Ellipsoid((0.13, -0.18, -0.33), (0.21, 0.21, 0.25), 16),  # left ventricle: its wall, then its cavity
    Ellipsoid((0.13, -0.18, -0.36), (0.14, 0.14, 0.21), -16),
    Ellipsoid((-0.27, -0.06, 0.15), (0.37, 0.32, 0.2), 4),  # liver, with a cold lesion
    Ellipsoid((-0.36, -0.1, 0.14), (0.09, 0.09, 0.09), -5),
    Ellipsoid((0.48, 0.16, 0.12), (0.11, 0.14, 0.15), 6),  # spleen
    Ellipsoid((-0.28, 0.22, 0.58), (0.11, 0.1, 0.19), 11),  # kidneys
    Ellipsoid((0.28, 0.22, 0.52), (0.11, 0.1, 0.19), 11),
    Ellipsoid((-0.42, -0.12, -0.55), (0.055, 0.055, 0.055), 28),  # two small hot lesions
    Ellipsoid((0.02, -0.25, 0.72), (0.045, 0.045, 0.045), 30),
)
_BLUR_SD_IN_FIELDS = 0.012  # a collimator's resolution: 11 mm FWHM in a field of 400 mm


def expected_counts(*, views: int = 60, size: int = 64, counts_per_view: float = 30_000) -> Floats:
    """The noise-free projections of the torso over 360°, starting from the front: (views, size, size)."""
    if views < 1 or size < 1 or counts_per_view < 0:
        raise ValueError("views and size must be 1 or more, and counts_per_view cannot be negative")
    angles = np.linspace(0, 2 * np.pi, views, endpoint=False)[:, None, None]
    across = (np.arange(size) + 0.5) * 2 / size - 1
    along = across[:, None]
    projections: Floats = np.zeros((views, size, size))
    for (left, back, down), (width, depth, height), activity in TORSO:
        shadow = np.hypot(width * np.cos(angles), depth * np.sin(angles))
        middle = left * np.cos(angles) + back * np.sin(angles)
        inside = 1 - ((across - middle) / shadow) ** 2 - ((along - down) / height) ** 2
        projections += activity * 2 * width * depth / shadow * np.sqrt(np.maximum(inside, 0))
    projections = ndimage.gaussian_filter(np.maximum(projections, 0), _BLUR_SD_IN_FIELDS * size, axes=(1, 2))
    projections *= counts_per_view / projections.sum(axis=(1, 2), keepdims=True)
    return projections


def simulated_spect(
    *, views: int = 60, size: int = 64, counts_per_view: float = 30_000, seed: int = 0
) -> NDArray[np.uint16]:
    """What a camera would count of `expected_counts`. Like a camera's, a pixel stops at 65,535."""
    expected = expected_counts(views=views, size=size, counts_per_view=counts_per_view)
    return np.minimum(np.random.default_rng(seed).poisson(expected), 65535).astype(np.uint16)
