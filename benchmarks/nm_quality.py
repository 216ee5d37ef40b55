"""Error, counts and added spots on real scans, and error from 0.05 to 10,000 counts a pixel on simulated ones."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from nm_data import DEFAULT_DATA, zubal_labels
from nm_peers import DEFAULT_CACHE, anscombe_bm3d
from numpy.typing import NDArray
from scipy import ndimage, stats

from quietscan.daemon.denoise.nm import filtered_counts
from quietscan.filters.nm import aar
from quietscan.filters.nm.measures import faint_change_pct, frame_change_pct, splitting_error
from quietscan.filters.nm.phantom import expected_counts, studies

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

LEVELS = (0.05, 0.5, 5, 50, 1000, 10_000)
REPEATS = 4
SPOTS, SPOT_FWHM_MM, SPOT_Z = 20, 10, 7


def spots_kept(counts: Counts, pixel_mm: float, sign: int, denoise: Callable[[Counts], Floats]) -> float:
    """Hot or cold spots are added to the brighter parts of one frame, cropped to 128² for BM3D's sake."""
    row, column = (int(np.clip(middle - 64, 0, 128)) for middle in ndimage.center_of_mass(counts**2))
    counts = counts[row : row + 128, column : column + 128]
    rng, background = np.random.default_rng(0), ndimage.gaussian_filter(1.0 * counts, 2)
    free, spots = background > 0.3 * np.percentile(background, 99.5), []
    while free.any() and len(spots) < SPOTS:
        spots.append(studies.blob(counts.shape, rng.choice(np.argwhere(free)), SPOT_FWHM_MM / pixel_mm))
        free &= spots[-1] < 1e-12
    change = np.sum([studies.scaled_to(SPOT_Z, spot, background) for spot in spots], axis=0)
    lost = np.minimum(change / np.maximum(background, 1e-3), 1)
    marked = counts + rng.poisson(change) if sign > 0 else rng.binomial(counts, 1 - lost)
    core = np.max(spots, axis=0) > 0.5
    return float((denoise(marked) - denoise(counts))[core].sum() / (marked - counts)[core].sum())


def real_scans(data: Path, peers: dict[str, Callable[[Counts], Floats]]) -> None:
    columns = ["Scan", *peers, "Frame total, %", "Faint regions, %"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    rows, kept, in_node = {}, [], []
    for file in sorted((data / "nm/counts").iterdir()):
        image = pydicom.dcmread(file)
        before = image.pixel_array.astype(np.int64).reshape(-1, image.Rows, image.Columns)
        after, first_head = filtered_counts(image, before, "adaptive"), before[: len(before) // image.NumberOfDetectors]
        errors = [splitting_error(first_head, denoise) for denoise in peers.values()]
        rows[file.stem] = [*errors, abs(frame_change_pct(before, after)), abs(faint_change_pct(before, after))]
        if file.stem.startswith("tomo"):
            in_node.append(
                f"{file.stem} {splitting_error(before, partial(filtered_counts, image, method='adaptive')):.2f}"
            )
        if file.stem.startswith("dmsa"):
            pixel_mm = float(image.PixelSpacing[0])
            kept.append([[spots_kept(before[0], pixel_mm, sign, peer) for peer in peers.values()] for sign in (1, -1)])
    table = np.array(list(rows.values()))
    rows["Geometric mean; worst"] = [*stats.gmean(np.maximum(table[:, :-2], 0.01)), *table[:, -2:].max(axis=0)]
    for name, (*errors, frame_pct, faint_pct) in rows.items():
        print(f"| {name} | " + " | ".join(f"{error:.3f}" for error in errors) + f" | {frame_pct:g} | {faint_pct:.1f} |")
    print("\nAs the node filters them, rounded:", ", ".join(in_node))
    print("\n| Spots in the kidneys | " + " | ".join(peers) + " |\n" + "|---" * (1 + len(peers)) + "|")
    for name, shares in zip(("Hot", "Cold"), np.mean(kept, axis=0), strict=True):
        print(f"| {name} | " + " | ".join(f"{share:.2f}" for share in shares) + " |")


def count_levels(data: Path) -> None:
    rng = np.random.default_rng(0)
    rows, columns = np.indices((128, 128))
    points = 1.0 * ((rows % 16 == 8) & (columns % 16 == 8))
    scenes = {
        "Flood": np.ones((128, 128)),
        "Torso, one view": expected_counts(views=1, size=128),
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
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for BM3D's results")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="pydicom")
    peers = {
        "AAR": aar,
        "AAR, high": partial(aar, strength="high"),
        "Paper AAR": partial(aar, method="paper"),
        "BM3D": partial(anscombe_bm3d, cache=arguments.cache),
    }
    real_scans(arguments.data, peers)
    print()
    count_levels(arguments.data)


if __name__ == "__main__":
    main()
