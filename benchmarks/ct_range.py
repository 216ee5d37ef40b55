"""How the default filter fares from 3 to 200 HU of noise, with five textures, on a chest whose truth is known."""

import numpy as np
from ct_scans import print_table

from quietscan.filters.ct import denoise_slice
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

LEVELS_HU = (3, 10, 30, 100, 200)
TEXTURES = {
    "very smooth": Kernel(0.16),
    "standard": Kernel(0.35),
    "sharp": Kernel(0.55, 2.5, 0.6),
    "iterative-like": Kernel(0.3, ramp=0.6),
    "white": Kernel(0.75, 4, ramp=0.5),
}


def main():
    anatomy, rng = simulated_chest(noise_hu=0), np.random.default_rng(0)
    rows = []
    for name, kernel in TEXTURES.items():
        clean = kernel.blur(anatomy) if kernel.cutoff < 0.2 else anatomy
        body, noise, row = clean > -950, fbp_noise(clean.shape, kernel, rng, views=720), [name]
        for level_hu in LEVELS_HU:
            result = denoise_slice(clean + level_hu * noise, pixel_mm=0.7)
            row.append(
                f"{np.sqrt(np.mean((result.hu - clean)[body] ** 2)) / level_hu:.2f} ({result.noise_before_hu:.3g})"
            )
        rows.append(row)
    print("Error left in the body as a share of the noise; in brackets, the noise SD that was estimated.\n")
    print_table(["Noise", *(f"{level_hu} HU" for level_hu in LEVELS_HU)], rows)
    change = denoise_slice(anatomy).hu - anatomy
    print(f"With no noise, the slice changes by {change.std():.2f} HU RMS and {np.abs(change).max():.1f} HU at most.")


if __name__ == "__main__":
    main()
