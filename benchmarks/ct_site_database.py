"""A site's database against the built-in one: on other patients of the same collection, and on another scanner."""

from functools import partial

import numpy as np
from ct_pairs import HEADINGS, score
from ct_scans import as_site, chest, pairs, parser, print_table, timed

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.measures.findings import CALCIFICATION, Kept, findings_kept
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from quietscan.filters.ct.sampling.site import build_database

NOISE_HU = 40


def main():
    options = parser(__doc__).parse_args()
    patients, rng = list(chest(options.data).values()), np.random.default_rng(0)
    site = [hu for slices in patients[::2] for hu in slices]
    originals = [hu for slices in patients[1::2] for hu in slices[2::4]]
    held_out = [(hu + NOISE_HU * fbp_noise(hu.shape, Kernel(0.35), rng), hu) for hu in originals]
    quarter_dose = list(pairs(options.data))
    print(
        f"Built from {len(site)} slices; tried on {len(held_out)} of other patients, and {len(quarter_dose)} pairs.\n"
    )

    built, seconds = timed(build_database, as_site(site), "adaptive")
    rows = []
    for name, database in (("Built in", None), (f"The site's, built in {seconds:.1f} s", built)):
        denoise = partial(lc_nlm, database=database)
        psnr_db = np.mean([measures.psnr_db(denoise(noisy), reference) for noisy, reference in held_out])
        rng = np.random.default_rng(0)
        kept = [
            findings_kept(partial(denoise, pixel_mm=mm), low, mm, rng, [CALCIFICATION])[CALCIFICATION]
            for low, _, mm in quarter_dose
        ]
        rows.append([name, f"{psnr_db:.2f}", *score(quarter_dose, denoise), f"{sum(kept, Kept()).share:.2f}"])
    print_table(["Database", "Chest PSNR, dB", *HEADINGS, "Calcification"], rows)


if __name__ == "__main__":
    main()
