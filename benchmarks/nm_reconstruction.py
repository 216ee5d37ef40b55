"""What each projection filter does to a SPECT reconstruction: error, and the contrast of hot and cold spheres."""

import argparse
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
from nm_simulation import DEFAULT_DATA, SPHERES, Camera, Volume, sphere_contrasts, sphere_phantom, zubal_bone_scan
from numpy.typing import NDArray
from scipy import fft, ndimage

from quietscan.filters.nm import aar, whole_counts

Counts = NDArray[np.int64]
Floats = NDArray[np.float64]

LEVELS = {"full": 1, "half": 0.5, "quarter": 0.25}
MOST_ITERATIONS = 40


def butterworth(counts: Counts) -> Floats:
    """Order 5, cut off at 0.5 cycles/cm, with mirrored borders."""
    down, across = (np.arange(length) / (2 * length) for length in counts.shape[1:])
    response = (1 + (np.hypot(down[:, None], across) / 0.2) ** 10) ** -0.5
    return np.maximum(fft.idctn(fft.dctn(counts, axes=(1, 2)) * response, axes=(1, 2)), 0)


# The AARs are rounded to whole counts, as the node writes them. A workstation keeps its own filters' fractions.
FILTERS: dict[str, Callable[[Counts], Counts | Floats]] = {
    "None": lambda counts: counts,
    "Butterworth": butterworth,
    "Gaussian": lambda counts: ndimage.gaussian_filter(counts.astype(float), 0.85, axes=(1, 2)),  # 8 mm FWHM
    "Paper AAR": lambda counts: whole_counts(aar(counts, method="paper"), maximum=65535),
    "Adaptive AAR": lambda counts: whole_counts(aar(counts), maximum=65535),
    "Adaptive AAR, unrounded": aar,
}


def iterate(
    camera: Camera, repeats: list[Floats], truth: Volume, *, at_least: int, recover_resolution: bool
) -> tuple[list[float], list[Volume]]:
    """After each iteration, the mean relative RMS error and the mean volume of the repeats, until the error rises."""
    runs = [camera.reconstruct(views, recover_resolution=recover_resolution) for views in repeats]
    errors, means = [], []
    for volumes in islice(zip(*runs, strict=True), MOST_ITERATIONS):
        errors.append(float(np.mean([np.linalg.norm(volume - truth) for volume in volumes]) / np.linalg.norm(truth)))
        means.append(np.mean(volumes, axis=0))
        if len(errors) >= at_least and errors[-1] > min(errors):
            break
    return errors, means


def compare(truth: Volume, counts_per_view: float, *, spheres: bool, repeats: int, recover_resolution: bool) -> None:
    camera = Camera(truth.shape[-1])
    clean = camera.project(truth)
    columns = ["Counts", "Filter", "Error", "Iteration"]
    if spheres:
        columns += [f"{'Hot' if sphere.activity else 'Cold'} {sphere.radius}" for sphere in SPHERES]
        columns += ["Least kept, own iteration", "Least kept, same iteration"]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    large = [sphere.radius >= 3 for sphere in SPHERES]
    for level, share in LEVELS.items():
        scale = share * counts_per_view * camera.views / clean.sum()
        acquisitions = [np.random.default_rng(seed).poisson(clean * scale) for seed in range(repeats)]
        unfiltered_best = 0
        for name, denoise in FILTERS.items():
            filtered = [denoise(counts) / scale for counts in acquisitions]
            errors, volumes = iterate(
                camera, filtered, truth, at_least=unfiltered_best + 1, recover_resolution=recover_resolution
            )
            best = int(np.argmin(errors))
            row = [level, name, f"{errors[best]:.3f}", str(best + 1)]
            if spheres:
                own = sphere_contrasts(volumes[best])
                if name == "None":
                    unfiltered, unfiltered_best = own, best
                same = sphere_contrasts(volumes[unfiltered_best])
                row += [f"{contrast:.2f}" for contrast in own]
                row += [f"{np.min((contrasts / unfiltered)[large]):.0%}" for contrasts in (own, same)]
            print("| " + " | ".join(row) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("phantom", choices=["spheres", "zubal"])
    parser.add_argument("--recover-resolution", action="store_true", help="model the camera's blur in OSEM")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/zubal")
    arguments = parser.parse_args()
    recover = arguments.recover_resolution
    if arguments.phantom == "spheres":
        compare(sphere_phantom(), 100_000, spheres=True, repeats=4, recover_resolution=recover)
    else:
        abdomen = zubal_bone_scan(arguments.data)[100:164]
        compare(abdomen, 40_000, spheres=False, repeats=1, recover_resolution=recover)


if __name__ == "__main__":
    main()
