"""A simulated SPECT camera with the faults of a real one. It shares no code with the filter's own projector.

Volumes are (slices, y, x) and views (views, slices, bins). The patient is an elliptical cylinder around the axis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, sparse

from quietscan.filters.nm.frames import Floats, Mask
from quietscan.filters.search import FWHM_PER_SD

_LAYERS = 3  # depths at which the blur is computed; it is interpolated between them
_SUBSETS, _ITERATIONS, _SMOOTHING_SD_PIXELS = 6, 5, 0.6


@dataclass(frozen=True, eq=False)
class Camera:
    angles_deg: Floats
    bins: int = 64
    pixel_mm: float = 6.0
    body_mm: tuple[float, float] = (120, 170)  # its radii along y and x
    attenuation_per_cm: float = 0.0
    blur_fwhm_mm: tuple[float, float] = (11, 11)  # at the near and the far side of the body
    offset_pixels: float = 0.0  # of the centre of rotation
    focal_length_mm: float = np.inf  # of a fan beam, from the axis

    @cached_property
    def grid_mm(self) -> Floats:
        """The y and the x of each voxel of a slice."""
        return (np.indices((self.bins, self.bins)) - (self.bins - 1) / 2) * self.pixel_mm

    def body(self, share: float = 1) -> Mask:
        """The voxels of a slice within this share of the body's radii."""
        inside: Mask = np.hypot(self.grid_mm[0] / self.body_mm[0], self.grid_mm[1] / self.body_mm[1]) <= share
        return inside

    def project(self, volume: Floats) -> Floats:
        """The expected counts of the activity within the body."""
        voxels, views = volume[:, self.body()].T, np.zeros((len(self.angles_deg), len(volume), self.bins))
        for matrix, fwhm_mm in zip(self._layers, np.linspace(*self.blur_fwhm_mm, _LAYERS), strict=True):
            sharp = (matrix @ voxels).reshape(len(views), self.bins, -1).swapaxes(1, 2)
            sd = fwhm_mm / FWHM_PER_SD / self.pixel_mm
            # Sharing a voxel between two bins has blurred across already, by a variance of 1/6.
            views += ndimage.gaussian_filter(sharp, (0, sd, np.sqrt(max(sd**2 - 1 / 6, 0))))
        return views

    def reconstruct(self, views: Floats) -> Floats:
        """OSEM that knows the geometry and the attenuation but not the blur, then a light Gaussian."""
        measured = np.ascontiguousarray(views.swapaxes(1, 2), np.float32)
        voxels = np.ones((self.body().sum(), views.shape[1]), np.float32)
        for _ in range(_ITERATIONS):
            for first, (matrix, sensitivity) in enumerate(self._subsets):
                ratio = measured[first::_SUBSETS].reshape(-1, views.shape[1]) / (matrix @ voxels + np.float32(1e-6))
                voxels *= matrix.T @ ratio / sensitivity
                voxels[voxels < 1e-12] = 0  # on their way to zero they would turn denormal, and slow
        volume = np.zeros((views.shape[1], self.bins, self.bins))
        volume[:, self.body()] = voxels.T
        smooth: Floats = ndimage.gaussian_filter(volume, _SMOOTHING_SD_PIXELS)
        return smooth

    @cached_property
    def _layers(self) -> list[sparse.csr_array]:
        """For each depth, the matrix from the body's voxels to the bins of all views."""
        y, x = self.grid_mm[:, self.body()]
        radians = np.radians(self.angles_deg)[:, None]
        sin, cos = np.sin(radians), np.cos(radians)
        towards_head = y * cos - x * sin
        across = (x * cos + y * sin) / (1 + towards_head / self.focal_length_mm)
        place = across / self.pixel_mm + (self.bins - 1) / 2 + self.offset_pixels
        left = np.floor(place).astype(int)
        # The path to the skin is where the ray, in units of the body's radii, meets the unit circle.
        (py, px), (dy, dx) = (y / self.body_mm[0], x / self.body_mm[1]), (cos / self.body_mm[0], -sin / self.body_mm[1])
        along, speed = py * dy + px * dx, dy**2 + dx**2
        path_mm = (np.sqrt(np.maximum(along**2 + speed * (1 - py**2 - px**2), 0)) - along) / speed
        reaching = np.exp(-self.attenuation_per_cm * path_mm / 10)
        depth = (1 - towards_head / max(self.body_mm)) / 2 * (_LAYERS - 1)
        bins, shares = np.stack([left, left + 1]), np.stack([1 - place + left, place - left]) * reaching
        _, views, voxels = np.broadcast_arrays(bins, np.arange(len(radians))[:, None], np.arange(len(y)))
        layers = []
        for layer in range(_LAYERS):
            weights = shares * np.maximum(1 - np.abs(depth - layer), 0)
            seen = (bins >= 0) & (bins < self.bins) & (weights > 0)
            entries = weights[seen].astype(np.float32), ((views * self.bins + bins)[seen], voxels[seen])
            layers.append(sparse.csr_array(entries, shape=(len(radians) * self.bins, len(y))))
        return layers

    @cached_property
    def _subsets(self) -> list[tuple[sparse.csr_array, Floats]]:
        rows = np.arange(len(self.angles_deg) * self.bins).reshape(-1, self.bins)
        whole = sum(self._layers[1:], self._layers[0])
        matrices = [whole[rows[first::_SUBSETS].ravel()] for first in range(_SUBSETS)]
        return [(matrix, np.maximum(matrix.sum(axis=0), 1e-6)[:, None]) for matrix in matrices]
