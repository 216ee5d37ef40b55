"""The NM filter's error beside the best Butterworth filter's: on real scans, and on bright, sharp structure."""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from nm_data import DEFAULT_DATA, bone_scan
from nm_peers import DEFAULT_CACHE, anscombe_bm3d, butterworth
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.daemon.denoise.nm import filtered_counts
from quietscan.filters.nm import Dynamic, Gated, aar, whole_counts
from quietscan.filters.nm.measures import faint_change_pct, frame_change_pct, splitting_error
from rig.nm.node import written

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

LEVELS = (20, 200, 2000)
PIXEL_MM, FRAMES = 2.4, 16
# In cycles a pixel. The first is about AAR's band in a static of such pixels, and the others are wider.
CUTOFFS = np.geomspace(0.235, 0.8, 16)


def real_scans(data: Path, cache: Path) -> None:
    print("| Scan | As the node writes it | Paper AAR | BM3D | Frame total, % | Faint regions, % |")
    print("|---" * 6 + "|")
    for file in sorted((data / "nm/counts").iterdir()):
        image = pydicom.dcmread(file)
        before = image.pixel_array.astype(np.int64).reshape(-1, image.Rows, image.Columns)
        in_node, first_head = partial(filtered_counts, image, method="adaptive"), len(before) // image.NumberOfDetectors
        peers = partial(aar, method="paper"), partial(anscombe_bm3d, cache=cache)
        errors = [splitting_error(before, in_node), *(splitting_error(before[:first_head], peer) for peer in peers)]
        after = in_node(before)
        changes = f"{abs(frame_change_pct(before, after)):g} | {abs(faint_change_pct(before, after)):.1f}"
        print(f"| {file.stem} | " + " | ".join(f"{error:.2f}" for error in errors) + f" | {changes} |", flush=True)


def sharp_structure(data: Path) -> None:
    rows, columns = np.indices((96, 96))
    bars = ndimage.gaussian_filter(columns // 2 % 2 * (abs(rows - 48) < 30) + 0.1, 0.6)
    vessels = ndimage.gaussian_filter(8.0 * (abs((rows - 12 * np.sin(columns / 14)) % 24 - 12) < 0.7) + 0.5, 0.9)
    skeleton = bone_scan(data, PIXEL_MM, 5)
    uptake = np.linspace(0.5, 1.5, FRAMES)[:, None, None]
    beat = 1 + 0.3 * np.cos(2 * np.pi * np.arange(FRAMES) / FRAMES)[:, None, None] * np.sin(columns / 30)
    scenes = {
        "Flood": (np.ones((1, 96, 96)), None),
        "Skeleton, 10 mm resolution": (bone_scan(data, PIXEL_MM, 10)[None], None),
        "Skeleton, 5 mm resolution": (skeleton[None], None),
        "Thin vessels": (vessels[None], None),
        "Bars 5 mm wide": (bars[None], None),
        "Skeleton, 5 mm resolution, dynamic": (uptake * skeleton, Dynamic()),
        "Thin vessels, dynamic": (uptake * vessels, Dynamic()),
        "Thin vessels, gated": (beat * vessels, Gated()),
    }
    print("| Mean counts a pixel | " + " | ".join(f"{level:,}" for level in LEVELS) + " |\n" + "|---" * 4 + "|")
    for name, (scene, acquisition) in scenes.items():
        cells = []
        for level in LEVELS:
            truth = scene * level / scene.mean()
            counts = np.random.default_rng(0).poisson(truth)
            ours = rms_error(truth, counts, partial(written, acquisition=acquisition, pixel_mm=PIXEL_MM))
            linear = min(rms_error(truth, counts, partial(whole_butterworth, cutoff=cutoff)) for cutoff in CUTOFFS)
            cells.append(f"{ours:.2f} ({linear:.2f})")
        print(f"| {name} | " + " | ".join(cells) + " |")


def whole_butterworth(counts: Counts, cutoff: float) -> Counts:
    return whole_counts(butterworth(counts, cutoff), maximum=65535)


def rms_error(truth: Floats, counts: Counts, denoise: Callable[[Counts], Floats]) -> float:
    return float(np.linalg.norm(denoise(counts) - truth) / np.linalg.norm(counts - truth))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/counts and nm/zubal")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for BM3D's results")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="pydicom")
    sharp_structure(arguments.data)
    print()
    real_scans(arguments.data, arguments.cache)


if __name__ == "__main__":
    main()
