"""The CT measurements that a worker takes of one slice."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.ct import denoised
from quietscan.daemon.denoise.job import Settings, Strength
from quietscan.daemon.dicom.ct_slices import Slice, slices
from quietscan.daemon.dicom.encoding import load
from quietscan.filters.contrast import Kept, kept
from quietscan.filters.ct import Denoised, estimate_noise, measures
from quietscan.filters.ct.measures.findings import Finding, insert_findings
from quietscan.filters.ct.measures.structure import SLAB_SLICES, structure_kept

from .frames import Frame
from .records import CtVersion
from .versions import INPUT, STRENGTHS, Images, close_up

# By tissue: the diameters in mm, and the contrasts in HU.
LESIONS = {"soft tissue": ((3, 5, 8, 12), (-10, -25, 50, 100)), "lung": ((3, 5, 8), (100, 300))}
EXAMPLE_MM = 24


@dataclass(frozen=True)
class SliceResult:
    versions: dict[str, CtVersion]  # without a spectrum
    regions: dict[str, list[NDArray[Any]]]  # uniform squares, by version
    areas_mm2: dict[str, float]  # of the tissues in LESIONS
    reference_noise_hu: float | None


@dataclass(frozen=True)
class LesionResult:
    tissue: str
    diameter_mm: float
    contrast_hu: float
    kept: dict[str, Kept]


@dataclass(frozen=True)
class FindingResult:
    finding: Finding
    kept: dict[str, Kept]
    example: Images  # a square around one of them


@lru_cache(maxsize=2)
def _slices(path: Path) -> list[Slice]:
    return list(slices(load(path)))


def source_of(frame: Frame) -> Slice:
    return _slices(frame.path)[frame.index]


def at_strength(source: Slice, settings: Settings, strength: str, hu: NDArray[Any] | None = None) -> Denoised:
    """The node's own result for the slice, or for `hu` in its place, after the rounding that a derived image gets."""
    result = denoised(source, replace(settings, strength=cast(Strength, strength)), hu)
    return replace(result, hu=replace(source, stored=source.restored(result.hu)).hu)


def filtered(source: Slice, settings: Settings, added: NDArray[Any] | None = None) -> Images:
    """The slice with anything added, and its result at each strength."""
    hu = source.hu if added is None else source.hu + added.astype(np.float32)
    return {INPUT: hu} | {name: at_strength(source, settings, name, hu).hu for name in STRENGTHS}


def with_noise(source: Slice, settings: Settings) -> tuple[Images, dict[str, float]]:
    """The same for the slice itself, with the node's estimate of each version's noise."""
    results = {name: at_strength(source, settings, name) for name in STRENGTHS}
    noise = {INPUT: results["medium"].noise_before_hu} | {name: one.noise_after_hu for name, one in results.items()}
    return {INPUT: source.hu} | {name: one.hu for name, one in results.items()}, noise


def to_show(frame: Frame, reference: Frame | None, settings: Settings) -> Images:
    return filtered(source_of(frame), settings) | ({"reference": source_of(reference).hu} if reference else {})


def measure_slice(frame: Frame, reference: Frame | None, for_spectrum: bool, settings: Settings) -> SliceResult:
    (images, noise), reference_noise = with_noise(source_of(frame), settings), None
    versions = {name: CtVersion(noise_hu=noise_hu) for name, noise_hu in noise.items()}
    if reference and min(frame.shape) >= 7:
        truth = source_of(reference)
        reference_noise = estimate_noise(truth.hu, truth.padding, truth.pixel_mm)
        for name, hu in images.items():
            versions[name].psnr_db, versions[name].ssim = measures.psnr_db(hu, truth.hu), measures.ssim(hu, truth.hu)
    places, masks = (
        measures.uniform_regions(images[INPUT]) if for_spectrum else [],
        measures.tissue_masks(images[INPUT]),
    )
    for name in STRENGTHS:
        versions[name].shift_hu = measures.hu_shifts(images[INPUT], images[name], masks)
    return SliceResult(
        versions,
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
            plain[INPUT],
            frame.spacing_mm,
            diameter,
            1,
            rng,
            tissue_hu=material_hu or measures.TISSUES_HU[tissue],
            most=24,
        )
        labels, count = ndimage.label(shapes > 1e-3)
        # The contrasts share one filtering, unless there is room for fewer lesions than there are contrasts.
        for first in range(0, len(contrasts), count) if count else ():
            kind_of = (np.arange(-1, count) + first + seed) % len(contrasts)  # by label
            added = np.array(contrasts)[kind_of][labels] * shapes * (labels > 0)
            marked = filtered(source, settings, added)
            for kind in np.unique(kind_of[1:]):
                own = (labels > 0) & (kind_of[labels] == kind)
                by_strength = {name: kept(added, marked[name] - plain[name], added * own, labels) for name in STRENGTHS}
                lesions.append(LesionResult(tissue, diameter, contrasts[kind], by_strength))
    for finding in (finding for finding in kinds if tissue_of(finding) == tissue):
        placed = replace(finding, tissue_hu=material_hu) if material_hu else finding
        added = insert_findings(plain[INPUT], frame.spacing_mm, placed, rng)
        if added.any():
            marked = filtered(source, settings, added)
            by_strength = {name: kept(added, marked[name] - plain[name]) for name in STRENGTHS}
            example = close_up(marked, added > added.max() / 2, max(round(EXAMPLE_MM / 2 / frame.spacing_mm), 4))
            findings.append(FindingResult(finding, by_strength, example))
    return lesions, findings


def measure_structure(frames: list[Frame], settings: Settings) -> dict[str, dict[str, Kept]]:
    """By tissue and strength, in the slab in the middle of these slices."""
    sources, apart = [source_of(frame) for frame in frames], (len(frames) - SLAB_SLICES) // 2
    slabs = {n: np.array([at_strength(one, settings, n).hu for one in sources[apart:-apart]]) for n in STRENGTHS}
    return structure_kept(np.array([source.hu for source in sources]), slabs)


def tissue_of(finding: Finding) -> str:
    return "lung" if finding.tissue_hu[1] < 0 else "soft tissue"
