"""What the CT filters keep of fine findings added to real scans, of bone's density, and of calcium scores."""

from functools import partial

import numpy as np
from ct_scans import WHOLE_NOISE, bm3d_told_spectrum, pairs, parser, print_table, scikit_nlm
from scipy import ndimage

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.measures import findings

AT_FULL_DOSE = (findings.MICRONODULE, findings.FISSURE)
OURS = {f"adaptive, {name}": partial(lc_nlm, strength=name) for name in ("low", "medium", "high")}
OURS["paper, medium"] = partial(lc_nlm, method="paper")
CROP = 128
CALCIUM_HU = 130
# Where unenhanced blood or muscle would be. Width at half height in mm, and contrast in HU.
CALCIFICATIONS = [findings.Finding("", mm, hu, (20, 90)) for mm, hu in ((2, 170), (2, 130), (1.5, 170))]


def richest_crop(hu, tissue_hu):
    """The square with the most of a tissue."""
    share = ndimage.uniform_filter(measures.tissue_mask(hu, tissue_hu, 5).astype(np.float32), CROP)
    top, left = np.unravel_index(
        share[CROP // 2 : -CROP // 2, CROP // 2 : -CROP // 2].argmax(), np.subtract(hu.shape, CROP)
    )
    return np.s_[top : top + CROP, left : left + CROP]


def peers(noise, crop):
    """Each sees only the crop, and is told the true noise there."""

    def within_crop(denoise, hu):
        result = hu.copy()
        result[crop] = denoise(hu[crop])
        return result

    return {
        "BM3D": partial(within_crop, partial(bm3d_told_spectrum, noise=noise[crop])),
        "scikit-image NLM": partial(within_crop, partial(scikit_nlm, sigma_hu=0.75 * noise[crop].std())),
    }


def kept_table(cases, with_peers):
    rng, totals = np.random.default_rng(0), {}
    for low, full, spacing_mm in cases:
        plain = {}
        for finding in findings.FINDINGS:
            hu, noise_scale = (full, WHOLE_NOISE / 2) if finding in AT_FULL_DOSE else (low, WHOLE_NOISE)
            added = findings.insert_findings(full, spacing_mm, finding, rng, most=200 if with_peers else 20)
            filters = {name: partial(denoise, pixel_mm=spacing_mm) for name, denoise in OURS.items()}
            if with_peers:
                crop = richest_crop(full, finding.tissue_hu)
                added = whole_findings_in(added, crop)
                filters |= peers(noise_scale * (low - full), crop)
            for name, denoise in filters.items() if added.any() else ():
                key = name, hu is full, finding.tissue_hu
                if key not in plain:
                    plain[key] = denoise(hu)
                row = totals.setdefault(name, dict.fromkeys(findings.FINDINGS, findings.Kept()))
                row[finding] += findings.kept(added, denoise((hu + added).astype(np.float32)) - plain[key])
    counts = [kept.count for kept in totals["adaptive, medium"].values()]
    headings = [f"{finding.name.capitalize()} ({n})" for finding, n in zip(findings.FINDINGS, counts, strict=True)]
    rows = [[name, *(f"{kept.share:.2f}" for kept in row.values())] for name, row in totals.items()]
    if with_peers:
        rows.append(["BM3D, a quarter put back", *(f"{0.25 + 0.75 * k.share:.2f}" for k in totals["BM3D"].values())])
    print_table(["Filter", *headings], rows)


def whole_findings_in(added, crop, margin=6):
    labels, inside = ndimage.label(added, np.ones((3, 3)))[0], np.zeros(added.shape, bool)
    inside[crop][margin:-margin, margin:-margin] = True
    return np.where(np.isin(labels, labels[~inside]), 0, added)


def worst_bone_shift_hu(cases, denoise):
    bones = ((low, ndimage.gaussian_filter(low, 1) > 400, mm) for low, _, mm in cases)
    return max(((denoise(low, pixel_mm=mm) - low)[bone].mean() for low, bone, mm in bones if bone.sum() > 500), key=abs)


def scored(hu, added, spacing_mm):
    """For each calcification, whether it has the square millimetre above 130 HU that an Agatston score needs."""
    labels, count = ndimage.label(added > added.max() / 4)
    return ndimage.sum_labels(hu >= CALCIUM_HU, labels, 1 + np.arange(count)) * spacing_mm**2 >= 1


def calcium_table(cases):
    rng, rows = np.random.default_rng(0), []
    for finding in CALCIFICATIONS:
        found = []
        for low, full, spacing_mm in cases:
            added = findings.insert_findings(full, spacing_mm, finding, rng, most=30)
            images = low, low + added, full + added, lc_nlm(low + added, pixel_mm=spacing_mm)
            found.append([scored(image, added, spacing_mm) for image in images])
        found = np.hstack(found)
        name = f"{finding.width_mm} mm, +{finding.contrast_hu} HU ({found.shape[1]})"
        rows.append([name, *(f"{share:.0%}" for share in found.mean(axis=1))])
    print_table(
        ["Calcification", "Quarter dose, none added", "Quarter dose", "Full dose", "Quarter dose, filtered"], rows
    )


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--peers", action="store_true", help="compare with the peers, on crops (slow)")
    options = arguments.parse_args()
    cases = list(pairs(options.data))
    kept_table(cases, options.peers)
    if not options.peers:
        shifts = ([name, f"{worst_bone_shift_hu(cases, denoise):+.1f}"] for name, denoise in OURS.items())
        print_table(["Filter", "Worst shift of bone, HU"], shifts)
        calcium_table(cases)


if __name__ == "__main__":
    main()
