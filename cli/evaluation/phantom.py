"""The measurements of AAPM TG-233, which a worker takes of a whole series if it shows a phantom."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.job import Settings
from quietscan.filters.ct.measures import NoiseSpectrum, Transfer, noise_power_spectrum, task_transfer
from quietscan.filters.ct.measures.detectability import (
    Task,
    Trial,
    assumed_transfer,
    fourier_d_prime,
    observed_d_prime,
    place_discs,
    room_in,
    square_at,
)
from quietscan.filters.ct.measures.intervals import SECTORS, T_95, Estimate, mean_margin, sector_of
from quietscan.filters.ct.measures.rods import Insert
from quietscan.filters.ct.measures.types import Square
from quietscan.filters.ct.measures.uniformity import uniformity_regions

from . import records
from .ct_jobs import filtered, source_of, with_noise
from .frames import Frame, spread
from .survey import Survey, survey
from .technique import dose, listed
from .versions import INPUT, VERSIONS, Images

INSERT_TASK_MM = 5
LEAST_TOTAL_CNR = 15  # TG-233's advice for a TTF that can be relied on
LEAST_SURE_CNR = 5  # for an insert that is clearly seen
MOST_F50_MARGIN = 0.1  # of an f50 that is judged: half of its 95% interval by sectors, over itself
UNIFORM_REGIONS = "uniform regions"
# A disc above the first d′ is all but never missed. A filter that gives the clearest ones back whole spreads their
# scores upwards, which lowers d′ and costs no detection. So such a task is judged on a disc of the second d′.
CERTAIN_D_PRIME, DOUBTFUL_D_PRIME = 4, 3
_LAYERS = 12  # filterings with discs added
_LEAST_NOISE_HU = 0.1
_ERASED = 1e-6  # the d′ after a filter that leaves nothing of a disc


@dataclass(frozen=True)
class Map:
    """A picture of where the measurements were taken."""

    hu: NDArray[Any]
    inserts: dict[int, Insert]  # by their places in the phantom's list
    centre: tuple[float, float]
    diameter: float
    squares: list[Square]
    slices: list[int]  # numbered from 1 along the series


@dataclass(frozen=True)
class PhantomSection:
    figures: records.Phantom
    versions: dict[str, records.CtVersion]
    gaps: list[str]
    maps: list[Map]
    frame_shown: Frame
    frames: list[Frame]  # all that were measured
    plain_frames: list[Frame]  # those that the noise was measured in
    material_hu: tuple[float, float]


def spectrum_figures(spectrum: NoiseSpectrum, regions: Sequence[NDArray[Any]]) -> records.Spectrum:
    return records.Spectrum(
        regions=len(regions),
        side_pixels=len(regions[0]),
        mean_hu=float(np.mean(regions, dtype=float)),
        sd_hu=spectrum.sd_hu,
        mean_frequency_per_mm=spectrum.mean_frequency,
        peak_frequency_per_mm=spectrum.peak_frequency,
        frequency_per_mm=spectrum.frequency.tolist(),
        power_hu2_mm2=spectrum.power.tolist(),
    )


def measure_phantom(frames: list[Frame], tasks: list[Task], settings: Settings) -> PhantomSection | None:
    """None if it has no room to measure noise in."""
    if not (found := survey(frames)):
        return None
    layout, study = found.layout, _Study(frames, found, settings)
    inserts = [study.insert_figures(place) for place in range(len(layout.inserts))]
    blur_from = _sharpest(inserts)
    blur = study.transfer(layout.inserts[blur_from - 1], INPUT) if blur_from else None
    measured = study.task_figures(tasks, blur)
    fainter = {
        task: Task(task.diameter_mm, float(f"{task.contrast_hu * DOUBTFUL_D_PRIME / d_prime:.2g}"))
        for task, one in measured.items()
        if (d_prime := one.versions[INPUT].d_prime) > CERTAIN_D_PRIME
    }
    in_doubt = study.task_figures(list(dict.fromkeys(fainter.values())), blur) if fainter else {}
    for task, disc in fainter.items():
        measured[task].fainter = in_doubt.get(disc)
    level_hu, reach_hu = float(np.mean(study.regions[INPUT], dtype=float)), 10 + 1.5 * study.spectra[INPUT].sd_hu
    cupping_hu = level_hu - float(np.mean([found.sections[index].level_hu for index in study.plain]))
    figures = records.Phantom(
        diameter_mm=float(np.median([section.diameter_mm for section in found.sections.values()])),
        slices=len(found.sections),
        noise_slices=[index + 1 for index in study.plain],
        noise_is_among_inserts=any(index in study.plain for insert in layout.inserts for index in insert.slices),
        sd_over_faint_objects_hu={
            name: noise_power_spectrum(regions, frames[0].spacing_mm).sd_hu
            for name in VERSIONS
            if (regions := [study.plain[i][name][at] for i, own in layout.squares_over_faint.items() for at in own])
        },
        levels=[
            records.Level(slice=index + 1, hu=hu + cupping_hu, is_plain=index in layout.plain)
            for index, hu in found.levels_hu.items()
        ],
        uniformity=study.uniformity(),
        faintest_hu=layout.faintest_hu,
        dose=dose([frames[index].exposure for index in study.plain]),
        inserts=inserts,
        blur_from_insert=blur_from,
        tasks=list(measured.values()),
    )
    lost = [f"{task.diameter_mm:g} mm of {task.contrast_hu:+g} HU" for task in tasks if task not in measured]
    shown = spread(layout.inserts[0].slices if layout.inserts else list(study.plain), 1)[0]
    return PhantomSection(
        figures,
        {name: study.noise_figures(name) for name in VERSIONS},
        [f"the uniform regions have too little noise or room to measure d′ for {listed(lost)}"] if lost else [],
        study.maps(),
        frames[shown],
        [frames[index] for index in study.slices],
        [frames[index] for index in study.plain],
        (level_hu - reach_hu, level_hu + reach_hu),
    )


def _sharpest(inserts: list[records.Insert]) -> int | None:
    """The insert that best shows the scanner's own blur. A tapered one, or one with a wall, would look softer."""
    least = max(LEAST_TOTAL_CNR, 0.5 * max((insert.total_cnr for insert in inserts), default=0))
    clear = {insert.insert: insert.versions[INPUT] for insert in inserts if insert.total_cnr >= least}
    surely = {number: (one.f50_per_mm or 0) - (one.f50_margin_per_mm or 0) for number, one in clear.items()}
    return max(surely, key=surely.__getitem__, default=None)


class _Study:
    """Filters each slice once, and keeps what the measurements need of it."""

    def __init__(self, frames: list[Frame], found: Survey, settings: Settings) -> None:
        self._frames, self._sections, self._layout = frames, found.sections, found.layout
        self._spacing_mm, self._settings = frames[0].spacing_mm, settings
        layout, spacing_mm = found.layout, self._spacing_mm
        self.slices = sorted({*layout.squares, *(index for insert in layout.inserts for index in insert.slices)})
        self.plain: dict[int, Images] = {}
        self.estimates: list[dict[str, float]] = []
        self._boxes = {insert: {name: list[NDArray[Any]]() for name in VERSIONS} for insert in layout.inserts}
        for index in self.slices:
            images, noise = with_noise(source_of(frames[index]), settings)
            if index in layout.squares:
                self.plain[index] = images
                self.estimates.append(noise)
            for insert in (insert for insert in layout.inserts if index in insert.slices):
                for name, hu in images.items():
                    self._boxes[insert][name].append(hu[insert.box].copy())
        self.regions = {
            name: [images[name][square] for index, images in self.plain.items() for square in layout.squares[index]]
            for name in VERSIONS
        }
        self.spectra = {name: noise_power_spectrum(found, spacing_mm) for name, found in self.regions.items()}

    def noise_figures(self, version: str) -> records.CtVersion:
        """The intervals come from the spread between slices, and are never narrower than their pixels allow."""
        by_slice, unfiltered = (
            [[images[name][at] for at in self._layout.squares[index]] for index, images in self.plain.items()]
            for name in (version, INPUT)
        )
        spectra = [noise_power_spectrum(regions, self._spacing_mm) for regions in by_slice]
        found, pixels = spectrum_figures(self.spectra[version], self.regions[version]), np.size(self.regions[version])
        least = T_95 * float(np.hypot(0.01, 1.5 / pixels**0.5))  # as a share
        found.mean_margin_hu = mean_margin([np.mean(one) for one in by_slice], T_95 * 2 * found.sd_hu / pixels**0.5)
        found.sd_margin_hu = mean_margin([one.sd_hu for one in spectra], least * found.sd_hu)
        frequencies = [one.mean_frequency for one in spectra]
        found.mean_frequency_margin_per_mm = mean_margin(frequencies, least * found.mean_frequency_per_mm)
        shifts = [np.mean(np.subtract(*both), dtype=float) for both in zip(by_slice, unfiltered, strict=True)]
        return records.CtVersion(
            noise_hu=float(np.mean([noise[version] for noise in self.estimates])),
            shift_hu={UNIFORM_REGIONS: float(np.mean(shifts))},
            shift_margin_hu={UNIFORM_REGIONS: mean_margin(shifts)},
            spectrum=found,
        )

    def uniformity(self) -> dict[str, records.Shading]:
        """Each slice's extremes, wherever they lie, so that neither a turn nor opposite errors can hide them."""
        means: dict[str, list[NDArray[Any]]] = {name: [] for name in VERSIONS}
        for index, images in self.plain.items():
            labels = uniformity_regions(self._sections[index], self._layout.uniform[index])
            for name, hu in images.items() if labels.any() and self._layout.squares[index] else ():
                middle = np.mean([hu[square] for square in self._layout.squares[index]], dtype=float)
                means[name].append(ndimage.mean(hu, labels, np.unique(labels[labels > 0])) - middle)
        return {
            region: records.Shading(
                hu={name: np.mean([*map(pick, found)]) for name, found in means.items()},
                margin_hu={name: mean_margin([*map(pick, found)]) for name, found in means.items()},
            )
            for region, pick in (("brightest", max), ("darkest", min))
            if means[INPUT]
        }

    def transfer(self, insert: Insert, version: str) -> Transfer:
        centre = insert.centre[0] - insert.box[0].start, insert.centre[1] - insert.box[1].start
        return task_transfer(
            np.array(self._boxes[insert][version]), centre, insert.radius, self._spacing_mm, insert.reach
        )

    def insert_figures(self, place: int) -> records.Insert:
        insert, shape = self._layout.inserts[place], self._frames[0].shape
        core, boxes = insert.core(shape), {name: np.array(found, float) for name, found in self._boxes[insert].items()}
        cores, sectors = (
            {name: found[:, core] for name, found in boxes.items()},
            sector_of(*insert.offsets(shape))[core],
        )
        contrast = float(cores[INPUT].mean() - boxes[INPUT][:, insert.surround(shape)].mean())
        total_cnr = abs(contrast) / max(self.spectra[INPUT].sd_hu, _LEAST_NOISE_HU) * len(insert.slices) ** 0.5

        def by_sectors(hu: NDArray[Any]) -> float:
            return mean_margin([hu[:, sectors == sector].mean() for sector in np.unique(sectors)])

        transfers, by_version = {name: self.transfer(insert, name) for name in VERSIONS}, {}
        f50 = transfers[INPUT].f50_estimate
        for name, transfer in transfers.items():
            shifts = cores[name] - cores[INPUT]
            by_version[name] = records.InsertVersion(
                hu=cores[name].mean(),
                shift_margin_hu=mean_margin(shifts.mean(axis=1), by_sectors(shifts)),
                f50_per_mm=transfer.f50,
                f50_margin_per_mm=T_95 * transfer.f50_error,
                f50_ratio_interval=(transfer.f50_estimate / f50).interval if f50 and transfer.f50_estimate else None,
                f10_per_mm=transfer.falls_to(0.1),
                d_prime=fourier_d_prime(Task(INSERT_TASK_MM, contrast), transfer, self.spectra[name]),
                ttf=transfer.response[:65].tolist(),
            )
        y_mm, x_mm = self._spacing_mm * np.subtract(insert.centre, self._sections[insert.slices[0]].centre)
        return records.Insert(
            insert=place + 1,
            module=next(number for number, members in enumerate(self._layout.modules, 1) if place in members),
            slices=[index + 1 for index in insert.slices],
            depths_mm=[self._frames[index].depth for index in insert.slices],
            hu_by_slice=cores[INPUT].mean(axis=1).tolist(),
            x_mm=x_mm,
            y_mm=y_mm,
            diameter_mm=2 * insert.radius * self._spacing_mm,
            contrast_hu=contrast,
            hu_margin=mean_margin(cores[INPUT].mean(axis=1), by_sectors(cores[INPUT])),
            hu_sector_margin=by_sectors(cores[INPUT]),
            is_sure=total_cnr >= (LEAST_SURE_CNR if insert.is_sure else LEAST_TOTAL_CNR),
            has_sure_f50=total_cnr >= LEAST_TOTAL_CNR and f50 is not None and f50.sector_margin <= MOST_F50_MARGIN,
            total_cnr=total_cnr,
            frequency_per_mm=transfer.frequency[:65].tolist(),
            versions=by_version,
        )

    def task_figures(self, tasks: list[Task], blur: Transfer | None) -> dict[Task, records.Task]:
        """For those that can be measured."""
        if self.spectra[INPUT].sd_hu < _LEAST_NOISE_HU:
            return {}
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
            for name, hu in (
                filtered(source_of(self._frames[index]), self._settings, added).items() if added.any() else ()
            ):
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
        return {
            task: records.Task(
                diameter_mm=task.diameter_mm,
                contrast_hu=task.contrast_hu,
                discs=len(trials[task, INPUT]),
                versions={name: _detectability(estimates[task, name], before) for name in VERSIONS},
            )
            for task in tasks
            if (before := estimates[task, INPUT])
        }

    def maps(self) -> list[Map]:
        """One for each module with inserts, and one with the squares unless a module's shows them."""
        inserts = self._layout.inserts
        modules = {inserts[members[0]].slices: {n: inserts[n] for n in members} for members in self._layout.modules}
        if not any(index in self.plain for slices in modules for index in slices):
            modules[tuple(self.plain)] = {}
        maps = []
        for slices, members in modules.items():
            mean = np.mean([source_of(self._frames[index]).hu for index in slices], axis=0)
            squares = next((self._layout.squares[index] for index in slices if index in self.plain), [])
            section = self._sections[slices[0]]
            diameter = section.diameter_mm / self._spacing_mm
            maps.append(Map(mean, members, section.centre, diameter, squares, [index + 1 for index in slices]))
        return maps


def _detectability(found: Estimate | None, before: Estimate) -> records.Detectability:
    found = found or Estimate(_ERASED, np.full(SECTORS, _ERASED), np.full_like(before.without_slice, _ERASED))
    gain = found / before
    return records.Detectability(
        d_prime=found.value,
        d_prime_interval=found.interval,
        d_prime_log_error=found.log_error,
        gain=gain.value,
        gain_interval=gain.interval,
        gain_log_error=gain.log_error,
    )
