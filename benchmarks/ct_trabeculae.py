"""What the default CT filter keeps of trabeculae that look like noise, in a simulated limb."""

import sys
from pathlib import Path

import numpy as np
from ct_scans import print_table

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from quietscan.filters.ct import lc_nlm
from rig.phantoms import limb, trabeculae_kept

# The pixel size in mm, and the SDs of the noise and of the trabeculae.
SCANS = ((0.65, 45, 55), (0.5, 50, 55), (0.35, 70, 55), (0.35, 70, 35), (0.35, 70, 20))


def main():
    rows, rng = [], np.random.default_rng(1)
    for pixel_mm, noise_hu, trabeculae_hu in SCANS:
        kept, left = [], []
        for _ in range(20):
            noisy, trabeculae, muscle = limb(noise_hu, pixel_mm, rng, trabeculae_hu)
            result = lc_nlm(noisy, pixel_mm=pixel_mm)
            kept.append(trabeculae_kept(result, noisy, trabeculae, pixel_mm))
            left.append(result[muscle].std() / noise_hu)
        shares = *np.quantile(np.concatenate(kept), (0.5, 0.1)), np.mean(left)
        rows.append([f"{pixel_mm}", f"{noise_hu}", f"{trabeculae_hu}", *(f"{share:.2f}" for share in shares)])
    print_table(
        ["Pixel, mm", "Noise, HU", "Trabeculae, HU", "Median kept", "Worst tenth", "Noise left in muscle"], rows
    )


if __name__ == "__main__":
    main()
