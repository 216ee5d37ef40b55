"""The noise map against the pairs' true noise, and how much noise each strength removes from real scans."""

import numpy as np
from ct_scans import WHOLE_NOISE, pairs, parser, print_table, read
from scipy import ndimage

from quietscan.filters.ct import denoise_slice, measures
from quietscan.filters.ct.adaptive.blocks import TILE
from quietscan.filters.ct.adaptive.noise_map import map_noise
from quietscan.filters.ct.adaptive.strength import STRENGTHS
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise


def map_table(cases):
    ratios = {dose: {tissue: [] for tissue in measures.TISSUES_HU} for dose in ("Quarter", "Full")}
    for low, full, _ in cases:
        true_hu = WHOLE_NOISE * np.sqrt(ndimage.gaussian_filter((low - full) ** 2, 10))
        masks = {tissue: measures.tissue_mask(full, hu, margin=0) for tissue, hu in measures.TISSUES_HU.items()}
        for dose, hu, scale in (("Quarter", low, 1), ("Full", full, 0.5)):
            mapped_hu = map_noise(hu, np.zeros(hu.shape, bool)).sigma_hu.repeat(TILE, 0).repeat(TILE, 1)[:512, :512]
            for tissue, mask in masks.items():
                if mask.sum() > 1500:
                    ratios[dose][tissue].append(np.median(mapped_hu[mask] / (scale * true_hu[mask])))
    rows = (
        [dose, *(f"{np.median(each):.2f} ({min(each):.2f}–{max(each):.2f})" for each in by_tissue.values())]
        for dose, by_tissue in ratios.items()
    )
    print_table(["Dose", *(tissue.capitalize() for tissue in measures.TISSUES_HU)], rows)


def removed_table(data):
    def slices(pattern):
        return [read(path) for path in sorted((data / "ct").glob(pattern))]

    heads, rng = slices("variety/ge/gantry_tilt*"), np.random.default_rng(0)
    groups = {
        "Routine chest and abdomen, seven patients": slices("chest/*/*")[3::8],
        "Abdomen, B30f, full dose": slices("pairs/L192_B30f*/full/*"),
        "Abdomen, B30f, quarter dose": slices("pairs/L192_B30f*/low/*"),
        "Large patient, B30f, full dose": slices("pairs/L143_B30f*/full/*"),
        "Large patient, B30f, quarter dose": slices("pairs/L143_B30f*/low/*"),
        "Sharp kernel, D45f, full dose": slices("pairs/*D45f*/full/*"),
        "Sharp kernel, D45f, quarter dose": slices("pairs/*D45f*/low/*"),
        "Head, routine dose": heads,
        "Head, 9 HU of noise added": [(hu + 9 * fbp_noise(hu.shape, Kernel(0.25), rng), mm) for hu, mm in heads],
        "Catphan rods": slices("phantoms/catphan_rods/*"),
    }
    rows = []
    for name, group in groups.items():
        results = [[denoise_slice(hu, strength=strength, pixel_mm=mm) for hu, mm in group] for strength in STRENGTHS]
        removed = (np.mean([1 - each.noise_after_hu / each.noise_before_hu for each in row]) for row in results)
        before_hu = np.mean([each.noise_before_hu for each in results[0]])
        rows.append([name, f"{before_hu:.1f}", *(f"{share:.0%}" for share in removed)])
    print_table(["Scans", "Noise SD, HU", *STRENGTHS], rows)


def main():
    data = parser(__doc__).parse_args().data
    map_table(pairs(data))
    removed_table(data)


if __name__ == "__main__":
    main()
