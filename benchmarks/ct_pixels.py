"""The error that the default CT filter leaves when the real pairs are resampled to other pixel sizes."""

import numpy as np
from ct_scans import pairs, parser, print_table
from scipy import ndimage

from quietscan.filters.ct import lc_nlm

# By how much the pixels grow, down and across.
GRIDS = {
    "The middle quarter, on 512²": (0.25, 0.25),
    "1024²": (0.5, 0.5),
    "512²": (1, 1),
    "256²": (2, 2),
    "128²": (4, 4),
    "Rows 7 times as far apart": (7, 1),
}


def resampled(hu, down, across):
    if down < 1:
        return ndimage.zoom(hu if down >= 0.5 else hu[192:320, 192:320], 1 / down)
    return hu[: len(hu) // down * down].reshape(-1, down, hu.shape[1] // across, across).mean(axis=(1, 3))


def main():
    cases, rows = list(pairs(parser(__doc__).parse_args().data)), []
    for name, factors in GRIDS.items():
        left = []
        for low, full, spacing_mm in cases:
            noisy, truth = resampled(low, *factors), resampled(full, *factors)
            results = (lc_nlm(noisy, pixel_mm=mm) for mm in (np.multiply(spacing_mm, factors), None))
            left.append(
                [np.std((each - truth)[truth > -900]) / np.std((noisy - truth)[truth > -900]) for each in results]
            )
        rows.append([name, *(f"{np.median(each):.2f} ({max(each):.2f})" for each in np.transpose(left))])
    print_table(["Slices", "With `pixel_mm`", "Without"], rows)


if __name__ == "__main__":
    main()
