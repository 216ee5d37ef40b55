"""The phantom measures of `quietscan evaluate` against a simulation with known answers: bias, and interval coverage.

A Gaussian stands in for the filter, so that the filtered figures are known too.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from quietscan.cli.evaluation import dose, inventory, phantom
from quietscan.cli.evaluation.records import CtSeries
from quietscan.daemon.denoise.job import Settings
from quietscan.filters.ct.adaptive import method
from quietscan.filters.ct.measures.detectability import Task
from rig.catalogue import write_all
from rig.phantoms import RODS, Scanner

TASKS = [Task(8, -10), Task(5, -25), Task(2, 100)]
DOSES, PIXEL_MM, SIDE, SMOOTHING_MM = (2, 8), 0.6, 256, 1.2


def measured(scanner: Scanner, mgy: float, seed: int, slices: int, folder: Path) -> phantom.PhantomSection:
    paths = sorted(write_all(scanner.series("Rods", slices, seed, CTDIvol=mgy), folder).iterdir())
    frames = [frame for path in paths for frame in inventory.examine(path, False).frames]
    return phantom.measure_phantom(frames, TASKS, Settings("lc-nlm"))


def comparisons(scanner: Scanner, found: phantom.PhantomSection):
    """Each is a name, the figure, its true value, and its interval if it has one."""
    yield "inserts found", len(found.figures.inserts), len(RODS), None
    spectrum = found.versions["input"].spectrum
    sd_hu, margin = spectrum.sd_hu, spectrum.sd_margin_hu
    yield "noise SD", sd_hu, scanner.noise_hu, (sd_hu - margin, sd_hu + margin)
    frequency = np.linspace(0, 0.5 / PIXEL_MM, 500)
    true_mean = np.average(frequency, weights=scanner.noise_power(frequency))
    yield "NPS mean frequency", spectrum.mean_frequency_per_mm, true_mean, None
    for insert, rod in zip(found.figures.inserts, RODS, strict=True):
        before = insert.versions["input"]
        contrast, margin = before.hu - 50, insert.hu_margin
        yield "insert CT number, less the material's", contrast, rod[3], (contrast - margin, contrast + margin)
        if insert.total_cnr >= phantom.LEAST_TOTAL_CNR:
            f50, margin = before.f50_per_mm, before.f50_margin_per_mm
            yield "TTF f50", f50, scanner.f50, (f50 - margin, f50 + margin)
            yield "insert d′", before.d_prime, scanner.d_prime(phantom.INSERT_TASK_MM, rod[3]), None
    for task in found.figures.tasks:
        before, after = (scanner.d_prime(task.diameter_mm, task.contrast_hu, mm) for mm in (0, SMOOTHING_MM))
        plain, filtered = task.versions["input"], task.versions["medium"]
        yield f"task d′, {task.diameter_mm} mm", plain.d_prime, before, plain.d_prime_interval
        yield "task d′, after over before", filtered.gain, after / before, filtered.gain_interval


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--slices", type=int, default=6)
    arguments = parser.parse_args()
    method.denoise = lambda hu, *_: ndimage.gaussian_filter(hu, SMOOTHING_MM / PIXEL_MM)
    rows = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for repeat in range(arguments.repeats):
            series = []
            for mgy in DOSES:
                scanner, seed = Scanner(28 / mgy**0.5, pixel_mm=PIXEL_MM, side=SIDE), 10 * repeat + mgy
                found = measured(scanner, mgy, seed, arguments.slices, Path(scratch, str(seed)))
                for name, *row in comparisons(scanner, found):
                    rows[name].append(row)
                series.append(
                    CtSeries.model_construct(
                        label=f"{mgy}", technique={}, phantom=found.figures, versions=found.versions
                    )
                )
            for task in dose.dose_studies(series)[0].tasks:
                before, after = (scanner.d_prime(task.diameter_mm, 1, mm) for mm in (0, SMOOTHING_MM))
                saving = task.saving["medium"]
                needed = [100 - percent for percent in (saving.estimate_pct, *saving.interval_pct[::-1])]
                rows["dose needed"].append([needed[0], 100 * (before / after) ** 2, needed[1:]])
    print("| Figure | Measured | Bias | SD | 95% intervals that hold the truth |\n|---|---|---|---|---|")
    for name, found in rows.items():
        errors = [value / truth - 1 for value, truth, _ in found]
        held = [interval[0] <= truth <= interval[1] for _, truth, interval in found if interval]
        coverage = f"{np.mean(held):.0%}" if held else ""
        print(f"| {name} | {len(found)} | {np.mean(errors):+.1%} | {np.std(errors):.1%} | {coverage} |")


if __name__ == "__main__":
    main()
