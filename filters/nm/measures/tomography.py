"""A plain parallel-hole camera and its reconstruction, to see projections as their reader does.

Volumes are (slices, y, x) and views (views, slices, bins). A voxel at (y, x) from the middle of its slice lands at
x cos θ + y sin θ from the middle of the detector. Neither attenuation nor blur is modelled.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..frames import Floats, Singles, as_counts, as_stack
from ..projector import Projector, disc


def project(volume: ArrayLike, angles_deg: ArrayLike) -> Floats:
    """The views of a volume with square slices. Each holds the volume's total, less what falls off the detector."""
    slices = as_stack(volume, "the volume")
    if slices.shape[1] != slices.shape[2]:
        raise ValueError(f"the volume's slices must be square, not {slices.shape[1]}×{slices.shape[2]}")
    used = np.asarray(slices.any(axis=0))
    projector = Projector(used, np.atleast_1d(np.asarray(angles_deg, np.float64)), slices.shape[2])
    return np.ascontiguousarray(projector.forward(slices[:, used].T.astype(np.float32)).swapaxes(1, 2), np.float64)


def osem(
    views: ArrayLike, angles_deg: ArrayLike, *, iterations: int = 4, subsets: int = 8, blur_sd_pixels: float = 0.6
) -> Singles:
    """Reconstruct by ordered-subset expectation maximisation, then smooth by a Gaussian.

    Slices are reconstructed independently, so a few rows of the views may be given. Subsets hold at least four views.
    """
    counts, angles = as_counts(views), np.asarray(angles_deg, np.float64)
    if angles.shape != counts.shape[:1]:
        raise ValueError(f"there are {len(counts)} views, but the angles have the shape {angles.shape}")
    _, slices, bins = counts.shape
    field = disc(bins, max(bins / 2 - 1, 1))
    subsets = max(min(subsets, len(counts) // 4), 1)
    order = np.argsort(angles % 360, kind="stable")
    members = [order[first::subsets] for first in range(subsets)]
    projectors = [Projector(field, angles[subset], bins) for subset in members]
    measured = [np.ascontiguousarray(counts[subset].swapaxes(1, 2), np.float32) for subset in members]
    volume = np.full((field.sum(), slices), counts.mean() / bins, np.float32)
    for _ in range(iterations):
        for projector, sinogram in zip(projectors, measured, strict=True):
            volume *= projector.back(sinogram / (projector.forward(volume) + np.float32(1e-9))) / len(sinogram)
            volume[volume < 1e-12] = 0  # on their way to zero they would turn denormal, and slow
    smooth: Singles = ndimage.gaussian_filter(projectors[0].on_grid(volume).transpose(2, 0, 1), blur_sd_pixels)
    return smooth
