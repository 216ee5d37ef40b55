"""The CT measurements that a worker takes of one slice."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.ct import patch_database
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.dicom.ct_slices import Slice, slices
from quietscan.daemon.dicom.encoding import load
from quietscan.filters.ct import estimate_noise, lc_nlm, measures
from quietscan.filters.ct.measures.findings import Finding, Kept, insert_findings, kept

from .frames import Frame
from .versions import INPUT, STRENGTHS, Images, close_up

# By tissue: the diameters in mm, and the contrasts in HU.
LESIONS = {"soft tissue": ((3, 5, 8, 12), (-10, -25, 50, 100)), "lung": ((3, 5, 8), (100, 300))}
EXAMPLE_MM = 24


@dataclass(frozen=True)
class SliceResult:
    figures: dict[str, dict[str, float]]  # by version, then by name
    shifts: dict[str, dict[str, float]]  # by strength, then by tissue
    regions: dict[str, list[NDArray[Any]]]  # uniform squares, by version
    areas_mm2: dict[str, float]  # of the tissues in LESIONS
    reference_noise_hu: float | None


@dataclass(frozen=True)
class LesionResult:
    tissue: str
    diameter_mm: float
    contrast_hu: float
    lesions: int
    kept: dict[str, float]  # by strength


@dataclass(frozen=True)
class FindingResult:
    finding: Finding
    kept: dict[str, Kept]  # by strength
    example: Images  # a square around one of them


@lru_cache(maxsize=2)
def _slices(path: Path) -> list[Slice]:
    return list(slices(load(path)))


def source_of(frame: Frame) -> Slice:
    return _slices(frame.path)[frame.index]


def filtered(source: Slice, settings: Settings, added: NDArray[Any] | None = None) -> Images:
    """The slice with anything added, and its result at each strength, after the rounding that a derived image gets."""
    hu, padding = source.hu if added is None else source.hu + added.astype(np.float32), source.padding
    database, images = patch_database(settings.database, settings.method), {INPUT: hu}
    for strength in STRENGTHS:
        result = lc_nlm(hu, method=settings.method, strength=strength, database=database, padding=padding)
        images[strength] = replace(source, stored=source.restored(result)).hu
    return images


def to_show(frame: Frame, reference: Frame | None, settings: Settings) -> Images:
    return filtered(source_of(frame), settings) | ({"reference": source_of(reference).hu} if reference else {})


def measure_slice(frame: Frame, reference: Frame | None, settings: Settings) -> SliceResult:
    source = source_of(frame)
    images, padding, reference_noise = filtered(source, settings), source.padding, None
    figures = {name: {"noise_hu": estimate_noise(hu, padding)} for name, hu in images.items()}
    if reference and min(frame.shape) >= 7:
        truth = source_of(reference)
        reference_noise = estimate_noise(truth.hu, truth.padding)
        for name, hu in images.items():
            figures[name] |= {"psnr_db": measures.psnr_db(hu, truth.hu), "ssim": measures.ssim(hu, truth.hu)}
    places, masks = measures.uniform_regions(images[INPUT]), measures.tissue_masks(images[INPUT])
    return SliceResult(
        figures,
        {name: measures.hu_shifts(images[INPUT], images[name], masks) for name in STRENGTHS},
        {name: [hu[place].copy() for place in places] for name, hu in images.items()},
        {tissue: float(masks[tissue].sum()) * frame.spacing_mm**2 for tissue in LESIONS},
        reference_noise,
    )


def measure_added(
    frame: Frame, tissue: str, seed: int, kinds: list[Finding], material_hu: measures.Range | None, settings: Settings
) -> tuple[list[LesionResult], list[FindingResult]]:
    """Add round lesions and fine findings to one tissue of a slice, or to a phantom's material, and filter it."""
    source, rng = source_of(frame), np.random.default_rng(seed)
    plain = filtered(source, settings)
    lesions, findings = [], []
    diameters, contrasts = LESIONS[tissue]
    for diameter in diameters:
        shapes = measures.insert_lesions(
            plain[INPUT], frame.spacing_mm, diameter, 1, rng, tissue_hu=material_hu or measures.TISSUES_HU[tissue]
        )
        count = int(ndimage.label(shapes > 0.5 * shapes.max())[1])
        for contrast in contrasts if count else ():
            added = contrast * shapes
            marked = filtered(source, settings, added)
            shares = {
                name: float(np.vdot(marked[name] - plain[name], added) / np.vdot(added, added)) for name in STRENGTHS
            }
            lesions.append(LesionResult(tissue, diameter, contrast, count, shares))
    for finding in (finding for finding in kinds if tissue_of(finding) == tissue):
        placed = replace(finding, tissue_hu=material_hu) if material_hu else finding
        added = insert_findings(plain[INPUT], frame.spacing_mm, placed, rng)
        if added.any():
            marked = filtered(source, settings, added)
            by_strength = {name: kept(added, marked[name] - plain[name]) for name in STRENGTHS}
            example = close_up(marked, added > added.max() / 2, max(round(EXAMPLE_MM / 2 / frame.spacing_mm), 4))
            findings.append(FindingResult(finding, by_strength, example))
    return lesions, findings


def tissue_of(finding: Finding) -> str:
    return "lung" if finding.tissue_hu[1] < 0 else "soft tissue"
