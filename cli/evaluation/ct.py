"""One CT series: which jobs to give the workers, and the figures that their results add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from quietscan.daemon.denoise.ct import caveat_for
from quietscan.daemon.denoise.job import Settings
from quietscan.filters.contrast import Kept
from quietscan.filters.ct import measures
from quietscan.filters.ct.measures.detectability import Task
from quietscan.filters.ct.measures.findings import FINDINGS, Finding
from quietscan.filters.ct.measures.intervals import mean_margin
from quietscan.filters.ct.measures.visibility import made_visible

from ..workers import Failure, Job
from . import ct_jobs
from .ct_jobs import LESIONS, FindingResult, LesionResult, SliceResult
from .frames import Frame, digest_of, spread
from .inventory import Part
from .phantom import Map, PhantomSection, measure_phantom, spectrum_figures
from .records import CtFinding, CtSeries, CtVersion, Lesions
from .references import Matches
from .search import search_ct
from .structure import slabs_of, structure_figures
from .survey import BODY, HEAD, PHANTOM
from .technique import dose
from .versions import INPUT, STRENGTHS, VERSIONS, Images

_ADDED_SLICES, _SPECTRUM_SLICES = 6, 32
_LEAST_AREA_MM2 = {"soft tissue": 100, "lung": 1000}
_PHANTOM_SLICES = 4  # for its pictures and tissues. Its own measurements choose their slices.


@dataclass(frozen=True)
class CtSection:
    figures: CtSeries
    views: dict[str, Images]  # "middle", and "lung" if there is any
    examples: dict[str, Images]  # by finding
    maps: list[Map]


def _caveat(frame: Frame, settings: Settings) -> str:
    return caveat_for(ct_jobs.source_of(frame), settings)


class CtStudy:
    """The second round of jobs depends on the first, which shows where the lungs are and what the noise is like."""

    def __init__(
        self, series: Part, subject: str, matches: Matches, most: int, tasks: list[Task], settings: Settings
    ) -> None:
        self.series, self._subject, self._matches, self._settings = series, subject, matches, settings
        is_phantom = subject == PHANTOM
        self._chosen = matches.choose(
            series.frames, min(most, _PHANTOM_SLICES) if is_phantom and not matches.references else most
        )
        self._slabs = [] if is_phantom else slabs_of(series.frames, most)
        self._results: dict[Frame, SliceResult] = {}
        self._phantom: PhantomSection | None = None
        self._added: list[tuple[Frame, str, int]] = []
        self._shown: dict[str, Frame] = {}
        self._versions: dict[str, CtVersion] = {}
        self._kinds: dict[Finding, bool] = {}  # the findings to add, and whether each can be seen
        self.failures: dict[Path, Failure] = {}
        for_spectrum = spread(self._chosen, _SPECTRUM_SLICES)
        self.first_jobs: list[Job] = [
            *([partial(measure_phantom, series.frames, tasks, settings)] if is_phantom else []),
            *(
                partial(ct_jobs.measure_slice, frame, matches.references.get(frame), frame in for_spectrum, settings)
                for frame in self._chosen
            ),
        ]

    def _succeeded(self, frame: Frame, result: object) -> bool:
        if isinstance(result, Failure):
            self.failures[frame.path] = result
        return not isinstance(result, Failure)

    def second_jobs(self, first_results: list[Any]) -> list[Job]:
        phantom, results = (first_results[0], first_results[1:]) if self._subject == PHANTOM else (None, first_results)
        self._results = {
            f: result for f, result in zip(self._chosen, results, strict=True) if self._succeeded(f, result)
        }
        if not self._results:
            return []
        self._phantom = phantom if self._succeeded(self._chosen[0], phantom) else None
        measured, spacing_mm = list(self._results.values()), self._chosen[0].spacing_mm
        self._versions = {name: _version(name, measured, self._phantom, spacing_mm) for name in VERSIONS}
        spectrum = _spectrum(self._versions[INPUT], spacing_mm)
        self._kinds, noise = _kinds(spectrum), spectrum if self._phantom else spectrum.without_anatomy()
        frames, references = list(self._results), self._matches.references
        self._shown["middle"] = spread([frame for frame in frames if frame in references] or frames, 1)[0]
        if self._phantom and not references:
            self._shown["middle"] = self._phantom.frame_shown
        material_hu = self._phantom.material_hu if self._phantom else None
        if self._phantom:
            plain = spread(self._phantom.plain_frames, _ADDED_SLICES)
            self._added = [(frame, "soft tissue", seed) for seed, frame in enumerate(plain)]
        for tissue in () if self._phantom else LESIONS:
            areas = {frame: result.areas_mm2[tissue] for frame, result in self._results.items()}
            least = max(_LEAST_AREA_MM2[tissue], 0.3 * max(areas.values()))
            roomy = spread([frame for frame in frames if areas[frame] >= least], _ADDED_SLICES)
            self._added += [(frame, tissue, seed) for seed, frame in enumerate(roomy)]
            if roomy and tissue == "lung":
                self._shown["lung"] = max(areas, key=areas.__getitem__)
        return [
            partial(search_ct, self._shown["middle"], noise, self._subject == HEAD, self._settings),
            partial(_caveat, self._shown["middle"], self._settings),
            *(
                partial(ct_jobs.measure_added, *arguments, list(self._kinds), material_hu, self._settings)
                for arguments in self._added
            ),
            *(partial(ct_jobs.to_show, frame, references.get(frame), self._settings) for frame in self._shown.values()),
            *(partial(ct_jobs.measure_structure, slab, self._settings) for slab in self._slabs),
        ]

    def section(self, second_results: list[Any]) -> CtSection | None:
        """None if no slice could be measured."""
        if not self._results:
            return None
        frames = [self._shown["middle"]] * 2 + [frame for frame, *_ in self._added] + list(self._shown.values())
        frames += [slab[len(slab) // 2] for slab in self._slabs]
        search, caveat, *results = [
            r if self._succeeded(f, r) else None for f, r in zip(frames, second_results, strict=True)
        ]
        added, others = list(filter(None, results[: len(self._added)])), results[len(self._added) :]
        shown, slabs = others[: len(self._shown)], list(filter(None, others[len(self._shown) :]))
        findings = [finding for _, found in added for finding in found]
        measured = list(self._results.values())
        reference_noise = [r.reference_noise_hu for r in measured if r.reference_noise_hu is not None]
        is_lost = self._subject == PHANTOM and not self._phantom
        used = [*self._results, *(self._phantom.frames if self._phantom else ())]  # the second are a worker's copies
        gaps = ["it looks like a phantom, but could not be measured as one"] * is_lost
        figures = CtSeries(
            subject=BODY if is_lost else self._subject,
            is_passed_through=self.series.is_passed_through,
            caveat=caveat or None,
            pixels_digest=digest_of(" ".join(frame.digest for frame in self.series.frames)),
            technique=self.series.technique,
            dose=dose([frame.exposure for frame in self.series.frames]),
            slices=len(self.series.frames),
            slices_measured=len({(frame.path, frame.index) for frame in used}),
            slices_with_reference=len(reference_noise),
            reference=self._matches.figures(len(self.series.frames), _mean(reference_noise)),
            versions=self._versions,
            findings=_findings(findings, self._kinds),
            lesions=_lesions([lesion for found, _ in added for lesion in found]),
            structure=structure_figures(self._slabs, slabs),
            phantom=self._phantom.figures if self._phantom else None,
            search=search,
            gaps=self._phantom.gaps if self._phantom else gaps,
        )
        views = {name: images for name, images in zip(self._shown, shown, strict=True) if images}
        visible = [finding for finding, is_visible in self._kinds.items() if is_visible]
        by_name = {finding.name: [r.example for r in findings if r.finding == finding] for finding in visible}
        examples = {name: spread(found, 1)[0] for name, found in by_name.items() if found}
        return CtSection(figures, views, examples, self._phantom.maps if self._phantom else [])


def _mean(values: Iterable[float | None]) -> float | None:
    """Over the slices that have the figure. An infinite PSNR, where a window shows no difference, is left out."""
    finite = [value for value in values if value is not None and np.isfinite(value)]
    return float(np.mean(finite)) if finite else None


def _version(name: str, results: list[SliceResult], phantom: PhantomSection | None, spacing_mm: float) -> CtVersion:
    slices = [result.versions[name] for result in results]
    version = phantom.versions[name] if phantom else CtVersion(noise_hu=_mean(one.noise_hu for one in slices) or 0)
    version.psnr_db, version.ssim = _mean(one.psnr_db for one in slices), _mean(one.ssim for one in slices)
    for tissue in dict.fromkeys(tissue for one in slices for tissue in one.shift_hu):
        shifts = [one.shift_hu[tissue] for one in slices if tissue in one.shift_hu]
        version.shift_hu[tissue], version.shift_margin_hu[tissue] = float(np.mean(shifts)), mean_margin(shifts)
    if not phantom and (regions := [region for result in results for region in result.regions[name]]):
        version.spectrum = spectrum_figures(measures.noise_power_spectrum(regions, spacing_mm), regions)
    return version


def _spectrum(before: CtVersion, spacing_mm: float) -> measures.NoiseSpectrum:
    """Taken as white where no square was uniform enough to measure it in."""
    if found := before.spectrum:
        return measures.NoiseSpectrum(np.array(found.frequency_per_mm), np.array(found.power_hu2_mm2), found.sd_hu)
    power = np.full(3, (before.noise_hu * spacing_mm) ** 2)
    return measures.NoiseSpectrum(np.linspace(0, 0.5 / spacing_mm, 3), power, before.noise_hu)


def _kinds(spectrum: measures.NoiseSpectrum) -> dict[Finding, bool]:
    """A finding that this noise hides is still measured, and a denser one is added to judge by."""
    kinds = {}
    for finding in FINDINGS:
        kinds[finding] = False
        kinds[made_visible(finding, spectrum)] = True
    return kinds


def _findings(results: list[FindingResult], kinds: dict[Finding, bool]) -> list[CtFinding]:
    rows = []
    for finding, is_visible in kinds.items():
        pooled = {name: sum((r.kept[name] for r in results if r.finding == finding), Kept()) for name in STRENGTHS}
        if count := pooled[STRENGTHS[0]].count:
            row = CtFinding(
                finding=finding.name,
                tissue=ct_jobs.tissue_of(finding),
                width_mm=finding.width_mm,
                contrast_hu=finding.contrast_hu,
                is_visible=is_visible,
                count=count,
                contrast_kept={name: kept.share for name, kept in pooled.items()},
                contrast_kept_interval={name: kept.interval for name, kept in pooled.items()},
            )
            rows.append(row)
    return rows


def _lesions(results: list[LesionResult]) -> list[Lesions]:
    cells: dict[tuple[str, float, float], list[LesionResult]] = {}
    for result in sorted(
        results, key=lambda entry: (entry.tissue != "soft tissue", entry.diameter_mm, abs(entry.contrast_hu))
    ):
        cells.setdefault((result.tissue, result.diameter_mm, result.contrast_hu), []).append(result)
    rows = []
    for (tissue, mm, hu), cell in cells.items():
        pooled = {name: sum((result.kept[name] for result in cell), Kept()) for name in STRENGTHS}
        count, shares = pooled[STRENGTHS[0]].count, {name: kept.share for name, kept in pooled.items()}
        rows.append(Lesions(tissue=tissue, diameter_mm=mm, contrast_hu=hu, lesions=count, contrast_kept=shares))
    return rows
