"""A round rod in the mean of some slices: where there may be one, and the disc that fits it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft, ndimage, special

from ..arrays import Mask
from .intervals import SECTORS, sector_of
from .section import Section, robust_sd, smoothing_pixels
from .types import Curve, Image, Square

LEAST_SDS, LEAST_HU = 4, 1.5  # for an edge to count
_RADII_MM = np.arange(3.1, 32.5, 1.3)  # the first and the last only catch what is too small or too large
_SEARCH_PIXEL_MM, _BAND_MM, _SOFTEST_EDGE_MM, _EDGE_REACH_MM = 1.4, 3, 1.5, 8
_LEAST_NOISE_HU = 0.25  # so that a simulation without noise has thresholds too


@dataclass(frozen=True)
class Insert:
    """Lengths are in pixels."""

    centre: tuple[float, float]
    radius: float
    reach: float  # how far to either side of its edge there is nothing else
    slices: tuple[int, ...]  # those that it passes right through
    contrast_hu: float
    clarity: float = 0  # the step at its edge, in SDs of what noise and shading make of it

    @property
    def is_sure(self) -> bool:
        """Whether another scan like this one would show it too."""
        return self.clarity >= 2 * LEAST_SDS

    @property
    def span(self) -> range:
        return range(self.slices[0], self.slices[-1] + 1)

    @property
    def box(self) -> Square:
        down, across = (slice(max(int(at - 2 * self.radius), 0), int(at + 2 * self.radius) + 2) for at in self.centre)
        return down, across

    def offsets(self, shape: tuple[int, ...]) -> tuple[Image, ...]:
        """Down and across from the centre, for the pixels of `box`."""
        down, across = (np.arange(n)[part] - at for n, part, at in zip(shape, self.box, self.centre, strict=True))
        return np.broadcast_arrays(down[:, None], across)

    def distances(self, shape: tuple[int, ...]) -> Image:
        return np.asarray(np.hypot(*self.offsets(shape)))

    def core(self, shape: tuple[int, ...]) -> Mask:
        """Where in `box` its CT number is read: the middle 60% of its diameter."""
        return self.distances(shape) <= 0.6 * self.radius

    def surround(self, shape: tuple[int, ...]) -> Mask:
        outside = self.distances(shape) - self.radius
        return (outside >= 0.5 * self.reach) & (outside <= self.reach)


@dataclass(frozen=True)
class Slab:
    """The mean of some slices."""

    hu: Image
    outline: Mask
    noise_hu: float  # the SD of white noise that would hide a rod as well

    @classmethod
    def of(cls, images: Sequence[Image], sections: Sequence[Section], spacing_mm: float) -> "Slab":
        hu = np.asarray(sum(images) / len(images), np.float32)
        outline = np.asarray(2 * sum(section.outline.astype(np.int16) for section in sections) > len(sections))
        if not outline.any():
            return cls(hu, outline, np.inf)
        (box,), width = ndimage.find_objects(outline.astype(np.int8)), smoothing_pixels(spacing_mm)
        fine = ndimage.gaussian_filter(hu[box], width, truncate=3)
        band = fine - ndimage.gaussian_filter(fine, 3**0.5 * width, truncate=3)
        # This band passes 0.45 / (4π width²) of white noise's variance.
        noise_hu = robust_sd(band[outline[box]][::7]) * width * np.sqrt(4 * np.pi / 0.45)
        return cls(hu, outline, max(noise_hu, _LEAST_NOISE_HU))

    def edge_sd_hu(self, radius_mm: float | Curve, spacing_mm: float) -> Curve:
        """Of the step between the bands on either side of a circle."""
        return np.asarray(self.noise_hu * spacing_mm / np.sqrt(np.pi * radius_mm * _BAND_MM))


@lru_cache(maxsize=2)
def _templates(side: int, pixel_mm: float) -> Image:
    """For each radius, the spectrum of the mean of a band just inside it less that of a band just outside."""
    frequency = np.hypot(fft.fftfreq(side, pixel_mm)[:, None], fft.rfftfreq(side, pixel_mm)) + 1e-9
    radii = np.add.outer([-_BAND_MM, 0, _BAND_MM], _RADII_MM)[..., None, None]
    discs = radii * special.j1(2 * np.pi * radii * frequency) / frequency
    inner, outer = np.diff(discs, axis=0) / np.diff(np.pi * radii**2, axis=0)
    return np.asarray(inner - outer, np.float32)


def guesses(slab: Slab, slices: tuple[int, ...], spacing_mm: float) -> Iterator[Insert]:
    """Where there may be a circular edge of any size, clearest first."""
    if not slab.outline.any():
        return
    (box,), step = ndimage.find_objects(slab.outline.astype(np.int8)), max(round(_SEARCH_PIXEL_MM / spacing_mm), 1)
    inside = ndimage.minimum_filter(slab.outline[box], 2 * step + 1, mode="constant")
    flat = np.where(inside, slab.hu[box] - np.median(slab.hu[box][slab.outline[box]]), 0)
    coarse = ndimage.uniform_filter(flat, step, origin=-(step // 2))[::step, ::step]
    side = fft.next_fast_len(-(-max(coarse.shape) // 16) * 16, real=True)
    responses = fft.irfft2(fft.rfft2(coarse, (side, side)) * _templates(side, step * spacing_mm), (side, side))
    responses, radii = responses[:, : coarse.shape[0], : coarse.shape[1]], _RADII_MM / spacing_mm
    clarity = np.abs(responses) / slab.edge_sd_hu(_RADII_MM, spacing_mm)[:, None, None].astype(np.float32)
    is_peak = (clarity == ndimage.maximum_filter(clarity, 3)) & (clarity > LEAST_SDS) & inside[::step, ::step]
    is_peak[[0, -1]] = False
    for size, *place in np.argwhere(is_peak)[np.argsort(-clarity[is_peak])]:
        row, column = step * np.array(place) + (step - 1) / 2 + (box[0].start, box[1].start)
        yield Insert((row, column), radii[size], radii[size], slices, float(responses[size, *place]))


def _steps(insert: Insert, slab: Slab, gap: float, width: float, sectors: int) -> tuple[Curve, float]:
    """In each sector, how far a band inside its edge stands out from one outside. Also the SD of their mean."""
    down, across = insert.offsets(slab.hu.shape)
    outside = np.sqrt(down**2 + across**2) - insert.radius
    means, variance = [], 0.0
    for side in (-1, 1):
        band = (side * outside > gap) & (side * outside < gap + width) & slab.outline[insert.box]
        sector = sector_of(down[band], across[band]) * sectors // SECTORS
        counts = np.bincount(sector, minlength=sectors)
        means.append(np.bincount(sector, slab.hu[insert.box][band], sectors) / np.where(counts, counts, np.nan))
        variance += slab.noise_hu**2 / max(len(sector), 1)
    return np.sign(insert.contrast_hu) * (means[0] - means[1]), variance**0.5


def stands_out(guess: Insert, slab: Slab, spacing_mm: float) -> bool:
    """In every direction, as a streak or a neighbour's edge does not."""
    steps = _steps(guess, slab, 0, _BAND_MM / spacing_mm, 6)[0]
    return bool(steps.min() > 0.25 * steps.mean() > 0)


def is_solid(rod: Insert, slab: Slab, spacing_mm: float) -> bool:
    """Whether its middle has its contrast too. A fastener's thin ring has an edge all round, and nothing within."""
    hu, shape = slab.hu[rod.box], slab.hu.shape
    beyond = slab.outline[rod.box] & (rod.distances(shape) > rod.radius + _BAND_MM / spacing_mm)
    return bool(beyond.any() and (hu[rod.core(shape)].mean() - np.median(hu[beyond])) / rod.contrast_hu > 0.6)


def fitted(guess: Insert, slab: Slab, spacing_mm: float, least_sds: float) -> Insert | None:
    """The disc on a slope that best explains the pixels around a guess, if its edge is clear by so many SDs.

    A rod gains nearly all its contrast at its edge, and about equally all round. Shading does neither.
    """
    hu, distances = slab.hu[guess.box], guess.distances(slab.hu.shape)
    near = slab.outline[guess.box] & (distances < guess.radius + max(0.5 * guess.radius, 3))
    if near.sum() < 0.5 * np.pi * guess.radius**2:
        return None
    down, across = (offset[near] for offset in guess.offsets(slab.hu.shape))
    values, ones = hu[near] - np.median(hu[near]), np.ones_like(down)

    def misfit(model: Curve) -> tuple[Curve, Curve]:
        row, column, radius, blur, contrast = model[:5]
        distance = np.sqrt((down - row) ** 2 + (across - column) ** 2) + 1e-9
        depth = (radius - distance) / blur
        rise = contrast * np.exp(-np.minimum(depth**2, 50) / 2) / (np.sqrt(2 * np.pi) * blur)
        by_shape = [rise * (down - row) / distance, rise * (across - column) / distance, rise, -rise * depth]
        gradient = np.array([*by_shape, special.ndtr(depth), ones, down, across])
        return model[4:] @ gradient[4:] - values, gradient

    softest, size = max(_SOFTEST_EDGE_MM / spacing_mm, 0.8), guess.radius
    least, most = np.array([[-size, -size, 0.5 * size, 0.3], [size, size, 1.5 * size, softest]])
    model, left = _least_squares(misfit, np.array([0, 0, size, 0.6 * softest, guess.contrast_hu, 0, 0, 0]), least, most)
    row, column, radius, _, contrast = map(float, model[:5])
    insert = Insert((guess.centre[0] + row, guess.centre[1] + column), radius, radius, guess.slices, contrast)
    steps, sd_hu = _steps(insert, slab, 0.7 / spacing_mm, max(2 / spacing_mm, 1.5), SECTORS)
    clarity = float(steps.mean() / max(sd_hu, 0.45 * steps.std()))
    if not (clarity > least_sds and steps.mean() > 0.7 * abs(contrast) and abs(contrast) > LEAST_HU):
        return None
    unexplained, width = np.zeros(hu.shape), smoothing_pixels(spacing_mm)
    unexplained[near], smoothed_noise = left, slab.noise_hu / np.sqrt(4 * np.pi) / width
    if ndimage.gaussian_filter(unexplained, width)[near].std() > 0.025 * abs(contrast) + 1.5 * smoothed_noise:
        return None
    return replace(insert, reach=_clear_reach(insert, slab, 5 * smoothed_noise, spacing_mm), clarity=clarity)


def _least_squares(
    misfit: Callable[[Curve], tuple[Curve, Curve]], model: Curve, least: Curve, most: Curve
) -> tuple[Curve, Curve]:
    """Levenberg-Marquardt, with bounds on the first parameters. Returns the model and its misfit.

    SciPy's bounded solver takes ten times as long, and a whole phantom needs a thousand fits.
    """
    (left, gradient), damping = misfit(model), 1e-3
    for _ in range(12):
        normal = gradient @ gradient.T
        trial = model - np.linalg.solve(normal + np.diag(damping * normal.diagonal() + 1e-9), gradient @ left)
        trial[: len(least)] = trial[: len(least)].clip(least, most)
        new_left, new_gradient = misfit(trial)
        gain = 1 - new_left @ new_left / (left @ left + 1e-12)
        if gain > 0:
            model, left, gradient = trial, new_left, new_gradient
        if abs(gain) < 2e-4:
            break
        damping *= 0.3 if gain > 0 else 30
    return model, left


def _clear_reach(insert: Insert, slab: Slab, noise_limit_hu: float, spacing_mm: float) -> float:
    smooth = ndimage.gaussian_filter(slab.hu[insert.box], smoothing_pixels(spacing_mm))
    outside = insert.distances(slab.hu.shape) - insert.radius
    beyond = outside > min(2.5 * smoothing_pixels(spacing_mm), insert.radius)
    others = beyond & (np.abs(smooth - np.median(smooth[beyond])) > noise_limit_hu + 0.1 * abs(insert.contrast_hu) + 2)
    widest = min(0.85 * insert.radius, max(_EDGE_REACH_MM / spacing_mm, 6), 60)
    return float(outside[others].min(initial=widest))
