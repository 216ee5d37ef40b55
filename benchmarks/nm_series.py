"""What an average hides: the worst spot of many empty studies, and a gated SPECT's ejection fraction."""

import argparse
from pathlib import Path

import numpy as np
from nm_data import DEFAULT_DATA, bone_scan, camera
from scipy import ndimage
from threadpoolctl import threadpool_limits

from quietscan.filters.nm import Dynamic, Gated
from rig.nm.empty import Worst, empty_planars, empty_spects
from rig.nm.heart import Heart

SEED = 21  # not one that the filter was tuned on
HEARTS = {"Normal": (26, 0.62), "Weak": (32, 0.35), "Small": (18, 0.7)}
STUDIES = 48  # of each heart


def report(name: str, worst: Worst) -> None:
    cells = f"{worst.unfiltered.max():.1f} | {worst.filtered.max():.1f} | {worst.noise_left:.2f}"
    print(f"| {len(worst.filtered)} {name} | {cells} |", flush=True)


def empty_studies(data: Path) -> None:
    print("| Empty studies | No filter | AAR | Noise left |\n|---|---|---|---|")
    for name, acquisition, pixel_mm, counts, studies, frames in [
        ("bone scans", None, 2.4, 20, 600, 1),
        ("bone scans", None, 2.4, 200, 600, 1),
        ("dynamic studies", Dynamic(), 4.4, 6, 40, 60),
        ("gated studies", Gated(), 4.4, 30, 60, 24),
    ]:
        expected = counts * bone_scan(data, pixel_mm, 10)
        inside = ndimage.binary_erosion(expected > counts / 3, iterations=3)
        report(
            f"{name}, {counts} counts", empty_planars(expected, inside, acquisition, pixel_mm, studies, frames, SEED)
        )
    cardiac = camera(32, 180, bins=64, pixel_mm=6.4)
    for name, orbit, counts in ("180°", cardiac, 40), ("180°", cardiac, 400), ("360°", camera(), 15):
        report(f"SPECTs over {name}, {counts} counts", empty_spects(orbit, counts, 60, seed=SEED))


def ejection_fractions() -> None:
    print("| Heart | Gates | Counts | Mean change, points | SD before, after | Error |\n|---|---|---|---|---|---|")
    cardiac = camera(64, 180, bins=56, pixel_mm=6.4)
    for name, (radius_mm, fraction) in HEARTS.items():
        for gates, counts in (8, 100), (16, 100), (8, 400):
            heart = Heart(cardiac, radius_mm, fraction, gates, counts)
            before, after, errors = np.transpose([heart.filtered(SEED + study) for study in range(STUDIES)])
            cells = f"{np.mean(after - before):+.1f} | {before.std():.1f}, {after.std():.1f} | {errors.mean():.2f}"
            print(f"| {name} | {gates} | {counts} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["empty", "hearts"])
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/zubal")
    arguments = parser.parse_args()
    if arguments.table == "empty":
        empty_studies(arguments.data)
    else:
        ejection_fractions()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
