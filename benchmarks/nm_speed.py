"""The time and memory that AAR takes on one core, beside Anscombe + BM3D."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from nm_bm3d import anscombe_bm3d
from threadpoolctl import threadpool_limits

from quietscan.filters.nm import aar, whole_counts
from quietscan.filters.nm.phantom import expected_counts

VIEWS = 120
BM3D_VIEWS = 6  # it works frame by frame, so its time is scaled up from these


def acquisition(views: int, size: int) -> np.ndarray:
    """The torso, over a background that leaves no empty border for the filter to skip."""
    expected = expected_counts(views=views, size=size, counts_per_view=6 * size**2) + 0.3
    return np.random.default_rng(0).poisson(expected).astype(np.uint16)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median wall-clock time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_megabytes(work: Callable[[], object]) -> float:
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    counts = acquisition(VIEWS, 128)
    aar(counts[:3]), aar(counts[0])  # compiles the kernels, or loads them
    adaptive_s = seconds(partial(aar, counts), repeats=5)
    print(f"| {VIEWS} views of 128² | Seconds | Against adaptive |\n|---|---|---|")
    for name, taken_s in {
        "Adaptive AAR": adaptive_s,
        "Rounding to whole counts": seconds(partial(whole_counts, aar(counts), maximum=65535), repeats=3),
        "Paper AAR": seconds(partial(aar, counts, method="paper")),
        "Anscombe + BM3D": seconds(partial(anscombe_bm3d, counts[:: VIEWS // BM3D_VIEWS])) * VIEWS / BM3D_VIEWS,
    }.items():
        print(f"| {name} | {taken_s:.2f} | {taken_s / adaptive_s:.1f}× |")

    print("\n| Adaptive AAR | Seconds | ns a pixel | Peak MB | Bytes a pixel |\n|---|---|---|---|---|")
    for views, size in (1, 256), (1, 1024), (VIEWS, 128), (3 * VIEWS, 128), (10 * VIEWS, 128), (300, 256):
        counts = acquisition(views, size)
        taken_s, megabytes = seconds(partial(aar, counts)), peak_megabytes(partial(aar, counts))
        time_cells = f"{taken_s:.2f} | {1e9 * taken_s / counts.size:.0f}"
        print(f"| {views} × {size}² | {time_cells} | {megabytes:.0f} | {1e6 * megabytes / counts.size:.0f} |")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
