"""The LC-NLM paper's experiment: sinogram noise added to chest scans, with leave-one-out databases."""

from collections import defaultdict

import numpy as np
from ct_scans import as_site, bm3d_told_spectrum, chest, parser, print_table, scikit_nlm, timed, unpadded
from numpy.lib.stride_tricks import sliding_window_view
from pyflann_ibeis import FLANN

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise
from quietscan.filters.ct.sampling.roulette import sample_patches
from quietscan.filters.ct.sampling.site import build_database

# The paper quantises to 0..255 and does not say from what range; its constants are SSIM's usual ones for that scale.
RANGES_HU = {"whole range": (-1024, 1024), "soft-tissue window": measures.SOFT_TISSUE_WINDOW_HU}


def quantised_ssim(image, reference, range_hu):
    levels = (np.rint(np.interp(hu, range_hu, (0, 255))) for hu in (image, reference))
    return measures.ssim(*levels, window_hu=(0, 255))


def pdb_nlm(hu, patches, sigma_hu):
    """Non-local means over the 40 database patches nearest each 7×7 patch, found by FLANN and not exhaustively."""
    rows = patches.reshape(len(patches), -1).astype(np.float32)
    trees = FLANN()
    trees.build_index(rows, algorithm="kdtree", trees=4, random_seed=1)
    queries = sliding_window_view(np.pad(hu, 3, "symmetric"), (7, 7)).reshape(-1, 49)
    found, squared = trees.nn_index(np.ascontiguousarray(queries), 40, checks=128, cores=1)
    weights = np.exp((squared[:, :1] - squared) / (49 * (0.5 * sigma_hu) ** 2))
    return ((weights * rows[found, 24]).sum(axis=1) / weights.sum(axis=1)).reshape(hu.shape)


def results(noisy, noise, others):
    """Each filter's name, result and CPU time."""
    database = build_database(as_site(others), "paper")
    lc_nlm(noisy[:8, :8], method="paper", database=database)  # builds the trees, which is not timed
    yield "None", noisy, 0.0
    image, total_s = noisy, 0.0
    for iteration in range(1, 5):
        image, seconds = timed(lc_nlm, image, method="paper", database=database, iterations=1)
        total_s += seconds
        yield f"paper, {iteration} iteration{'s' * (iteration > 1)}", image, total_s
    lc_nlm(noisy[:8, :8], method="paper")
    yield "paper, 3 iterations, built-in database", *timed(lc_nlm, noisy, method="paper", iterations=3)
    yield "NLM", *timed(scikit_nlm, noisy, noise.std(), patch_distance=3)
    yield "BM3D", *timed(bm3d_told_spectrum, noisy, noise)
    patches = sample_patches(unpadded(others), np.random.default_rng(0), patch_size=7)
    yield "PDB-NLM", *timed(pdb_nlm, noisy, patches, noise.std())
    lc_nlm(noisy[:8, :8])
    for strength in ("medium", "high"):
        yield f"adaptive, {strength}", *timed(lc_nlm, noisy, strength=strength)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--noise-hu", type=float, default=60.0, help="the SD of the added noise, in the image")
    options = arguments.parse_args()
    patients, rng = chest(options.data), np.random.default_rng(0)
    scores, seconds = {name: defaultdict(list) for name in RANGES_HU}, defaultdict(list)
    for patient, slices in patients.items():
        original = slices[len(slices) // 2]
        # Back-projection is linear, so reconstructing the noise alone spares the slice a second round of blur.
        noise = options.noise_hu * fbp_noise(original.shape, Kernel(0.5), rng, views=720)
        others = [hu for name, scans in patients.items() if name != patient for hu in scans]
        for name, image, cpu_s in results(original + noise, noise, others):
            seconds[name].append(cpu_s)
            for shown, range_hu in RANGES_HU.items():
                scores[shown][name].append(quantised_ssim(image, original, range_hu))
    for shown, by_filter in scores.items():
        print_table(
            [f"SSIM, {shown}", *(str(number + 1) for number in range(len(patients))), "Mean", "CPU time, s"],
            (
                [name, *(f"{value:.3f}" for value in (*values, np.mean(values))), f"{np.median(seconds[name]):.2f}"]
                for name, values in by_filter.items()
            ),
        )


if __name__ == "__main__":
    main()
