"""The figures of a series that are followed from run to run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from .checks import is_judged
from .phantom import LEAST_TOTAL_CNR, MOST_F50_MARGIN
from .records import CtSeries, Insert, Interval, NmObject, Phantom
from .versions import INPUT

NOISE, HU, F50 = "max_baseline_noise_pct", "max_baseline_hu", "max_baseline_f50_pct"
D_PRIME, KEPT = "max_baseline_d_prime_pct", "max_baseline_kept_fall_pct"
NOISE_ESTIMATE, UNIFORM = "Node's noise estimate (HU)", "Uniform regions (HU)"
SD, FREQUENCY = "SD in squares (HU)", "Mean frequency (/mm)"
_LEAST_LESION_HU = 50  # what fainter ones keep varies too much from one scan's noise to another's
_SURE_TOTAL_CNR = 2 * LEAST_TOTAL_CNR


@dataclass(frozen=True)
class Tracked:
    what: str
    values: Mapping[str, float | None]  # by version
    tolerance: str = ""  # its key. A figure with none is shown, but not judged.
    margins: Mapping[str, float | None] = field(default_factory=dict)  # half of each 95% interval
    slices: int | None = None  # that it was measured in, if it is a phantom's own
    insert: Insert | None = None  # without one, it depends on where a phantom's noise is measured
    is_hu: bool = False
    is_expected: bool = True  # whether a scan like this one is sure to give it again


def _margins(intervals: Mapping[str, Interval]) -> dict[str, float]:
    return {name: (ends[1] - ends[0]) / 2 for name, ends in intervals.items() if ends}


def tracked(series: CtSeries | NmObject) -> Iterator[Tracked]:
    for row in (row for row in series.findings if row.is_visible):
        # Whichever is just visible stands for its kind, and that can change with a scan's noise.
        what = f"Kept: {row.finding.removeprefix('denser ')}"
        yield Tracked(what, row.contrast_kept, KEPT if is_judged(row) else "", _margins(row.contrast_kept_interval))
    if series.search:
        found = [(name, one) for name, one in series.search.versions.items() if name != INPUT]
        margins = _margins({name: one.worst_tenth_kept_interval for name, one in found})
        yield Tracked("Kept: worst tenth in the search", {n: one.worst_tenth_kept for n, one in found}, KEPT, margins)
    if isinstance(series, NmObject):
        yield Tracked("Error by count splitting", {n: one.splitting_error for n, one in series.strengths.items()})
        return
    for tissue in series.structure:
        margins = _margins(tissue.median_kept_interval)
        yield Tracked(f"Kept: fine anatomy in {tissue.tissue}", tissue.median_kept, KEPT, margins, is_expected=False)
    for cell in series.lesions:
        if cell.diameter_mm == 3 and cell.contrast_hu >= _LEAST_LESION_HU:
            yield Tracked(f"Kept: 3 mm, {cell.contrast_hu:+g} HU in {cell.tissue}", cell.contrast_kept)
    versions = series.versions.items()
    noise = {name: one.noise_hu for name, one in versions}
    sd_margins = {name: one.spectrum.sd_margin_hu for name, one in versions if one.spectrum}
    yield Tracked(NOISE_ESTIMATE, noise, "" if series.phantom else NOISE, sd_margins)
    yield Tracked("PSNR (dB)", {name: one.psnr_db for name, one in versions})
    if series.phantom:
        yield from _of_noise(series, series.phantom)
        for insert in sorted(series.phantom.inserts, key=lambda one: one.insert):
            yield from _of_insert(insert)


def _of_noise(series: CtSeries, phantom: Phantom) -> Iterator[Tracked]:
    spectra, slices = [(name, series.spectrum(name)) for name in series.versions], len(phantom.noise_slices)
    for what, key, figures in (
        (SD, NOISE, {n: (s.sd_hu, s.sd_margin_hu) for n, s in spectra}),
        (FREQUENCY, NOISE, {n: (s.mean_frequency_per_mm, s.mean_frequency_margin_per_mm) for n, s in spectra}),
        (UNIFORM, HU, {n: (s.mean_hu, s.mean_margin_hu) for n, s in spectra}),
    ):
        values, margins = {n: both[0] for n, both in figures.items()}, {n: both[1] for n, both in figures.items()}
        yield Tracked(what, values, key, margins, slices, is_hu=key == HU)
    for region, found in phantom.uniformity.items():
        yield Tracked(f"Uniformity: {region} region (HU)", found.hu, HU, found.margin_hu, slices, is_hu=True)
    for task in phantom.tasks:
        values = {name: one.d_prime for name, one in task.versions.items()}
        intervals = {name: one.d_prime_interval for name, one in task.versions.items()}
        yield Tracked(f"d′: {task.name}", values, D_PRIME, _margins(intervals), slices)


def _of_insert(insert: Insert) -> Iterator[Tracked]:
    versions, slices, before = insert.versions.items(), len(insert.slices), insert.versions[INPUT]
    numbers, margins = {name: one.hu for name, one in versions}, dict.fromkeys(insert.versions, insert.hu_margin)
    yield Tracked(f"Insert {insert.insert} (HU)", numbers, HU if insert.is_sure else "", margins, slices, insert, True)
    if insert.total_cnr >= LEAST_TOTAL_CNR and (f50 := before.f50_per_mm):
        is_expected = (
            insert.total_cnr >= _SURE_TOTAL_CNR and (before.f50_margin_per_mm or f50) < MOST_F50_MARGIN / 2 * f50
        )
        f50s, margins = {n: one.f50_per_mm for n, one in versions}, {n: one.f50_margin_per_mm for n, one in versions}
        key = F50 if insert.has_sure_f50 else ""
        yield Tracked(f"Insert {insert.insert} f50 (/mm)", f50s, key, margins, slices, insert, False, is_expected)
