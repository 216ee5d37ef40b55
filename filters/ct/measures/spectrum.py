"""The noise power spectrum, and squares in which to measure it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..arrays import Mask
from ..denoise import estimate_noise
from .types import Curve, Image, Square

_MOST_STRUCTURE = 0.75  # of a square's SD that survives smoothing; noise alone leaves 0.15 to 0.6
_LOWEST_PEAK = 0.2  # cycles per mm
_MOST_OF_NOISE = 1.6  # a square with a larger SD, over the slice's noise, holds vessels or edges


@dataclass(frozen=True)
class NoiseSpectrum:
    """A noise power spectrum, averaged over directions, up to the Nyquist frequency."""

    frequency: Curve
    power: Curve  # HU² mm²
    sd_hu: float

    def power_at(self, frequency: Image) -> Image:
        """The first ring is left out, since taking a surface from each square empties it."""
        return np.asarray(np.interp(frequency, self.frequency[1:], self.power[1:]))

    def without_anatomy(self) -> "NoiseSpectrum":
        """For a patient's spectrum. Back-projected noise falls to zero along a ramp; what lies above is anatomy."""
        # The steepest ramp is that of a soft kernel, whose spectrum f exp(-f² / 2 p²) has its peak at p.
        ramp = self.power_at(np.array(_LOWEST_PEAK)) * np.minimum(np.exp(0.5) * self.frequency / _LOWEST_PEAK, 1)
        power = np.where(self.frequency < _LOWEST_PEAK, np.minimum(self.power, ramp), self.power)
        share = power @ self.frequency / (self.power @ self.frequency) if self.power[1:].any() else 1
        return NoiseSpectrum(self.frequency, power, self.sd_hu * float(np.sqrt(share)))

    @property
    def mean_frequency(self) -> float:
        """The usual summary of texture (AAPM TG-233's f_av): the lower it is, the blotchier the noise."""
        return float(self.frequency @ self.power / self.power.sum()) if self.power.any() else 0.0

    @property
    def peak_frequency(self) -> float:
        return float(self.frequency[ndimage.gaussian_filter1d(self.power, 1).argmax()])


def central_squares(allowed: Mask, centre: tuple[float, float], side: int, most: int) -> list[Square]:
    """Squares that do not overlap, nearest the centre first. `allowed` is true where a square's middle may lie."""
    step, half = max(side // 4, 1), side // 2
    axes = [np.arange(half, length - side + half + 1) for length in allowed.shape]
    rows, columns = (axis[(axis - round(at)) % step == 0] for axis, at in zip(axes, centre, strict=True))
    distance = np.where(
        allowed[np.ix_(rows, columns)], np.hypot(rows[:, None] - centre[0], columns - centre[1]), np.inf
    )
    squares: list[Square] = []
    while len(squares) < most and np.isfinite(distance).any():
        down, across = np.unravel_index(distance.argmin(), distance.shape)
        top, left = int(rows[down]) - half, int(columns[across]) - half
        squares.append((slice(top, top + side), slice(left, left + side)))
        distance[np.ix_(abs(rows - rows[down]) < side, abs(columns - columns[across]) < side)] = np.inf
    return squares


def uniform_regions(hu: Image, side: int = 32, most: int = 8) -> list[Square]:
    """Squares of fat or soft tissue with the least anatomy in them, none overlapping; perhaps none at all.

    A square's structure is judged against its own noise, and of those that pass the most central are taken. Taking
    the flattest instead would take the quietest, which lie at the body's edge, and the noise would read low.
    """
    if min(hu.shape) < side:
        return []
    image = np.clip(np.asarray(hu, np.float32), -1000, 1000)
    smooth = ndimage.gaussian_filter(image, 2)

    def variance(values: Image) -> Image:
        return np.asarray(ndimage.uniform_filter(values**2, side) - ndimage.uniform_filter(values, side) ** 2).clip(0)

    tissue = ndimage.minimum_filter((smooth > -200) & (smooth < 300), side, mode="constant")
    whole = variance(image)
    tissue &= whole <= (_MOST_OF_NOISE * estimate_noise(hu)) ** 2 + 1
    if not tissue.any():
        return []
    structure = np.where(tissue, np.sqrt(variance(smooth) / (whole + 0.1)), np.inf)
    limit = min(1.1 * np.percentile(structure[tissue], 1) + 0.05, _MOST_STRUCTURE)
    return central_squares(structure <= limit, ndimage.center_of_mass(smooth > -500), side, most)


def noise_power_spectrum(regions: Sequence[Image] | Image, spacing_mm: float) -> NoiseSpectrum:
    """The spectrum of equal squares of a uniform object, each less its best-fitting quadratic surface."""
    squares = np.asarray(regions, float)
    if squares.ndim != 3 or not len(squares) or squares.shape[1] != squares.shape[2] or squares.shape[1] < 4:
        raise ValueError(f"need one or more squares of at least 4×4 pixels; got shape {squares.shape}")
    side = squares.shape[1]
    y, x = np.indices((side, side)).reshape(2, -1) / side
    trends, _ = np.linalg.qr(np.stack([np.ones_like(x), x, y, x * x, x * y, y * y], axis=1))
    flat = squares.reshape(len(squares), -1)
    noise = (flat - flat @ trends @ trends.T).reshape(squares.shape)
    power = np.mean(np.abs(np.fft.fft2(noise)) ** 2, axis=0) * (spacing_mm / side) ** 2
    cycles = np.fft.fftfreq(side, 1 / side)
    ring = np.rint(np.hypot(cycles[:, None], cycles)).astype(int).ravel()
    by_ring = (np.bincount(ring, power.ravel()) / np.bincount(ring))[: side // 2 + 1]
    return NoiseSpectrum(np.arange(len(by_ring)) / (side * spacing_mm), by_ring, float(noise.std()))
