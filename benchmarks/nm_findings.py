"""The mean contrast that the NM filter keeps of simulated findings, in the view that a reader forms."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from nm_data import camera
from threadpoolctl import threadpool_limits

from quietscan.filters.nm import Spect, Unordered
from rig.nm import studies
from rig.nm.studies import Study

SEEDS = 2
PHASES_S = [1] * 30 + [10] * 12 + [60] * 8


STUDIES: dict[str, Callable[[], Study]] = {
    "Static": studies.static,
    "Static, cold spots": lambda: studies.static(z=-7),
    "Static, z = 3": lambda: studies.static(z=3),
    "Static, 5 mm spots in 1.4 mm pixels": lambda: studies.static(pixel_mm=1.4, fwhm_mm=5),
    "Static, 6 mm spots that the header does not suggest": lambda: studies.static(fwhm_mm=6),
    "The same at z = 12": lambda: studies.static(fwhm_mm=6, z=12),
    "Dynamic: steady, brief": studies.dynamic,
    "Dynamic in three phases: steady, in the first alone": lambda: studies.dynamic(PHASES_S, slice(15, 30), 96, 0.4),
    "Dynamic, 0.2 counts a pixel": lambda: studies.dynamic(counts_per_s=0.02),
    "Gated planar": studies.gated_blood_pool,
    "SPECT: central, midway, peripheral": lambda: studies.spect(camera()),
    "SPECT, z = 8": lambda: studies.spect(camera(), z=8),
    "SPECT, z = 5": lambda: studies.spect(camera(), z=5),
    "SPECT, cold lesions at z = 12": lambda: studies.spect(camera(), z=-12),
    "SPECT, axis off by 2 pixels": lambda: studies.spect(camera(offset_pixels=2)),
    "SPECT, fan beam, filtered gently": lambda: replace(
        studies.spect(camera(focal_length_mm=450)), acquisition=Unordered()
    ),
    "SPECT, heads at 90° and the wrong direction": lambda: replace(
        studies.spect(camera(32, 180)), acquisition=Spect(np.r_[0:-16:-1, 16:0:-1] * 180 / 32)
    ),
    "Gated SPECT: defect, motion": lambda: studies.gated_spect(camera(32, 180, bins=64, pixel_mm=6), slices=20),
}


def measured(study: Study, seed: int) -> list[float]:
    before = study.acquire(seed)
    after = [study.filtered(counts) for counts in before]
    motion = [studies.motion_kept(study, before[0], after[0])] if before[0].ndim == 4 else []
    return [*study.kept(before, after).values(), *motion, study.error(before[0], after[0])]


def main() -> None:
    print("| Study | Kept | Error |\n|---|---|---|")
    for name, make in STUDIES.items():
        study = make()
        *kept, error = (f"{mean:.2f}" for mean in np.mean([measured(study, seed) for seed in range(SEEDS)], axis=0))
        print(f"| {name} | {', '.join(kept)} | {error} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
