"""What a reader who searches a filtered CT finds, misses, and sees that is not there."""

import argparse
from functools import partial
from unittest import mock

import numpy as np
from ct_scans import bm3d_told_spectrum, print_table
from scipy import ndimage

from quietscan.filters.ct import lc_nlm
from quietscan.filters.ct.measures import ct_search, search

# The organ's HU, the noise's SD and strongest frequency per mm, the pixel size, and whether there is a skull.
SCANS = {
    "Liver": (100, 28, 0.31, 0.7, False),
    "Sharp kernel": (100, 70, 0.57, 0.7, False),
    "Brain": (32, 10, 0.34, 0.5, True),
}
HEADINGS = ["Found", "Worst tenth kept", "Plain kept", "False spots", "Hottest", "Error"]
# The strongest frequency per mm, and the power of the ramp below it. Iterative reconstruction flattens the ramp.
COARSE = [
    (0.14, 1),
    (0.17, 1),
    (0.2, 1),
    (0.22, 1),
    (0.18, 0.4),
    (0.22, 0.4),
    (0.26, 0.4),
    (0.22, 0),
    (0.26, 0),
    (0.31, 0),
]


def spectrum(peak, ramp=1):
    return lambda frequency: frequency**ramp * np.exp(-((frequency / peak) ** 2) / 2)


def trial_of(scan, slices, seed=0):
    (level_hu, noise_hu, peak, pixel_mm, skull), rng = SCANS[scan], np.random.default_rng(seed)
    return ct_search(noise_hu, spectrum(peak), pixel_mm, rng, level_hu=level_hu, skull=skull, slices=slices, side=320)


def filtered(trial, denoise):
    return np.array([[denoise(hu) for hu in half] for half in trial.raw])


def cells(scan, trial, results):
    figures, (level_hu, noise_hu, *_) = trial.figures(results), SCANS[scan]
    error = np.sqrt(np.mean((results[0][:, trial.inside] - level_hu) ** 2)) / noise_hu
    shares = (f"{share:.2f}" for share in (figures.found, figures.worst_tenth_kept, figures.plain_kept))
    return [*shares, f"{figures.false_spots:.1f}", f"{figures.hottest:.1f}", f"{error:.2f}"]


def coarse_table(slices, widths_mm=(1.5, 2, 3, 5)):
    """The change in the share found, for findings of each width."""
    rows = []
    for peak, ramp in COARSE:
        row = [f"{peak}", f"{ramp}"]
        for width_mm in widths_mm:
            with mock.patch.object(search, "FINDING_MM", width_mm):
                trial = ct_search(28, spectrum(peak, ramp), 0.7, np.random.default_rng(0), slices=slices)
            results = filtered(trial, partial(lc_nlm, pixel_mm=0.7))
            row.append(f"{trial.figures(results).found - trial.figures().found:+.3f}")
        rows.append([*row, f"{results[0][:, trial.inside].std() / 28:.2f}"])
    print_table(["Peak, per mm", "Ramp", *(f"{width_mm} mm" for width_mm in widths_mm), "Error"], rows)


def main():
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--bm3d", action="store_true", help="slow, and licensed for non-commercial use only")
    arguments.add_argument("--coarse", action="store_true", help="sweep coarse textures and finding sizes instead")
    arguments.add_argument("--scan", choices=SCANS, action="append")
    arguments.add_argument("--slices", type=int, default=240)
    options, rows = arguments.parse_args(), []
    if options.coarse:
        coarse_table(options.slices)
        return
    for scan in options.scan or SCANS:
        trial, (_, _, peak, pixel_mm, _) = trial_of(scan, options.slices), SCANS[scan]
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
