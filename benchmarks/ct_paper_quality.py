"""The paper method on quarter-dose pairs: its databases, the findings that it keeps, and its search against FLANN."""

from functools import partial

import numpy as np
from ct_scans import as_site, chest, pairs, parser, print_table
from scipy import ndimage

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.measures.findings import FINDINGS, Kept, findings_kept
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.sampling.site import build_database

paper = partial(lc_nlm, method="paper")


def rmse_hu(image, reference):
    return np.sqrt(np.mean((image - reference) ** 2))


def scores(denoise, cases):
    """Table cells. The first two findings go into the full-dose slices, and the others into the quarter-dose ones."""
    rng, kept, fidelity, bone_shifts = np.random.default_rng(0), dict.fromkeys(FINDINGS, Kept()), [], []
    for low, full, spacing_mm in cases:
        result = denoise(low)
        fidelity.append([measure(result, full) for measure in (measures.psnr_db, measures.ssim, rmse_hu)])
        if (bone := ndimage.gaussian_filter(low, 1) > 400).sum() > 500:
            bone_shifts.append((result - low)[bone].mean())
        found = findings_kept(denoise, full, spacing_mm, rng, FINDINGS[:2])
        found |= findings_kept(denoise, low, spacing_mm, rng, FINDINGS[2:], result)
        kept = {finding: kept[finding] + found[finding] for finding in FINDINGS}
    psnr_db, ssim, rmse = np.mean(fidelity, axis=0)
    shares = (f"{each.share:.2f}" for each in kept.values())
    return [f"{psnr_db:.2f}", f"{ssim:.3f}", f"{rmse:.1f}", *shares, f"{max(bone_shifts, key=abs):+.0f}"]


def against_flann(database, cases):
    ours, flanns = (
        np.array([measures.psnr_db(paper(low, database=database, search=search), full) for low, full, *_ in cases])
        for search in ("compiled", "flann")
    )
    gains = ours - flanns
    return [f"{ours.mean():.2f}", f"{flanns.mean():.2f}", f"{gains.min():+.2f} to {gains.max():+.2f}"]


def plain_material_shifts(database):
    """The largest change in the mean of a plain band with 10 HU of noise, in each range of HU."""
    levels = np.arange(-1000, 3001, 10)
    noisy = np.repeat(levels, 24)[:, None] + np.random.default_rng(0).normal(0, 10, (24 * len(levels), 64))
    shifts = (paper(noisy, database=database) - noisy).reshape(len(levels), 24, -1)[:, 8:16].mean(axis=(1, 2))
    return [f"{abs(part).max():.0f}" for part in np.split(shifts, np.searchsorted(levels, [-120, 200, 1200]))]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--flann", type=int, metavar="N", help="compare the searches, on every Nth pair (slow)")
    options = arguments.parse_args()
    cases, slices = list(pairs(options.data)), [hu for patient in chest(options.data).values() for hu in patient]
    databases = {"built-in": None, "from ct/chest": build_database(as_site(slices), "paper")}
    if options.flann:
        some = cases[:: options.flann]
        rows = [[f"{len(some)} pairs, {name}", *against_flann(each, some)] for name, each in databases.items()]
        simulated = [(simulated_chest(noise_hu=40), simulated_chest(noise_hu=0))]
        rows.append(["Simulated chest, built-in", *against_flann(None, simulated)])
        print_table(["Slices, database", "Compiled, dB", "FLANN, dB", "Difference by slice, dB"], rows)
        return

    filters = {f"built-in, {strength}": partial(paper, strength=strength) for strength in ("low", "medium", "high")}
    filters["from ct/chest, medium"] = partial(paper, database=databases["from ct/chest"])
    print_table(
        ["Database, strength", "PSNR, dB", "SSIM", "RMSE, HU", *(each.name for each in FINDINGS), "Bone shift, HU"],
        ([name, *scores(denoise, cases)] for name, denoise in filters.items()),
    )
    print_table(
        ["Largest shift, HU", "−1000 to −120 HU", "−120 to 200 HU", "200 to 1200 HU", "1200 to 3000 HU"],
        ([name, *plain_material_shifts(database)] for name, database in databases.items()),
    )


if __name__ == "__main__":
    main()
