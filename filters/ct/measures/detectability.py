"""The detectability index d′ of a disc, for the non-prewhitening (NPW) observer of AAPM TG-233.

`fourier_d_prime` is that report's formula, which takes the filter to be linear at the insert's contrast.
`observed_d_prime` puts the disc itself through the filter, so it holds for a filter that treats a small, faint disc
worse than the edge of a large rod. For a linear filter the two agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage, special

from ..arrays import Floats, Mask
from .intervals import SECTORS, Estimate
from .spectrum import NoiseSpectrum
from .transfer import Transfer
from .types import Curve, Image

_SKIRT_MM, _BLUR_MM = 2.5, 1.0
_FEWEST_DISCS, _MOST_DISCS = 24, 20  # in all; of one task in one slice

Site = tuple[int, int]


@dataclass(frozen=True)
class Task:
    """Detecting a disc whose place, size and contrast are known."""

    diameter_mm: float
    contrast_hu: float

    def spectrum(self, frequency: Image) -> Image:
        """TG-233's task function W, in HU mm²."""
        x = np.maximum(np.pi * self.diameter_mm * frequency, 1e-9)
        return np.asarray(self.contrast_hu * np.pi / 4 * self.diameter_mm**2 * 2 * special.j1(x) / x)

    def reach(self, spacing_mm: float) -> int:
        return int(np.ceil((self.diameter_mm / 2 + _SKIRT_MM) / spacing_mm))

    def image(self, transfer: Transfer, spacing_mm: float) -> Curve:
        """The disc as a scanner with this transfer function shows it, in a square around it."""
        reach = self.reach(spacing_mm)
        axis = np.fft.fftfreq(4 * reach + 1, spacing_mm)
        frequency = np.hypot(axis[:, None], axis)
        shown = np.fft.ifft2(self.spectrum(frequency) * _trusted(transfer, frequency)).real / spacing_mm**2
        return np.asarray(np.fft.fftshift(shown)[reach:-reach, reach:-reach])


def _trusted(transfer: Transfer, frequency: Image) -> Image:
    """A measured response is a magnitude, so past its first minimum below 10% it is only noise."""
    rising = (np.diff(transfer.response, append=np.inf) > 0) & (transfer.response < 0.1)
    end = int(rising.argmax()) + 1 if rising.any() else None
    return np.asarray(np.interp(frequency, transfer.frequency[:end], transfer.response[:end], right=0))


def assumed_transfer(spectrum: NoiseSpectrum) -> Transfer:
    """For a phantom without inserts: the Gaussian blur that gives back-projected noise this mean frequency."""
    frequency = np.linspace(0, 2 * spectrum.frequency[-1], 129)
    return Transfer(frequency, np.exp(-np.pi / 8 * (frequency / spectrum.mean_frequency) ** 2))


def fourier_d_prime(task: Task, transfer: Transfer, spectrum: NoiseSpectrum) -> float:
    """d′ = ∬ W² TTF² / √(∬ W² TTF² NPS), up to the Nyquist frequency. NaN where there is no noise."""
    frequency = np.linspace(0, spectrum.frequency[-1], 512)
    weight = 2 * np.pi * frequency * frequency[1] * (task.spectrum(frequency) * _trusted(transfer, frequency)) ** 2
    variance = weight @ spectrum.power_at(frequency)
    return float(weight.sum() / np.sqrt(variance)) if variance > 0 else np.nan


def room_in(uniform: Mask, spacing_mm: float) -> Floats:
    """For each pixel, the radius in mm of the largest disc about it that is all uniform, blur included."""
    clear_mm = spacing_mm * ndimage.distance_transform_edt(np.pad(uniform, 1))[1:-1, 1:-1]
    return np.asarray(clear_mm - _BLUR_MM, np.float32)


def _fits(room: Floats, task: Task, spacing_mm: float) -> Mask:
    reach, fits = task.reach(spacing_mm), np.zeros(room.shape, bool)
    fits[reach:-reach, reach:-reach] = room[reach:-reach, reach:-reach] >= task.diameter_mm / 2
    return fits


def place_discs(room: Floats, tasks: Sequence[Task], spacing_mm: float, rng: np.random.Generator) -> list[list[Site]]:
    """For each task, random sites at which no disc reaches into another's square."""
    free = [rng.permutation(np.argwhere(_fits(room, task, spacing_mm)[::2, ::2]) * 2) for task in tasks]
    reaches, sites = [task.reach(spacing_mm) for task in tasks], [list[Site]() for _ in tasks]
    for turn in list(range(len(tasks))) * _MOST_DISCS:
        if len(free[turn]):
            row, column = free[turn][0]
            sites[turn].append((int(row), int(column)))
            free = [
                places[np.maximum(abs(places[:, 0] - row), abs(places[:, 1] - column)) > reach + reaches[turn]]
                for places, reach in zip(free, reaches, strict=True)
            ]
    return sites


def square_at(site: Site, reach: int) -> tuple[slice, slice]:
    return slice(site[0] - reach, site[0] + reach + 1), slice(site[1] - reach, site[1] + reach + 1)


@dataclass(frozen=True)
class Trial:
    """The square around a site, without and with a disc, each less the phantom's own level."""

    absent: Image
    present: Image
    site: Site


def observed_d_prime(
    task: Task, trials: Sequence[Trial], backgrounds: Sequence[tuple[Image, Floats]], spacing_mm: float
) -> Estimate | None:
    """The observer's template is the disc as it looks on average, and d′ = Δ / √(½ (σ₀² + σ₁²)) of its scores.

    σ₀ comes from every place in the `backgrounds`, each a slice without discs and its `room_in`. Δ and σ₁ / σ₀
    come from the same places with and without a disc. None if there is no noise, or no room for enough discs.
    """
    if len(trials) < _FEWEST_DISCS:
        return None
    absent, present = np.array([(trial.absent, trial.present) for trial in trials], float).swapaxes(0, 1)
    template = np.mean(present - absent, axis=0)
    without, with_disc = (np.tensordot(squares, template) for squares in (absent, present))
    if not without.std():
        return None
    places, squares = [], []
    for image, room in backgrounds:
        if (fits := _fits(room, task, spacing_mm)).any():
            scores = _correlated(image, template)[fits]
            places.append(np.argwhere(fits)[::3])
            squares.append((scores - scores.mean())[::3] ** 2)
    # The sectors have equal shares of the uniform region, which inserts can leave lopsided.
    centre = np.concatenate(places).mean(axis=0)
    angles, own_angles = (np.arctan2(*(at - centre).T) for at in (np.concatenate(places), [t.site for t in trials]))
    edges = np.quantile(angles, np.arange(1, SECTORS) / SECTORS)
    sectors, own_sectors = np.searchsorted(edges, angles), np.searchsorted(edges, own_angles)
    if len(set(own_sectors)) < SECTORS // 2:
        return None

    slices = np.repeat(range(len(squares)), [len(one) for one in squares])
    scatter = np.concatenate(squares)

    def d_prime(sector: int = -1, index: int = -1) -> float:
        """Without that sector, or that slice's noise."""
        used, kept = own_sectors != sector, (sectors != sector) & (slices != index)
        growth = with_disc[used].var() / max(without[used].var(), 1e-12)
        variance = scatter[kept].mean(dtype=float) * (1 + growth) / 2
        return max(float(np.mean(with_disc[used] - without[used]) / np.sqrt(variance)), 1e-6)

    by_slice = [d_prime(index=index) for index in range(len(squares)) if len(squares) > 1]
    return Estimate(d_prime(), np.array([d_prime(sector) for sector in range(SECTORS)]), np.array(by_slice))


def _correlated(image: Image, template: Curve) -> Image:
    """The template's score with its middle at each pixel. Near the border it wraps round."""
    spectrum = fft.rfft2(image) * fft.rfft2(template.astype(np.float32), image.shape).conj()
    return np.asarray(np.roll(fft.irfft2(spectrum, image.shape), len(template) // 2, (0, 1)))
