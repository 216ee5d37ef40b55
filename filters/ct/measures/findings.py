"""Fine findings to add to a slice, and the share of their contrast that a filter keeps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ...contrast import Kept, kept
from ...search import FWHM_PER_SD
from . import Curve, Image, Range, tissue_mask

LUNG_HU, SOFT_TISSUE_HU = (-950.0, -700.0), (20.0, 170.0)
APART_MM = 12.0  # between the ends of two findings, so that a filter sees each alone


@dataclass(frozen=True)
class Finding:
    """A speck, or with a length a straight line, with a Gaussian profile."""

    name: str
    width_mm: float  # at half its height
    contrast_hu: float
    tissue_hu: Range  # what it is placed in
    length_mm: float = 0.0


MICRONODULE = Finding("micronodule", 1.5, 80, LUNG_HU)
FISSURE = Finding("fissure", 1.0, 60, LUNG_HU, length_mm=15)
SMALL_NODULE = Finding("small nodule", 2.0, 120, LUNG_HU)
CALCIFICATION = Finding("calcification", 2.0, 170, SOFT_TISSUE_HU)
FINDINGS = (MICRONODULE, FISSURE, SMALL_NODULE, CALCIFICATION)


def insert_findings(hu: Image, spacing_mm: float, finding: Finding, rng: np.random.Generator, most: int = 20) -> Curve:
    """The whole HU to add to a slice to put findings well apart in their tissue; all zero if there is no room."""
    places = np.argwhere(tissue_mask(hu, finding.tissue_hu, margin=5))
    reach = int((finding.length_mm / 2 + 2 * finding.width_mm) / spacing_mm) + 1
    offsets_mm = spacing_mm * (np.indices((2 * reach + 1,) * 2) - reach)
    added = np.zeros(np.add(hu.shape, 2 * reach))
    for _ in range(most):
        if not len(places):
            break
        row, column = place = places[rng.integers(len(places))]
        added[row : row + 2 * reach + 1, column : column + 2 * reach + 1] += _profile(offsets_mm, finding, rng)
        places = places[spacing_mm * np.hypot(*(places - place).T) > finding.length_mm + APART_MM]
    return np.rint(finding.contrast_hu * added[reach:-reach, reach:-reach])


def _profile(offsets_mm: Image, finding: Finding, rng: np.random.Generator) -> Curve:
    angle = rng.uniform(0, np.pi)
    direction = np.reshape([np.cos(angle), np.sin(angle)], (2, 1, 1))
    nearest = direction * np.clip((offsets_mm * direction).sum(axis=0), -finding.length_mm / 2, finding.length_mm / 2)
    squared_mm = ((offsets_mm - nearest) ** 2).sum(axis=0)
    return np.asarray(np.exp(-0.5 * squared_mm * (FWHM_PER_SD / finding.width_mm) ** 2))


def findings_kept(
    denoise: Callable[[Image], Image],
    hu: Image,
    spacing_mm: float,
    rng: np.random.Generator,
    findings: Iterable[Finding] = FINDINGS,
    denoised: Image | None = None,
) -> dict[Finding, Kept]:
    """Filter a slice once for each kind of finding that it has room for. Pass `denoised` if it is at hand."""
    plain = np.asarray(denoise(hu) if denoised is None else denoised, float)
    layers = {finding: insert_findings(hu, spacing_mm, finding, rng) for finding in findings}
    return {
        finding: kept(added, denoise(hu + added) - plain) if added.any() else Kept()
        for finding, added in layers.items()
    }
