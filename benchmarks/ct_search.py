"""What a reader who searches a filtered CT finds, misses, and sees that is not there."""

import argparse
from functools import partial

import numpy as np
from ct_scans import bm3d_told_spectrum, print_table
from scipy import ndimage

from quietscan.filters.ct import lc_nlm
from quietscan.filters.ct.measures import ct_search

# The organ's HU, the noise's SD and strongest frequency per mm, the pixel size, and whether there is a skull.
SCANS = {
    "Liver": (100, 28, 0.31, 0.7, False),
    "Sharp kernel": (100, 70, 0.57, 0.7, False),
    "Brain": (32, 10, 0.34, 0.5, True),
}
HEADINGS = ["Found", "Median kept", "Worst tenth kept", "False spots", "Error"]


def trial_of(scan, slices, seed=0):
    level_hu, noise_hu, peak, pixel_mm, skull = SCANS[scan]

    def power(frequency):
        return frequency * np.exp(-((frequency / peak) ** 2) / 2)

    rng = np.random.default_rng(seed)
    return ct_search(noise_hu, power, pixel_mm, rng, level_hu=level_hu, skull=skull, slices=slices)


def filtered(trial, denoise):
    return np.array([[denoise(hu) for hu in half] for half in trial.raw])


def cells(scan, trial, results):
    figures, (level_hu, noise_hu, *_) = trial.figures(results), SCANS[scan]
    error = np.sqrt(np.mean((results[0][:, trial.inside] - level_hu) ** 2)) / noise_hu
    shares = (f"{share:.2f}" for share in (figures.found, figures.median_kept, figures.worst_tenth_kept))
    return [*shares, f"{figures.false_spots:.1f}", f"{error:.2f}"]


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--bm3d", action="store_true", help="slow, and licensed for non-commercial use only")
    arguments.add_argument("--scan", choices=SCANS, action="append")
    options, rows = arguments.parse_args(), []
    for scan in options.scan or SCANS:
        trial, (_, _, peak, pixel_mm, _) = trial_of(scan, 24), SCANS[scan]
        filters = {"None": np.copy, "Gaussian": partial(ndimage.gaussian_filter, sigma=0.2 / (peak * pixel_mm))}
        filters |= {name: partial(lc_nlm, strength=name, pixel_mm=pixel_mm) for name in ("low", "medium", "high")}
        results = {name: filtered(trial, denoise) for name, denoise in filters.items()}
        if options.bm3d:
            noise = (trial.raw[0, 0] - trial.raw[0, 1]) / np.sqrt(2)
            results["BM3D"] = filtered(trial, partial(bm3d_told_spectrum, noise=noise))
            results["BM3D, a third put back"] = (2 * results["BM3D"] + trial.raw) / 3
        rows += [[scan, name, *cells(scan, trial, images)] for name, images in results.items()]
    print_table(["Scan", "Filter", *HEADINGS], rows)


if __name__ == "__main__":
    main()
