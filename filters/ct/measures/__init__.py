"""Measures of image quality, as a CT physicist takes them. Images are in HU; frequencies are in cycles per mm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from ..arrays import Mask

Image = NDArray[Any]
Curve = NDArray[np.float64]
Range = tuple[float, float]

SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)
TISSUES_HU: dict[str, Range] = {
    "lung": (-950, -650),
    "fat": (-150, -50),
    "soft tissue": (0, 200),
    "bone": (250, 2000),
}


def psnr_db(image: Image, reference: Image, window_hu: Range = SOFT_TISSUE_WINDOW_HU) -> float:
    """Peak signal-to-noise ratio of what a display window shows; infinite if it shows no difference."""
    error = np.mean((_shown(image, window_hu) - _shown(reference, window_hu)) ** 2)
    return float(-10 * np.log10(error)) if error else np.inf


def ssim(image: Image, reference: Image, window_hu: Range = SOFT_TISSUE_WINDOW_HU, side: int = 7) -> float:
    """Mean structural similarity (Wang and others, 2004) of what a display window shows, over squares of a side."""
    first, second = _shown(image, window_hu), _shown(reference, window_hu)
    if min(first.shape) < side:
        raise ValueError(f"SSIM needs an image of at least {side}×{side} pixels; got {first.shape}")

    def mean(values: Curve) -> Curve:
        inside = tuple(slice(side // 2, length - side // 2) for length in values.shape)
        return np.asarray(ndimage.uniform_filter(values, side)[inside])

    mean_first, mean_second, unbiased = mean(first), mean(second), side**2 / (side**2 - 1)
    product, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = unbiased * (mean(first * second) - product)
    variances = unbiased * (mean(first**2 + second**2) - squares)
    brightness = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float(np.mean(brightness * (2 * covariance + 0.03**2) / (variances + 0.03**2)))


def _shown(hu: Image, window_hu: Range) -> Curve:
    """Clipped to the window, in units of its width. Water stays at 0, as is usual for SSIM on CT."""
    return np.asarray(np.clip(np.asarray(hu, float), *window_hu) / (window_hu[1] - window_hu[0]))


def tissue_mask(hu: Image, tissue_hu: Range, margin: int = 3) -> Mask:
    """The pixels inside the body that lie at least `margin` pixels deep in a tissue."""
    smooth = ndimage.gaussian_filter(np.asarray(hu, np.float32), 2)
    body = ndimage.binary_fill_holes(smooth > -500)
    tissue = body & (smooth >= tissue_hu[0]) & (smooth <= tissue_hu[1])
    return np.asarray(ndimage.minimum_filter(tissue, 2 * margin + 1, mode="constant"))


def hu_shifts(before: Image, after: Image) -> dict[str, float]:
    """How far the mean of each tissue in TISSUES_HU moved. Tissues that the slice lacks are left out."""
    change = np.asarray(after, float) - before
    masks = {name: tissue_mask(before, tissue_hu) for name, tissue_hu in TISSUES_HU.items()}
    return {name: float(change[mask].mean()) for name, mask in masks.items() if mask.sum() >= 200}


@dataclass(frozen=True)
class NoiseSpectrum:
    """A noise power spectrum, averaged over directions, up to the Nyquist frequency."""

    frequency: Curve
    power: Curve  # HU² mm²
    sd_hu: float

    @property
    def mean_frequency(self) -> float:
        """The usual summary of texture (AAPM TG-233's f_av): the lower it is, the blotchier the noise."""
        return float(self.frequency @ self.power / self.power.sum()) if self.power.any() else 0.0


def uniform_regions(hu: Image, side: int = 32, most: int = 8) -> list[tuple[slice, slice]]:
    """The most uniform squares of fat or soft tissue, none overlapping; perhaps none at all."""
    if min(hu.shape) < side:
        return []
    smooth = ndimage.gaussian_filter(np.asarray(hu, np.float32), 2)
    step = max(side // 4, 1)
    squares = sliding_window_view(smooth, (side, side))[::step, ::step]
    lowest, highest = squares.min(axis=(2, 3)), squares.max(axis=(2, 3))
    unevenness = np.where((lowest > -200) & (highest < 300), highest - lowest, np.inf)
    limit, apart = min(1.5 * unevenness.min(), 100), (side - 1) // step
    regions: list[tuple[slice, slice]] = []
    while len(regions) < most and unevenness.min() <= limit:
        row, column = (int(index) for index in np.unravel_index(unevenness.argmin(), unevenness.shape))
        regions.append((slice(row * step, row * step + side), slice(column * step, column * step + side)))
        unevenness[max(row - apart, 0) : row + apart + 1, max(column - apart, 0) : column + apart + 1] = np.inf
    return regions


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


def disc(shape: tuple[int, ...], centre: tuple[float, float], diameter: float) -> Curve:
    """A disc of height 1, with the soft edge that a scanner gives it. Lengths are in pixels."""
    distance = np.hypot(np.arange(shape[0])[:, None] - centre[0], np.arange(shape[1]) - centre[1])
    return np.asarray(0.5 - 0.5 * np.tanh(np.clip((distance - diameter / 2) / 0.8, -20, 20)))


def insert_lesions(
    hu: Image,
    spacing_mm: float,
    diameter_mm: float,
    contrast_hu: float,
    rng: np.random.Generator,
    *,
    tissue_hu: Range = TISSUES_HU["soft tissue"],
    most: int = 12,
) -> Curve:
    """The HU to add to a slice to put round lesions well apart in a tissue; all zero if there is no room."""
    diameter = diameter_mm / spacing_mm
    reach = int(diameter / 2) + 4
    places = np.argwhere(tissue_mask(hu, tissue_hu, margin=reach))
    lesion, added = disc((2 * reach + 1,) * 2, (reach, reach), diameter), np.zeros(hu.shape)
    for _ in range(most):
        if not len(places):
            break
        row, column = places[rng.integers(len(places))]
        added[row - reach : row + reach + 1, column - reach : column + reach + 1] += contrast_hu * lesion
        places = places[np.abs(places - (row, column)).max(axis=1) > 2 * reach + 12]
    return added


def contrast_kept(denoise: Callable[[Image], Image], hu: Image, added: Image, denoised: Image | None = None) -> float:
    """The share of added lesions' contrast that survives a filter; NaN if nothing was added.

    It is the least-squares scale of the filter's response to them. Pass `denoised` if `denoise(hu)` is at hand.
    """
    if not added.any():
        return np.nan
    response = np.asarray(denoise(hu + added), float) - (denoise(hu) if denoised is None else denoised)
    return float(np.vdot(response, added) / np.vdot(added, added))


@dataclass(frozen=True)
class Transfer:
    """A task transfer function: the MTF that an edge of one contrast meets."""

    frequency: Curve
    response: Curve

    @property
    def f50(self) -> float:
        """Where the response first falls to a half; NaN if it never does."""
        below = int(np.argmax(self.response < 0.5))
        if below == 0:
            return np.nan
        return float(np.interp(0.5, self.response[[below, below - 1]], self.frequency[[below, below - 1]]))


def task_transfer(mean_image: Image, centre: tuple[float, float], radius: float, spacing_mm: float) -> Transfer:
    """From the edge of a round insert in the mean of many scans (AAPM TG-233). Centre and radius are in pixels."""
    reach, bins_per_pixel = min(radius - 2, 10), 5
    rows, columns = np.indices(mean_image.shape)
    outside = np.hypot(rows - centre[0], columns - centre[1]) - radius
    near = np.abs(outside) < reach
    bins = ((outside[near] + reach) * bins_per_pixel).astype(int)
    counts = np.bincount(bins)
    places, levels = (
        np.bincount(bins, values[near])[counts > 0] / counts[counts > 0] for values in (outside, mean_image)
    )
    edge = np.interp(np.arange(-reach, reach, 1 / bins_per_pixel), places, levels)
    line = np.diff(edge)
    taper = np.clip(2 - 2 * np.abs(np.linspace(-1, 1, len(line))), 0, 1)  # the tails hold only noise
    response = np.abs(np.fft.rfft(line * taper, 128 * bins_per_pixel))[:129]
    return Transfer(np.arange(129) / (128 * spacing_mm), response / response[0])
