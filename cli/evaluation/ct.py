"""One CT series: which jobs to give the workers, and the figures that their results add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from quietscan.daemon.denoise.ct import caveat_for
from quietscan.daemon.denoise.job import Settings
from quietscan.filters.ct import measures
from quietscan.filters.ct.measures.detectability import Task
from quietscan.filters.ct.measures.findings import FINDINGS, Finding, Kept
from quietscan.filters.ct.measures.visibility import made_visible

from . import ct_jobs
from .ct_jobs import LESIONS, FindingResult, LesionResult, SliceResult
from .frames import Frame, digest_of, spread
from .inventory import CtSeries
from .phantom import Map, Phantom, measure_phantom, spectrum_figures
from .references import Matches
from .search import search_ct
from .survey import BODY, HEAD, PHANTOM
from .technique import Figures, dose
from .versions import INPUT, STRENGTHS, VERSIONS, Images
from .workers import Failure, Job

_ADDED_SLICES, _SPECTRUM_SLICES = 6, 32
_LEAST_AREA_MM2 = {"soft tissue": 100, "lung": 1000}
_PHANTOM_SLICES = 4  # for its pictures and tissues. Its own measurements choose their slices.


@dataclass(frozen=True)
class CtSection:
    figures: Figures
    views: dict[str, Images]  # "middle", and "lung" if there is any
    examples: dict[str, Images]  # by finding
    maps: list[Map]


def _caveat(frame: Frame, settings: Settings) -> str:
    return caveat_for(ct_jobs.source_of(frame), settings)


class CtStudy:
    """The second round of jobs depends on the first, which shows where the lungs are and what the noise is like."""

    def __init__(
        self, series: CtSeries, subject: str, matches: Matches, most: int, tasks: list[Task], settings: Settings
    ) -> None:
        self.series, self._subject, self._matches, self._settings = series, subject, matches, settings
        is_phantom = subject == PHANTOM
        self._chosen = matches.choose(
            series.frames, min(most, _PHANTOM_SLICES) if is_phantom and not matches.references else most
        )
        self._results: dict[Frame, SliceResult] = {}
        self._phantom: Phantom | None = None
        self._added: list[tuple[Frame, str, int]] = []
        self._shown: dict[str, Frame] = {}
        self._versions: Figures = {}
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
        ]

    def section(self, second_results: list[Any]) -> CtSection | None:
        """None if no slice could be measured."""
        if not self._results:
            return None
        frames = [self._shown["middle"]] * 2 + [frame for frame, *_ in self._added] + list(self._shown.values())
        search, caveat, *results = [
            r if self._succeeded(f, r) else None for f, r in zip(frames, second_results, strict=True)
        ]
        added, shown = list(filter(None, results[: len(self._added)])), results[len(self._added) :]
        findings = [finding for _, found in added for finding in found]
        measured = list(self._results.values())
        reference_noise = [r.reference_noise_hu for r in measured if r.reference_noise_hu is not None]
        is_lost = self._subject == PHANTOM and not self._phantom
        figures = {
            "subject": BODY if is_lost else self._subject,
            "is_passed_through": self.series.is_passed_through,
            "caveat": caveat or None,
            "pixels_digest": digest_of(" ".join(frame.digest for frame in self.series.frames)),
            "technique": self.series.technique,
            "dose": dose([frame.exposure for frame in self.series.frames]),
            "slices": len(self.series.frames),
            "slices_measured": len({*self._results, *(self._phantom.frames if self._phantom else ())}),
            "slices_with_reference": len(reference_noise),
            "reference": self._matches.figures(len(self.series.frames))
            | {"noise_hu": np.mean(reference_noise) if reference_noise else None},
            "versions": self._versions,
            "findings": _findings(findings, self._kinds),
            "lesions": _lesions([lesion for found, _ in added for lesion in found]),
            "phantom": self._phantom.figures if self._phantom else None,
            "search": search,
            "gaps": self._phantom.gaps
            if self._phantom
            else ["it looks like a phantom, but could not be measured as one"] * is_lost,
        }
        views = {name: images for name, images in zip(self._shown, shown, strict=True) if images}
        visible = [finding for finding, is_visible in self._kinds.items() if is_visible]
        by_name = {finding.name: [r.example for r in findings if r.finding == finding] for finding in visible}
        examples = {name: spread(found, 1)[0] for name, found in by_name.items() if found}
        return CtSection(figures, views, examples, self._phantom.maps if self._phantom else [])


def _means(rows: Iterable[dict[str, float]]) -> Figures:
    """Over the slices that have each figure. An infinite PSNR, where a window shows no difference, is left out."""
    values: dict[str, list[float]] = {}
    for row in rows:
        for name, value in row.items():
            if np.isfinite(value):
                values.setdefault(name, []).append(value)
    return {name: float(np.mean(found)) for name, found in values.items()}


def _version(name: str, results: list[SliceResult], phantom: Phantom | None, spacing_mm: float) -> Figures:
    figures = _means(result.figures[name] for result in results)
    if name != INPUT:
        figures["shift_hu"] = _means(result.shifts[name] for result in results)
    if phantom:
        figures |= {"noise_hu": phantom.noise_hu[name], "spectrum": phantom.spectra[name]}
    elif regions := [region for result in results for region in result.regions[name]]:
        figures["spectrum"] = spectrum_figures(measures.noise_power_spectrum(regions, spacing_mm), regions)
    return figures


def _spectrum(before: Figures, spacing_mm: float) -> measures.NoiseSpectrum:
    """Taken as white where no square was uniform enough to measure it in."""
    if found := before.get("spectrum"):
        return measures.NoiseSpectrum(
            np.array(found["frequency_per_mm"]), np.array(found["power_hu2_mm2"]), found["sd_hu"]
        )
    power = np.full(3, (before["noise_hu"] * spacing_mm) ** 2)
    return measures.NoiseSpectrum(np.linspace(0, 0.5 / spacing_mm, 3), power, before["noise_hu"])


def _kinds(spectrum: measures.NoiseSpectrum) -> dict[Finding, bool]:
    """A finding that this noise hides is still measured, and a denser one is added to judge by."""
    kinds = {}
    for finding in FINDINGS:
        kinds[finding] = False
        kinds[made_visible(finding, spectrum)] = True
    return kinds


def _findings(results: list[FindingResult], kinds: dict[Finding, bool]) -> list[Figures]:
    rows = []
    for finding, is_visible in kinds.items():
        pooled = {name: sum((r.kept[name] for r in results if r.finding == finding), Kept()) for name in STRENGTHS}
        if count := pooled[STRENGTHS[0]].count:
            what = {"finding": finding.name, "tissue": ct_jobs.tissue_of(finding), "width_mm": finding.width_mm}
            shares = {name: kept.share for name, kept in pooled.items()}
            what |= {"contrast_hu": finding.contrast_hu, "is_visible": is_visible}
            rows.append(what | {"count": count, "contrast_kept": shares})
    return rows


def _lesions(results: list[LesionResult]) -> list[Figures]:
    cells: dict[tuple[str, float, float], list[LesionResult]] = {}
    for result in sorted(
        results, key=lambda entry: (entry.tissue != "soft tissue", entry.diameter_mm, abs(entry.contrast_hu))
    ):
        cells.setdefault((result.tissue, result.diameter_mm, result.contrast_hu), []).append(result)
    rows = []
    for (tissue, diameter_mm, contrast_hu), cell in cells.items():
        weights = [result.lesions for result in cell]
        kept = {name: float(np.average([result.kept[name] for result in cell], weights=weights)) for name in STRENGTHS}
        where = {"tissue": tissue, "diameter_mm": diameter_mm, "contrast_hu": contrast_hu}
        rows.append(where | {"lesions": sum(weights), "contrast_kept": kept})
    return rows
