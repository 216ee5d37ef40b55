"""Simulated studies with findings, each with the view that its reader forms.

A finding's size is given as z: how many standard deviations an ideal observer sees it above the noise, in that view.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.filters.contrast import kept
from quietscan.filters.nm.acquisition import Acquisition, Dynamic, Gated, Spect
from quietscan.filters.nm.frames import Floats, Indices, Mask
from quietscan.filters.nm.measures.search import at_z
from quietscan.filters.search import FWHM_PER_SD, blob

from .camera import Camera
from .node import written

Reader = Callable[[NDArray[Any]], Floats]


@dataclass(frozen=True)
class Finding:
    read: Reader  # from the frames to the reader's view
    shape: Floats  # the finding in that view


@dataclass(frozen=True)
class Study:
    expected: Floats  # without the findings
    change: Floats  # what they add to it, or take away
    acquisition: Acquisition | None
    pixel_mm: float
    findings: dict[str, Finding]
    read: Reader  # the view in which noise is measured
    tissue: Mask | bool = True  # and where

    def acquire(self, seed: int = 0) -> tuple[Indices, Indices]:
        """The counts without the findings, and with them. They share their noise."""
        rng = np.random.default_rng(seed)
        plain = rng.poisson(self.expected)
        lost = np.clip(-self.change / np.maximum(self.expected, 1e-9), 0, 1)
        return plain, rng.binomial(plain, 1 - lost) + rng.poisson(np.maximum(self.change, 0))

    def filtered(self, counts: NDArray[Any]) -> Indices:
        return written(counts, self.acquisition, self.pixel_mm)

    def kept(self, before: Sequence[NDArray[Any]], after: Sequence[NDArray[Any]]) -> dict[str, float]:
        """The share of each finding's contrast that survives, where it is above half its height."""
        shown = {
            read: [read(marked) - read(plain) for plain, marked in (before, after)]
            for read in {finding.read for finding in self.findings.values()}
        }
        return {
            name: kept(*shown[finding.read], finding.shape > finding.shape.max() / 2).share
            for name, finding in self.findings.items()
        }

    def error(self, plain: NDArray[Any], result: NDArray[Any]) -> float:
        """The RMS error that a filter leaves, as a share of the unfiltered study's."""
        truth = self.read(self.expected)
        raw, left = (np.sum((self.read(frames) - truth) ** 2, where=self.tissue) for frames in (plain, result))
        return float(np.sqrt(left / raw))


def static(side: int = 192, pixel_mm: float = 2.4, counts: float = 20, fwhm_mm: float = 10, z: float = 7) -> Study:
    """Spots on a trunk with `counts` a pixel. They are cold if z is negative."""
    trunk, spine, kidney = _trunk(side, pixel_mm)
    expected = counts * (trunk + spine + 3 * kidney)
    spots = _spots(side, fwhm_mm / pixel_mm)
    change = np.sum([scaled_to(z, spot, expected) for spot in spots], axis=0)
    return Study(expected, change, None, pixel_mm, {"spots": Finding(_as_is, np.max(spots, axis=0))}, _as_is)


def dynamic(
    durations_s: Sequence[float] = (10,) * 48,
    brief: slice = slice(30, 48),
    side: int = 96,
    counts_per_s: float = 0.15,
    fwhm_pixels: float = 2.4,
    z: float = 8,
) -> Study:
    """A renogram with a weak kidney, and foci that show only in sums: steady ones, and some during `brief` alone."""
    trunk, spine, kidney = _trunk(side, 460 / side)
    seconds = np.array(durations_s, np.float64)[:, None, None]
    elapsed = (np.cumsum(seconds, axis=0) - seconds / 2) / seconds.sum()
    uptake = 1.2 * elapsed * kidney + 30 * elapsed * np.exp(-3.5 * elapsed) * kidney[:, ::-1]
    expected = counts_per_s * seconds * ((trunk + 0.3 * spine) * (1.25 - elapsed / 2) + uptake)
    change, findings, spots = np.zeros_like(expected), {}, _spots(side, fwhm_pixels)
    for name, run, own in ("steady", slice(None), spots[::2]), ("brief", brief, spots[1::2]):
        summed = np.sum([scaled_to(z, spot, expected[run].sum(axis=0)) for spot in own], axis=0)
        change[run] += summed * seconds[run] / seconds[run].sum()
        findings[name] = Finding(_summing(run), np.max(own, axis=0))
    return Study(expected, change, Dynamic(), 460 / side, findings, _as_is)


def weak_kidney(side: int = 96) -> Mask:
    """Where `dynamic` has its weak kidney. The other is its mirror image."""
    return _trunk(side, 460 / side)[2] > 0.5


def gated_blood_pool(gates: int = 16, counts: float = 25, ejection_fraction: float = 0.55, z: float = 8) -> Study:
    """A beating ventricle in 64² frames, and foci that show only in the sum of the gates."""
    trunk = _trunk(64, 6)[0]
    radius = _from_ventricle()
    volumes = 1 - ejection_fraction * np.sin(np.pi * (np.arange(gates) / gates) ** 0.8) ** 2
    pools = [np.sqrt(np.maximum((6.5 * volume ** (1 / 3)) ** 2 - radius**2, 0)) for volume in volumes]
    expected = counts * (trunk + 0.4 * ndimage.gaussian_filter(pools, (0, 0.9, 0.9)))
    spots = _spots(64, 2.4)
    change = np.sum([scaled_to(z, spot, expected.sum(axis=0)) for spot in spots], axis=0) / gates + 0 * expected
    return Study(expected, change, Gated(), 6, {"foci": Finding(_summing(slice(None)), np.max(spots, axis=0))}, _as_is)


def spect(camera: Camera, slices: int = 40, counts: float = 1500, z: float = 15) -> Study:
    """Small lesions at three depths, in a trunk with a spine and a liver. `counts` is a pixel's, over all views."""
    y, x = camera.grid_mm
    depth, width = camera.body_mm
    levels = np.linspace(-1, 1, slices)[:, None, None]
    liver = ((y + 0.3 * depth) / 45) ** 2 + ((x + 0.45 * width) / 50) ** 2 + (levels / 0.6) ** 2 < 1
    expected = camera.project(camera.body() * (1 + 1.5 * liver + 3 * (np.hypot(y - 0.7 * depth, x) < 16)))
    expected *= counts / len(expected) / np.percentile(expected, 90)
    change, findings = np.zeros_like(expected), {}
    for turn, (name, share) in enumerate({"central": 0.12, "midway": 0.5, "peripheral": 0.88}.items()):
        lesions = []
        for index, level in enumerate(range(5, slices - 4, 10)):
            angle = 2.1 * turn + 2.8 * index + 2.1
            across = np.array([depth * np.sin(angle), width * np.cos(angle)]) * share / camera.pixel_mm
            lesions.append(blob((slices, *y.shape), (level, *(across + (camera.bins - 1) / 2)), 6 / camera.pixel_mm))
            change += scaled_to(z, camera.project(lesions[-1]), expected)
        seen = [
            ndimage.gaussian_filter(lesion, np.mean(camera.blur_fwhm_mm) / FWHM_PER_SD / camera.pixel_mm)
            for lesion in lesions
        ]
        findings[name] = Finding(camera.reconstruct, np.max([one / one.max() for one in seen], axis=0))
    tissue = np.broadcast_to(camera.body(0.88), (slices, *y.shape))
    return Study(expected, change, Spect(camera.angles_deg), camera.pixel_mm, findings, camera.reconstruct, tissue)


def gated_spect(camera: Camera, gates: int = 8, slices: int = 24, counts: float = 150) -> Study:
    """A beating ventricle with a defect of half its uptake. `counts` is the brightest pixel's, over all gates."""
    centre = np.array([(slices - 1) / 2, *((camera.bins - 1) / 2 + np.array([-35, 45]) / camera.pixel_mm)])
    shape = (slices, camera.bins, camera.bins)
    radius_mm = camera.pixel_mm * np.linalg.norm(np.indices(shape) - centre[:, None, None, None], axis=0)
    radii_mm = 27 + 5 * np.cos(2 * np.pi * np.arange(gates) / gates)
    walls = [np.exp(-((radius_mm - middle) ** 2) / 50) for middle in radii_mm]
    sectors = np.sum(
        [blob(shape, centre + way * 27 / camera.pixel_mm, 24 / camera.pixel_mm) for way in np.diag([1, -1, 1])], axis=0
    )
    expected = np.array([camera.project(camera.body() * (1 + 9 * wall)) for wall in walls])
    change = np.array([camera.project(-4.5 * wall * sectors) for wall in walls])
    scale = counts / expected.sum(axis=0).max()

    def summed(frames: NDArray[Any]) -> Floats:
        return camera.reconstruct(frames.sum(axis=0))

    def diastole_and_systole(frames: NDArray[Any]) -> Floats:
        return np.array([camera.reconstruct(frames[gate]) for gate in (0, gates // 2)])

    findings = {"defect": Finding(summed, sectors * np.sum(walls, axis=0))}
    return Study(
        scale * expected,
        scale * change,
        Spect(camera.angles_deg),
        camera.pixel_mm,
        findings,
        diastole_and_systole,
        radius_mm < 58,
    )


def motion_kept(study: Study, plain: NDArray[Any], result: NDArray[Any]) -> float:
    """For `gated_spect`: the share that survives of the difference between diastole and systole."""
    beat, raw, left = (np.subtract(*study.read(frames)) for frames in (study.expected, plain, result))
    return kept(raw, left, beat).share


def ejection_fraction(gates: NDArray[Any]) -> float:
    """For `gated_blood_pool`: from a fixed region, less the background in a ring around it."""
    radius = _from_ventricle()
    inside, ring = radius < 7.5, (radius > 9) & (radius < 12)
    net = gates[:, inside].sum(axis=1) - inside.sum() * gates[:, ring].mean()
    return float(1 - net[round(0.42 * len(gates))] / net[0])


def arcs(study: Study, camera: Camera, plain: NDArray[Any], result: NDArray[Any]) -> float:
    """For `spect`: how much more the noise varies along a radius than around it, relative to no filter."""
    y, x = camera.grid_mm
    away, truth = camera.body(0.85) & ~camera.body(0.3), study.read(study.expected)
    ratios = []
    for frames in plain, result:
        down, across = np.gradient(study.read(frames) - truth, axis=(1, 2))
        ratios.append(np.std((down * y + across * x)[:, away]) / np.std((down * x - across * y)[:, away]))
    return float(ratios[1] / ratios[0])


def _from_ventricle() -> Floats:
    y, x = np.indices((64, 64))
    distance: Floats = np.hypot(y - 18, x - 31.5)
    return distance


def _trunk(side: int, pixel_mm: float) -> tuple[Floats, Floats, Floats]:
    """From behind: soft tissue, the spine and one kidney, blurred as by a camera."""
    y, x = np.indices((side, side)) / (side - 1) - 0.5
    soft = np.clip(1 - (x / 0.47) ** 8, 0, 1) ** 0.5
    parts = soft, (np.abs(x) < 0.03) & (y < 0), np.hypot((x - 0.17) / 0.06, (y + 0.27) / 0.12) < 1
    trunk, spine, kidney = (ndimage.gaussian_filter(1.0 * part, 4.5 / pixel_mm) for part in parts)
    return trunk, spine, kidney


def _spots(side: int, fwhm_pixels: float) -> list[Floats]:
    """A grid of them over the trunk's lower half, off the pixels' centres."""
    apart = max(5 * fwhm_pixels, side / 8)
    rows, columns = np.arange(0.55 * side, 0.93 * side, apart), np.arange(0.18 * side, 0.84 * side, apart)
    return [
        blob((side, side), (row + column / 37 % 1, column + row / 29 % 1), fwhm_pixels)
        for row in rows
        for column in columns
    ]


def scaled_to(z: float, finding: Floats, background: Floats) -> Floats:
    """The faintest pixels count as a third of the mean, or a lesion seen against air would need almost no counts."""
    return at_z(z, finding, np.maximum(background, background.mean() / 3))


def _as_is(frames: NDArray[Any]) -> Floats:
    return np.asarray(frames, np.float64)


def _summing(run: slice) -> Reader:
    return lambda frames: _as_is(frames[run].sum(axis=0))
