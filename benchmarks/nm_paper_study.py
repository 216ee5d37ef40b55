"""The AAR paper's study on slice 112 of the Zubal phantom: mean squared error at three count levels."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from nm_data import DEFAULT_DATA, zubal_labels
from numpy.typing import NDArray
from scipy import ndimage

from quietscan.filters.nm import aar
from rig.nm.node import written

Image = NDArray[np.float64]
Denoiser = Callable[[Image], Image]

LEVELS = (0.5, 1, 2)
REPEATS = 3
REGIONS = ("cross", "3x3", "5x5")
BLOCK_SIZES = range(4, 13)
STAGES = {
    "One pass, 50% overlap": {"overlap": 0.5, "iterations": 0, "error_term": False},
    "One pass, 75% overlap": {"overlap": 0.75, "iterations": 0, "error_term": False},
    "One iteration": {"overlap": 0.75, "iterations": 1, "error_term": False},
    "Two iterations": {"overlap": 0.75, "iterations": 2, "error_term": False},
    "One iteration and the error term": {"overlap": 0.75, "iterations": 1, "error_term": True},
}
PEERS: dict[str, Denoiser] = {
    "None": lambda counts: counts,
    "3×3 mean": lambda counts: ndimage.convolve(counts, np.outer([1, 2, 1], [1, 2, 1]) / 16),
    "3×3 median": lambda counts: ndimage.median_filter(counts, 3),
    "Paper AAR": partial(aar, method="paper"),
    "Adaptive AAR": lambda counts: written(counts, None, pixel_mm=4),
}


def errors(phantom: Image, denoise: Denoiser) -> list[float]:
    """The mean squared error at each level. Every filter sees the same noise."""
    rng = np.random.default_rng(0)
    return [
        float(np.mean([(denoise(rng.poisson(truth).astype(float)) - truth) ** 2 for _ in range(REPEATS)]))
        for truth in (level * phantom for level in LEVELS)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/zubal")
    parser.add_argument("--every-block", action="store_true", help="print each block size, not only the best")
    arguments = parser.parse_args()
    phantom = zubal_labels(arguments.data)[112].astype(float)  # as in the paper, the labels stand in for counts

    print("| Stage | Region | Low | Intermediate | High |\n|---|---|---|---|---|")
    for stage, settings in STAGES.items():
        for region in REGIONS:
            paper = partial(aar, method="paper", region=region, **settings)
            table = np.array([errors(phantom, partial(paper, block_size=size)) for size in BLOCK_SIZES])
            for picks in [[row] * 3 for row in range(len(table))] if arguments.every_block else [table.argmin(axis=0)]:
                cells = [f"{table[row, level]:.2f} ({BLOCK_SIZES[row]})" for level, row in enumerate(picks)]
                print(f"| {stage} | {region} | " + " | ".join(cells) + " |", flush=True)

    print("\n| Filter | Low | Intermediate | High |\n|---|---|---|---|")
    for name, denoise in PEERS.items():
        print(f"| {name} | " + " | ".join(f"{error:.2f}" for error in errors(phantom, denoise)) + " |")


if __name__ == "__main__":
    main()
