"""Parallel-hole projection and its transpose, without attenuation or blur.

Volumes are (voxels, slices) and sinograms (views, bins, slices). Slices come last because they all share one geometry,
so each step of a kernel is a vector operation.
"""

import numpy as np

from ..cache import kernel
from .frames import Floats, Mask, Singles


class Projector:
    """A voxel at (y, x) from the axis lands at x cos θ + y sin θ + `offset` from the detector's middle."""

    def __init__(self, field: Mask, angles_deg: Floats, bins: int, offset: float = 0) -> None:
        """`field` marks the voxels of a slice that are used. The axis runs through its middle."""
        self.field, self.bins = field, bins
        rows, columns = np.nonzero(field)
        self._voxels = np.stack([rows - (field.shape[0] - 1) / 2, columns - (field.shape[1] - 1) / 2], axis=1)
        radians = np.radians(angles_deg)
        self._views = np.stack([np.sin(radians), np.cos(radians), np.full(len(radians), (bins - 1) / 2 + offset)], 1)

    def forward(self, volume: Singles) -> Singles:
        sinogram = np.zeros((len(self._views), self.bins + 2, volume.shape[1]), np.float32)
        _spread(np.ascontiguousarray(volume, np.float32), self._voxels, self._views, sinogram)
        return sinogram[:, 1:-1]

    def back(self, sinogram: Singles) -> Singles:
        padded = np.zeros((len(self._views), self.bins + 2, sinogram.shape[2]), np.float32)
        padded[:, 1:-1] = sinogram
        volume = np.zeros((len(self._voxels), sinogram.shape[2]), np.float32)
        _gather(padded, self._voxels, self._views, volume)
        return volume

    def on_grid(self, volume: Singles) -> Singles:
        """The volume as (y, x, slices), with zeros outside the field."""
        grid = np.zeros((*self.field.shape, volume.shape[1]), np.float32)
        grid[self.field] = volume
        return grid


def disc(side: int, radius: float) -> Mask:
    """The voxels of a square slice that lie within `radius` of its middle."""
    across = np.arange(side) - (side - 1) / 2
    inside: Mask = np.hypot(across, across[:, None]) <= radius
    return inside


# A sinogram has a spare bin at each end here, for the share of a voxel that falls off the detector.
# The kernels index whole arrays, since taking a row of one costs more than the arithmetic on it.


@kernel()
def _spread(volume: Singles, voxels: Floats, views: Floats, sinogram: Singles) -> None:
    for view in range(len(views)):
        for voxel in range(len(voxels)):
            place = voxels[voxel, 0] * views[view, 0] + voxels[voxel, 1] * views[view, 1] + views[view, 2] + 1
            if 0 <= place < sinogram.shape[1] - 1:
                left = int(place)
                share = np.float32(place - left)
                for index in range(volume.shape[1]):
                    sinogram[view, left, index] += volume[voxel, index] - share * volume[voxel, index]
                for index in range(volume.shape[1]):
                    sinogram[view, left + 1, index] += share * volume[voxel, index]


@kernel()
def _gather(sinogram: Singles, voxels: Floats, views: Floats, volume: Singles) -> None:
    for view in range(len(views)):
        for voxel in range(len(voxels)):
            place = voxels[voxel, 0] * views[view, 0] + voxels[voxel, 1] * views[view, 1] + views[view, 2] + 1
            if 0 <= place < sinogram.shape[1] - 1:
                left = int(place)
                share = np.float32(place - left)
                for index in range(volume.shape[1]):
                    first, second = sinogram[view, left, index], sinogram[view, left + 1, index]
                    volume[voxel, index] += first + share * (second - first)
