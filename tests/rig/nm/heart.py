"""A gated perfusion SPECT, and the ejection fraction that a workstation would find in it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from quietscan.filters.nm import Spect

from .camera import Camera
from .node import written

_CENTRE_MM = np.array([0, -30, 25])  # from the middle of the volume
_WALL_MM, _ELONGATION, _UPTAKE = 9, 1.5, 13  # the wall in diastole; the long axis runs along x
_SYSTOLE = 3 / 8  # of the cycle


@dataclass(frozen=True, eq=False)
class Heart:
    """The left ventricle is an ellipsoid, whose wall thickens as it contracts."""

    camera: Camera
    radius_mm: float  # of the cavity in diastole
    fraction: float
    gates: int = 8
    counts: float = 100  # in the brightest pixel, over all gates

    @cached_property
    def expected(self):
        """(gates, views, slices, bins)."""
        camera = self.camera
        z, y, x = (np.indices(self._shape).T * camera.pixel_mm - self._centre * camera.pixel_mm).T
        distance_mm = np.sqrt(z**2 + y**2 + (x / _ELONGATION) ** 2)
        phases = np.interp(np.arange(self.gates) / self.gates, (0, _SYSTOLE, 1), (0, 0.5, 1))
        views = []
        for volume in 1 - self.fraction * np.sin(np.pi * phases) ** 2:
            inner = self.radius_mm * np.cbrt(volume)
            outer = np.cbrt(inner**3 + (self.radius_mm + _WALL_MM) ** 3 - self.radius_mm**3)
            within = [np.clip((edge - distance_mm) / camera.pixel_mm + 0.5, 0, 1) for edge in (outer, inner)]
            views.append(camera.project(camera.body() * (1 + _UPTAKE * (within[0] - within[1]))))
        return np.array(views) * self.counts / np.sum(views, axis=0).max()

    def ejection_fraction(self, gates):
        """In per cent, from the middle of the wall along rays from the centre, less half a wall."""
        rays = np.random.default_rng(0).normal(size=(3, 300, 1))
        rays *= np.array([1, 1, _ELONGATION])[:, None, None] / np.linalg.norm(rays, axis=0)
        steps_mm = np.arange(1, self.radius_mm + 30)
        places = self._centre[:, None, None] + rays * steps_mm / self.camera.pixel_mm
        volumes = []
        for gate in 0, round(_SYSTOLE * self.gates):
            smooth = ndimage.gaussian_filter(self.camera.reconstruct(gates[gate]), 0.6)
            profiles = ndimage.map_coordinates(smooth, places)
            wall = np.maximum(profiles - 0.6 * profiles.max(axis=1, keepdims=True), 0)
            volumes.append(np.mean(((wall * steps_mm).sum(axis=1) / wall.sum(axis=1) - _WALL_MM / 2) ** 3))
        return 100 * (1 - volumes[1] / volumes[0])

    def filtered(self, seed=0):
        """For one acquisition: the ejection fraction before and after, and the share of the error that is left."""
        raw = np.random.default_rng(seed).poisson(self.expected)
        result = written(raw, Spect(self.camera.angles_deg), self.camera.pixel_mm)
        error = np.linalg.norm(result - self.expected) / np.linalg.norm(raw - self.expected)
        return self.ejection_fraction(raw), self.ejection_fraction(result), error

    @property
    def _shape(self):
        return round(2 * (self.radius_mm + 30) / self.camera.pixel_mm), self.camera.bins, self.camera.bins

    @property
    def _centre(self):
        return (np.array(self._shape) - 1) / 2 + _CENTRE_MM / self.camera.pixel_mm
