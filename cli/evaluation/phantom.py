"""The measurements of AAPM TG-233, which a worker takes of a whole series if it shows a phantom."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.dicom.ct_slices import Slice
from quietscan.filters.ct.measures import NoiseSpectrum, Transfer, noise_power_spectrum, task_transfer
from quietscan.filters.ct.measures.detectability import (
    Estimate,
    Task,
    Trial,
    assumed_transfer,
    fourier_d_prime,
    observed_d_prime,
    place_discs,
    room_in,
    square_at,
)
from quietscan.filters.ct.measures.inserts import Insert, Layout, find_layout
from quietscan.filters.ct.measures.intervals import T_95
from quietscan.filters.ct.measures.section import LEAST_DIAMETER_MM, Section, phantom_section
from quietscan.filters.ct.measures.types import Square

from .ct_jobs import filtered, source_of
from .frames import Frame, spread
from .technique import Figures, dose
from .versions import INPUT, STRENGTHS, VERSIONS, Images

INSERT_TASK_MM = 5
LEAST_TOTAL_CNR = 15  # TG-233's advice for a TTF that can be relied on
_PROBES, _LAYERS, _MOST_NOISE_SLICES = 9, 12, 16
_MOST_PIXELS = 64 * 512**2


@dataclass(frozen=True)
class Map:
    """A picture of where the measurements were taken."""

    hu: NDArray[Any]
    inserts: dict[int, Insert]  # by their numbers
    squares: list[Square]
    slices: list[int]  # numbered from 1 along the series


@dataclass(frozen=True)
class Phantom:
    figures: Figures
    spectra: dict[str, Figures]  # by version
    maps: list[Map]
    frame_shown: Frame
    plain_frames: list[Frame]  # those that the noise was measured in

    @property
    def material_hu(self) -> tuple[float, float]:
        spectrum = self.spectra[INPUT]
        reach = 10 + 1.5 * spectrum["sd_hu"]
        return spectrum["mean_hu"] - reach, spectrum["mean_hu"] + reach


def spectrum_figures(spectrum: NoiseSpectrum, regions: Sequence[NDArray[Any]]) -> Figures:
    return {
        "regions": len(regions),
        "side_pixels": len(regions[0]),
        "mean_hu": float(np.mean(regions, dtype=float)),
        "sd_hu": spectrum.sd_hu,
        "mean_frequency_per_mm": spectrum.mean_frequency,
        "peak_frequency_per_mm": spectrum.peak_frequency,
        "frequency_per_mm": spectrum.frequency.tolist(),
        "power_hu2_mm2": spectrum.power.tolist(),
    }


def measure_phantom(frames: list[Frame], most: int, tasks: list[Task], settings: Settings) -> Phantom | None:
    """None unless most slices that show anything show a phantom: a patient could resemble one only here and there."""
    spacing, least_mm2 = frames[0].spacing_mm, 0.6 * LEAST_DIAMETER_MM**2
    probes = [
        hu for frame in spread(frames, _PROBES) if np.sum((hu := source_of(frame).hu) > -300) * spacing**2 > least_mm2
    ]
    if 2 * sum(phantom_section(hu, spacing) is not None for hu in probes) <= len(probes):
        return None
    chosen = spread(frames, min(most, max(_MOST_PIXELS // probes[0].size, 4)))
    found = [(frame, source, phantom_section(source.hu, spacing)) for frame in chosen for source in [source_of(frame)]]
    whole = [(frame, source, section) for frame, source, section in found if section]
    if not whole:
        return None
    # Noise depends on the diameter, so of a phantom with several only the commonest is measured.
    diameters = np.array([section.diameter_mm for *_, section in whole])
    alike = np.abs(diameters[:, None] / diameters - 1) < 0.04
    used, sources, sections = zip(
        *(whole[index] for index in np.flatnonzero(alike[alike.sum(axis=1).argmax()])), strict=True
    )
    pitch_mm = max(float(np.ptp([frame.depth for frame in chosen])) / max(len(chosen) - 1, 1), 0.5)
    layout = find_layout([source.hu for source in sources], sections, spacing, pitch_mm)
    study = _Study(sources, sections, layout, spacing, settings)
    if not study.spectra:
        return None
    numbers = [frames.index(frame) + 1 for frame in used]
    inserts: list[Figures] = [
        {"insert": number, "slices": [numbers[index] for index in insert.slices]} | study.insert_figures(insert)
        for number, insert in enumerate(layout.inserts, start=1)
    ]
    blur_from = _sharpest(inserts)
    blur = study.transfer(layout.inserts[blur_from - 1], INPUT) if blur_from else None
    figures = {
        "diameter_mm": float(np.median([section.diameter_mm for section in sections])),
        "slices": len(used),
        "noise_slices": [numbers[index] for index in study.plain],
        "dose": dose([used[index].exposure for index in study.plain]),
        "inserts": inserts,
        "blur_from_insert": blur_from,
        "tasks": study.task_figures(tasks, blur),
    }
    spectra = {name: spectrum_figures(study.spectra[name], study.regions[name]) for name in VERSIONS}
    shown = spread(layout.inserts[0].slices if layout.inserts else list(study.plain), 1)[0]
    return Phantom(figures, spectra, study.maps(numbers), used[shown], [used[index] for index in study.plain])


def _sharpest(inserts: list[Figures]) -> int | None:
    """The insert that best shows the scanner's own blur. A tapered one, or one with a wall, would look softer."""
    least = max(LEAST_TOTAL_CNR, 0.5 * max((insert["total_cnr"] for insert in inserts), default=0))
    clear = {insert["insert"]: insert["versions"][INPUT] for insert in inserts if insert["total_cnr"] >= least}
    surely = {
        number: np.nan_to_num(found["f50_per_mm"] - found["f50_margin_per_mm"]) for number, found in clear.items()
    }
    return max(surely, key=surely.__getitem__, default=None)


class _Study:
    """Filters each slice once, and keeps what the measurements need of it."""

    def __init__(
        self,
        sources: Sequence[Slice],
        sections: Sequence[Section],
        layout: Layout,
        spacing_mm: float,
        settings: Settings,
    ) -> None:
        self._sources, self._sections, self._layout = sources, sections, layout
        self._spacing_mm, self._settings = spacing_mm, settings
        noise_slices = spread([index for index, squares in layout.squares.items() if squares], _MOST_NOISE_SLICES)
        self.plain: dict[int, Images] = {}
        self._means: dict[Insert, dict[str, Any]] = {insert: dict.fromkeys(VERSIONS, 0.0) for insert in layout.inserts}
        for index in sorted({*noise_slices, *(index for insert in layout.inserts for index in insert.slices)}):
            images = filtered(sources[index], settings)
            if index in noise_slices:
                self.plain[index] = images
            for insert in (insert for insert in layout.inserts if index in insert.slices):
                for name, hu in images.items():
                    self._means[insert][name] += hu[insert.box].astype(float) / len(insert.slices)
        self.regions = {
            name: [images[name][square] for index, images in self.plain.items() for square in layout.squares[index]]
            for name in VERSIONS
        }
        self.spectra = {name: noise_power_spectrum(found, spacing_mm) for name, found in self.regions.items() if found}

    def transfer(self, insert: Insert, version: str) -> Transfer:
        centre = insert.centre[0] - insert.box[0].start, insert.centre[1] - insert.box[1].start
        return task_transfer(self._means[insert][version], centre, insert.radius, self._spacing_mm, insert.reach)

    def insert_figures(self, insert: Insert) -> Figures:
        shape, means = self._sections[0].outline.shape, self._means[insert]
        core, surround = insert.core(shape), insert.surround(shape)
        contrast = float(means[INPUT][core].mean() - means[INPUT][surround].mean())
        by_version = {}
        for name, mean in means.items():
            transfer = self.transfer(insert, name)
            by_version[name] = {
                "hu": float(mean[core].mean()),
                "f50_per_mm": transfer.f50,
                "f50_margin_per_mm": T_95 * transfer.f50_error,
                "f10_per_mm": transfer.falls_to(0.1),
                "d_prime": fourier_d_prime(Task(INSERT_TASK_MM, contrast), transfer, self.spectra[name]),
                "ttf": transfer.response[:65].tolist(),
            }
        y_mm, x_mm = self._spacing_mm * np.subtract(insert.centre, self._sections[insert.slices[0]].centre)
        return {
            "x_mm": float(x_mm),
            "y_mm": float(y_mm),
            "diameter_mm": 2 * insert.radius * self._spacing_mm,
            "contrast_hu": contrast,
            "total_cnr": abs(contrast) / max(self.spectra[INPUT].sd_hu, 0.1) * len(insert.slices) ** 0.5,
            "frequency_per_mm": transfer.frequency[:65].tolist(),
            "versions": by_version,
        }

    def task_figures(self, tasks: list[Task], blur: Transfer | None) -> list[Figures]:
        if self.spectra[INPUT].sd_hu < 0.1:
            return []
        spacing, rng = self._spacing_mm, np.random.default_rng(0)
        discs = [task.image(blur or assumed_transfer(self.spectra[INPUT]), spacing) for task in tasks]
        trials: dict[tuple[Task, str], list[Trial]] = {(task, name): [] for task in tasks for name in VERSIONS}
        rooms = {index: room_in(self._layout.uniform[index], spacing) for index in self.plain}
        for index in (list(rooms) * _LAYERS)[:_LAYERS]:
            surface = self._sections[index].surface
            sites, added = place_discs(rooms[index], tasks, spacing, rng), np.zeros(surface.shape)
            for disc, own in zip(discs, sites, strict=True):
                for site in own:
                    added[square_at(site, len(disc) // 2)] += disc
            for name, hu in filtered(self._sources[index], self._settings, added).items() if added.any() else ():
                absent, present = self.plain[index][name] - surface, hu - surface
                for task, own in zip(tasks, sites, strict=True):
                    squares = [square_at(site, task.reach(spacing)) for site in own]
                    trials[task, name] += [
                        Trial(absent[s].copy(), present[s].copy(), site) for s, site in zip(squares, own, strict=True)
                    ]
        estimates = {}
        for name in VERSIONS:
            backgrounds = [(self.plain[i][name] - self._sections[i].surface, room) for i, room in rooms.items()]
            for task in tasks:
                estimates[task, name] = observed_d_prime(task, trials[task, name], backgrounds, spacing)
        return [
            {"diameter_mm": task.diameter_mm, "contrast_hu": task.contrast_hu, "discs": len(trials[task, INPUT])}
            | {"versions": _with_gains(found)}
            for task in tasks
            if len(found := {name: estimate for name in VERSIONS if (estimate := estimates[task, name])})
            == len(VERSIONS)
        ]

    def maps(self, numbers: list[int]) -> list[Map]:
        """One for each module with inserts, and one with the squares unless a module's shows them."""
        modules: dict[int, dict[int, Insert]] = {}
        for number, insert in enumerate(self._layout.inserts, start=1):
            shared = next((index for index in modules if index in insert.slices), spread(insert.slices, 1)[0])
            modules.setdefault(shared, {})[number] = insert
        if not set(modules) & set(self.plain):
            modules[spread(list(self.plain), 1)[0]] = {}
        maps = []
        for index, inserts in modules.items():
            common = (
                sorted(set.intersection(*(set(insert.slices) for insert in inserts.values()))) if inserts else [index]
            )
            mean = np.mean([self._sources[one].hu for one in common], axis=0)
            squares = self._layout.squares[index] if index in self.plain else []
            maps.append(Map(mean, inserts, squares, [numbers[one] for one in common]))
        return maps


def _with_gains(estimates: dict[str, Estimate]) -> dict[str, Figures]:
    def figures(name: str, estimate: Estimate) -> Figures:
        return {
            name: estimate.value,
            f"{name}_interval": list(estimate.interval),
            f"{name}_log_error": estimate.log_error,
        }

    after = {
        name: figures("d_prime", estimates[name]) | figures("gain", estimates[name] / estimates[INPUT])
        for name in STRENGTHS
    }
    return {INPUT: figures("d_prime", estimates[INPUT])} | after
