"""The CT measurements. Each slice is a job of its own, and `summarise` pools them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.ct import patch_database
from quietscan.daemon.denoise.job import Settings, Strength
from quietscan.daemon.dicom.ct_slices import Slice, slices
from quietscan.daemon.dicom.encoding import load
from quietscan.filters.ct import estimate_noise, lc_nlm, measures

from .scans import Frame

INPUT = "input"
STRENGTHS: tuple[Strength, ...] = get_args(Strength)
# By tissue: the diameters in mm, and the contrasts in HU.
LESIONS = {"soft tissue": ((3, 5, 8, 12), (-10, -25, 50, 100)), "lung": ((3, 5, 8), (100, 300))}

Images = dict[str, NDArray[Any]]  # the input, and its result at each strength


@dataclass(frozen=True)
class SliceFindings:
    figures: dict[str, dict[str, float]]  # by version, then by name
    shifts: dict[str, dict[str, float]]  # by strength, then by tissue
    regions: dict[str, list[NDArray[Any]]]  # uniform squares, by version
    lung_share: float


@dataclass(frozen=True)
class LesionFinding:
    tissue: str
    diameter_mm: float
    contrast_hu: float
    strength: str
    lesions: int
    kept: float


@lru_cache(maxsize=2)
def _slices(path: Path) -> list[Slice]:
    return list(slices(load(path)))


def _filtered(source: Slice, hu: NDArray[Any], settings: Settings) -> NDArray[Any]:
    database = patch_database(settings.database, settings.method)
    return lc_nlm(hu, method=settings.method, strength=settings.strength, database=database, padding=source.padding)


def _versions(frame: Frame, settings: Settings) -> Images:
    """In HU, after the rounding that a derived image gets."""
    source = _slices(frame.path)[frame.index]
    results = {name: _filtered(source, source.hu, replace(settings, strength=name)) for name in STRENGTHS}
    return {INPUT: source.hu} | {name: replace(source, stored=source.restored(hu)).hu for name, hu in results.items()}


def _hounsfield(frame: Frame) -> NDArray[Any]:
    return _slices(frame.path)[frame.index].hu


def to_show(frame: Frame, reference: Frame | None, settings: Settings) -> Images:
    return _versions(frame, settings) | ({"reference": _hounsfield(reference)} if reference else {})


def measure_slice(frame: Frame, reference: Frame | None, settings: Settings) -> SliceFindings:
    images, padding = _versions(frame, settings), _slices(frame.path)[frame.index].padding
    figures = {name: {"noise_hu": estimate_noise(hu, padding)} for name, hu in images.items()}
    if reference and min(frame.shape) >= 7:
        truth = _hounsfield(reference)
        for name, hu in images.items():
            figures[name] |= {"psnr_db": measures.psnr_db(hu, truth), "ssim": measures.ssim(hu, truth)}
    places = measures.uniform_regions(images[INPUT])
    return SliceFindings(
        figures,
        {name: measures.hu_shifts(images[INPUT], images[name]) for name in STRENGTHS},
        {name: [hu[place].copy() for place in places] for name, hu in images.items()},
        float(measures.tissue_mask(images[INPUT], measures.TISSUES_HU["lung"]).mean()),
    )


def measure_lesions(frame: Frame, tissue: str, seed: int, settings: Settings) -> list[LesionFinding]:
    source, (diameters, contrasts) = _slices(frame.path)[frame.index], LESIONS[tissue]
    rng, hu, plain, findings = np.random.default_rng(seed), source.hu, {}, []
    for diameter in diameters:
        shapes = measures.insert_lesions(hu, frame.spacing_mm, diameter, 1, rng, tissue_hu=measures.TISSUES_HU[tissue])
        count = ndimage.label(shapes > 0.5 * shapes.max())[1]
        for strength in STRENGTHS if count else ():
            denoise = partial(_filtered, source, settings=replace(settings, strength=strength))
            if strength not in plain:
                plain[strength] = denoise(hu)
            for contrast in contrasts:
                kept = measures.contrast_kept(denoise, hu, contrast * shapes, plain[strength])
                findings.append(LesionFinding(tissue, diameter, contrast, strength, count, kept))
    return findings


def _means(rows: Iterable[dict[str, float]]) -> dict[str, float]:
    """Over the slices that have each figure. An infinite PSNR, where a window shows no difference, is left out."""
    values: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            if np.isfinite(value):
                values.setdefault(name, []).append(value)
    return {name: float(np.mean(found)) for name, found in values.items()}


def summarise(found: list[SliceFindings], lesions: list[LesionFinding], spacing_mm: float) -> dict[str, Any]:
    by_version: dict[str, dict[str, Any]] = {}
    for name in (INPUT, *STRENGTHS):
        by_version[name] = _means(entry.figures[name] for entry in found)
        if name != INPUT:
            by_version[name]["shift_hu"] = _means(entry.shifts[name] for entry in found)
        if regions := [region for entry in found for region in entry.regions[name]]:
            spectrum = measures.noise_power_spectrum(regions, spacing_mm)
            by_version[name]["spectrum"] = {
                "regions": len(regions),
                "sd_hu": spectrum.sd_hu,
                "mean_frequency_per_mm": spectrum.mean_frequency,
                "frequency_per_mm": spectrum.frequency.tolist(),
                "power_hu2_mm2": spectrum.power.tolist(),
            }
    cells: dict[tuple[str, float, float], list[LesionFinding]] = {}
    for finding in sorted(lesions, key=lambda entry: (entry.tissue != "soft tissue", entry.diameter_mm)):
        cells.setdefault((finding.tissue, finding.diameter_mm, finding.contrast_hu), []).append(finding)
    return {"versions": by_version, "lesions": [_pooled(cell) for cell in cells.values()]}


def _pooled(cell: list[LesionFinding]) -> dict[str, Any]:
    groups = {name: [finding for finding in cell if finding.strength == name] for name in STRENGTHS}
    weights = [finding.lesions for finding in groups[STRENGTHS[0]]]
    kept = {name: float(np.average([entry.kept for entry in group], weights=weights)) for name, group in groups.items()}
    first = cell[0]
    where = {"tissue": first.tissue, "diameter_mm": first.diameter_mm, "contrast_hu": first.contrast_hu}
    return where | {"lesions": sum(weights), "contrast_kept": kept}
