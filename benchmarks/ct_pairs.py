"""Quarter-dose slices, denoised and compared with their full-dose counterparts; and what inserted lesions keep."""

from functools import partial

import numpy as np
from ct_scans import WHOLE_NOISE, bm3d_told_spectrum, pairs, parser, print_table, scikit_nlm

from quietscan.filters.ct import lc_nlm, measures

# diameter in mm, contrast in HU, tissue
LESIONS = ((3, 300, "lung"), (3, 100, "soft tissue"), (8, -25, "soft tissue"))
HEADINGS = ["PSNR, dB", "SSIM", "RMSE, HU", "Shift, HU", *(f"{mm} mm, {hu:+} HU" for mm, hu, _ in LESIONS)]


def lesion_layers(full, spacing_mm):
    """One layer for each kind of lesion. Each kind keeps clear of those before it, so that all fit in one image."""
    rng, layers, taken = np.random.default_rng(0), [], np.zeros(full.shape, bool)
    for mm, hu, tissue in LESIONS:
        free = np.where(taken, 3000, full)
        layers.append(
            measures.insert_lesions(free, spacing_mm, mm, hu, rng, tissue_hu=measures.TISSUES_HU[tissue], most=8)
        )
        taken |= layers[-1] != 0
    return layers


def figures(low, full, layers, plain, marked):
    kept = [measures.contrast_kept(lambda _: marked, low, layer, plain) for layer in layers]
    shift = abs(np.mean((plain - low)[measures.tissue_mask(full, measures.TISSUES_HU["soft tissue"])]))
    return [
        measures.psnr_db(plain, full),
        measures.ssim(plain, full),
        np.sqrt(np.mean((plain - full) ** 2)),
        shift,
        *kept,
    ]


def cells(rows):
    return [
        f"{value:.{places}f}" for value, places in zip(np.nanmean(rows, axis=0), (2, 3, 1, 2, 2, 2, 2), strict=True)
    ]


def score(cases, denoise):
    """The table cells for one filter that is told only the pixel spacing."""
    rows = []
    for low, full, spacing_mm in cases:
        layers = lesion_layers(full, spacing_mm)
        rows.append(figures(low, full, layers, *denoise(np.array([low, low + sum(layers)]), pixel_mm=spacing_mm)))
    return cells(rows)


def peers(cases):
    """Each peer is told the noise, and is scored as it is and with a quarter of what it removed put back."""
    rows = {}
    for low, full, spacing_mm in cases:
        layers, noise = lesion_layers(full, spacing_mm), WHOLE_NOISE * (low - full)
        scans = np.array([low, low + sum(layers)])
        for name, denoise in {
            "scikit-image NLM, told the noise SD": partial(scikit_nlm, sigma_hu=0.75 * noise[full > -300].std()),
            "BM3D, told the noise spectrum": partial(bm3d_told_spectrum, noise=noise),
        }.items():
            results = np.array([denoise(scan) for scan in scans])
            for label, images in ((name, results), (f"{name}, a quarter put back", 0.75 * results + 0.25 * scans)):
                rows.setdefault(label, []).append(figures(low, full, layers, *images))
    return [[label, *cells(by_slice)] for label, by_slice in rows.items()]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--peers", action="store_true", help="compare with the peers, on every second pair (slow)")
    options = arguments.parse_args()
    cases = list(pairs(options.data))
    if options.peers:
        rows = [["adaptive, medium", *score(cases[::2], lc_nlm)], *peers(cases[::2])]
    else:
        filters = {f"adaptive, {name}": partial(lc_nlm, strength=name) for name in ("low", "medium", "high")}
        rows = [
            [name, *score(cases, denoise)] for name, denoise in ({"None": lambda hu, pixel_mm: hu} | filters).items()
        ]
    print_table(["Filter", *HEADINGS], rows)


if __name__ == "__main__":
    main()
