"""A site's database against the built-in one: on other patients of the same collection, and on another scanner."""

from functools import partial

import numpy as np
from ct_pairs import HEADINGS, score
from ct_scans import chest, pairs, parser, print_table, timed, unpadded

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from quietscan.filters.ct.training.site import build_database

NOISE_HU = 40


def main():
    options = parser(__doc__).parse_args()
    patients, rng = list(chest(options.data).values()), np.random.default_rng(0)
    site = [hu for slices in patients[::2] for hu in slices]
    originals = [hu for slices in patients[1::2] for hu in slices[2::4]]
    held_out = [(hu + NOISE_HU * fbp_noise(hu.shape, Kernel(0.35), rng), hu) for hu in originals]
    quarter_dose = [(low, full) for low, full, _ in pairs(options.data)][::4]
    print(
        f"Built from {len(site)} slices; tried on {len(held_out)} of other patients, and {len(quarter_dose)} pairs.\n"
    )

    rows, details = [], []
    for method in ("adaptive", "paper"):
        built, seconds = timed(build_database, unpadded(site), method)
        for name, database in (("built-in", None), (f"site, built in {seconds:.0f} s", built)):
            denoise = partial(lc_nlm, method=method, database=database)
            row = [f"{method}, {name}"]
            for cases in (held_out, quarter_dose):
                results = [(denoise(noisy), reference) for noisy, reference in cases]
                row.append(f"{np.mean([measures.psnr_db(*pair) for pair in results]):.2f}")
                row.append(f"{np.mean([np.sqrt(np.mean((a - b) ** 2)) for a, b in results]):.1f}")
            rows.append(row)
            if method == "adaptive":
                details.append([name, *score(pairs(options.data), denoise)])
    print_table(["Database", "Chest PSNR, dB", "Chest RMSE, HU", "Pairs PSNR, dB", "Pairs RMSE, HU"], rows)
    print_table(["Adaptive, on all pairs", *HEADINGS], details)


if __name__ == "__main__":
    main()
