"""Error and counts kept on real scans, and error from 0.05 to 10,000 counts a pixel on simulated ones."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from nm_simulation import DEFAULT_DATA, zubal_labels
from numpy.typing import NDArray
from scipy import ndimage, stats

from quietscan.filters.nm import aar, whole_counts
from quietscan.filters.nm.measures import faint_change_pct, frame_change_pct, splitting_error
from quietscan.filters.nm.phantom import expected_counts

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

LEVELS = (0.05, 0.5, 5, 50, 1000, 10_000)
REPEATS = 10


def detectors_of(file: Path) -> list[Counts]:
    """One stack for each detector. These files have one energy window, and keep a detector's frames together."""
    image = pydicom.dcmread(file)
    return list(image.pixel_array.astype(np.int64).reshape(image.NumberOfDetectors, -1, image.Rows, image.Columns))


def real_scans(data: Path, peers: dict[str, Callable[[Counts], Floats]]) -> None:
    columns = ["Scan", *peers, "Frame total, %", "Faint regions, %"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    rows = {}
    for file in sorted((data / "nm/counts").iterdir()):
        stacks = detectors_of(file)
        before = np.concatenate(stacks)
        after = np.concatenate([whole_counts(aar(stack), maximum=65535) for stack in stacks])
        errors = [splitting_error(stacks[0], denoise) for denoise in peers.values()]
        rows[file.stem] = [*errors, frame_change_pct(before, after), faint_change_pct(before, after)]
    table = np.array(list(rows.values()))
    rows["Geometric mean; worst"] = [*stats.gmean(table[:, :-2]), *table[:, -2:].max(axis=0)]
    for name, (*errors, frame_pct, faint_pct) in rows.items():
        print(f"| {name} | " + " | ".join(f"{error:.3f}" for error in errors) + f" | {frame_pct:g} | {faint_pct:.1f} |")


def count_levels(data: Path) -> None:
    rng = np.random.default_rng(0)
    rows, columns = np.indices((128, 128))
    points = 1.0 * ((rows % 16 == 8) & (columns % 16 == 8))
    scenes = {
        "Flood": np.ones((128, 128)),
        "Torso, one view": expected_counts(views=1, size=128),
        "Torso, 60 views of 64²": expected_counts(),
        "Bars 2 pixels wide": columns // 2 % 2 + 0.2,
        "Zubal slice 112, unblurred": zubal_labels(data)[112].astype(float),
        "Slanted line source": (abs(rows - 0.6 * columns - 25) < 0.6) + 0.01,
        "Point sources, 2.4 pixels FWHM": ndimage.gaussian_filter(points, 1),
        "Single-pixel sources": points,
        "Every pixel different": rng.random((128, 128)),
    }
    print("| Mean counts a pixel | " + " | ".join(f"{level:,}" for level in LEVELS) + " |")
    print("|---" * (1 + len(LEVELS)) + "|")
    for name, scene in scenes.items():
        shares = []
        for level in LEVELS:
            truth = scene * level / scene.mean()
            noisy = rng.poisson(truth, (REPEATS, *truth.shape))
            shares.append(sum(np.sum((aar(counts) - truth) ** 2) for counts in noisy) / np.sum((noisy - truth) ** 2))
        print(f"| {name} | " + " | ".join(f"{share:.2f}" for share in shares) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/counts and nm/zubal")
    parser.add_argument("--bm3d", action="store_true", help="add Anscombe + BM3D, which needs the bm3d package")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="pydicom")
    peers = {"Adaptive AAR": aar, "Paper AAR": partial(aar, method="paper")}
    if arguments.bm3d:
        from nm_bm3d import anscombe_bm3d

        peers["Anscombe + BM3D"] = anscombe_bm3d
    real_scans(arguments.data, peers)
    print()
    count_levels(arguments.data)


if __name__ == "__main__":
    main()
