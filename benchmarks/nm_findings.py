"""What the NM filter keeps of simulated findings: beside its peers at equal error, and in harder conditions."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from nm_peers import DEFAULT_CACHE, anscombe_bm3d, butterworth
from threadpoolctl import threadpool_limits

from quietscan.filters.nm import Unordered
from quietscan.filters.nm.phantom import studies
from quietscan.filters.nm.phantom.camera import Camera
from quietscan.filters.nm.phantom.studies import Study

Filter = Callable[[np.ndarray], np.ndarray]

SEEDS = 2
STATIC_SIGMAS = (1.0, 0.9, 0.8)  # BM3D is too slow to tune on stacks
PHASES_S = [1] * 30 + [10] * 12 + [60] * 8


def camera(views: int = 60, arc_deg: float = 360, **changes: object) -> Camera:
    angles_deg = np.arange(views) * arc_deg / views
    return replace(Camera(angles_deg, attenuation_per_cm=0.15, blur_fwhm_mm=(7, 16)), **changes)


MAIN: dict[str, Callable[[], Study]] = {
    "Static": studies.static,
    "Dynamic": lambda: studies.dynamic([10] * 36, slice(24, 36), 80),
    "Gated planar": studies.gated_blood_pool,
    "SPECT": lambda: studies.spect(camera()),
    "Gated SPECT": lambda: studies.gated_spect(camera(32, 180), slices=20),
}
HARDER: dict[str, Callable[[], Study]] = {
    "Static, cold spots": lambda: studies.static(z=-7),
    "Static, 4 counts a pixel": lambda: studies.static(counts=4),
    "Static, 4.4 mm pixels": lambda: studies.static(128, 4.4),
    "Static, fainter spots (z = 5)": lambda: studies.static(z=5),
    "Static, fainter spots (z = 3)": lambda: studies.static(z=3),
    "Dynamic, three phases; brief foci in the first": lambda: studies.dynamic(PHASES_S, slice(15, 30), 80, 0.4),
    "Dynamic, brief foci in one frame": lambda: studies.dynamic([10] * 24, slice(10, 11)),
    "Dynamic, 0.2 counts a pixel": lambda: studies.dynamic(counts_per_s=0.02),
    "SPECT, 120 views of 4.4 mm pixels": lambda: studies.spect(camera(120, bins=88, pixel_mm=4.4)),
    "SPECT, 32 views over 180°": lambda: studies.spect(camera(32, 180)),
    "SPECT, axis off by 2 pixels": lambda: studies.spect(camera(offset_pixels=2)),
    "SPECT, cold lesions": lambda: studies.spect(camera(), z=-12),
    "SPECT, fainter lesions (z = 11)": lambda: studies.spect(camera(), z=11),
    "SPECT, fainter lesions (z = 8)": lambda: studies.spect(camera(), z=8),
    "SPECT, as a bare stack": lambda: replace(studies.spect(camera()), acquisition=None),
    "SPECT, fan beam, as `Unordered`": lambda: replace(
        studies.spect(camera(focal_length_mm=450)), acquisition=Unordered()
    ),
}


def measured(study: Study, denoise: Filter, seed: int = 0) -> dict[str, float]:
    before = study.acquire(seed)
    after = [denoise(counts) for counts in before]
    figures = study.kept(before, after)
    if before[0].ndim == 4:
        figures["motion"] = studies.motion_kept(study, before[0], after[0])
    return figures | {"error": study.error(before[0], after[0])}


def adaptive(study: Study, strength: str = "medium") -> Filter:
    return lambda counts: study.filtered(counts, strength)


def at_equal_error(study: Study, error: float, family: Callable[[float], Filter], settings: np.ndarray) -> Filter:
    """The gentlest filter of a family that leaves no more than this error, or else the one that leaves least."""
    plain, errors = study.acquire()[0], {}
    for setting in settings:  # from gentle to strong
        errors[setting] = study.error(plain, family(setting)(plain))
        if errors[setting] <= error:
            break
    return family(min(errors, key=errors.get))


def at_equal_contrast(study: Study) -> dict[str, float]:
    """The smoothest Butterworth filter that keeps 90% of every finding."""
    for cutoff in np.arange(0.1, 0.62, 0.03):
        figures = measured(study, partial(butterworth, cutoff=cutoff))
        if all(share >= 0.9 for name, share in figures.items() if name != "error"):
            break
    return figures


def beside_peers(cache: Path) -> None:
    print(
        "| Study | Figure | AAR | Butterworth | BM3D | Butterworth keeping 90% | AAR, low | AAR, high |\n"
        + "|---" * 8
        + "|"
    )
    for name, make in MAIN.items():
        study = make()
        ours = measured(study, adaptive(study))
        cutoffs, shares = np.geomspace(0.45, 0.04, 60), np.linspace(0.7, 0, 36)
        linear = at_equal_error(study, ours["error"], lambda cutoff: lambda x: butterworth(x, cutoff), cutoffs)
        candidates = []
        for sigma in STATIC_SIGMAS if study.acquisition is None else (1.0,):

            def blended(share: float, sigma: float = sigma) -> Filter:
                return lambda counts: share * counts + (1 - share) * anscombe_bm3d(counts, sigma, cache)

            candidates.append(measured(study, at_equal_error(study, ours["error"], blended, shares)))
        bm3d = max(candidates, key=lambda row: (row["error"] <= ours["error"], next(iter(row.values()))))
        columns = [ours, measured(study, linear), bm3d, at_equal_contrast(study)]
        columns += [measured(study, adaptive(study, strength)) for strength in ("low", "high")]
        for figure in ours:
            print(
                f"| {name} | {figure} | " + " | ".join(f"{column[figure]:.2f}" for column in columns) + " |", flush=True
            )


def harder() -> None:
    print("| Study | Kept | Error |\n|---|---|---|")
    for name, make in HARDER.items():
        study = make()
        rows = [measured(study, adaptive(study), seed) for seed in range(SEEDS)]
        *kept, error = (f"{np.mean([row[figure] for row in rows]):.2f}" for figure in rows[0])
        print(f"| {name} | {', '.join(kept)} | {error} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["peers", "harder"])
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for BM3D's results")
    arguments = parser.parse_args()
    beside_peers(arguments.cache) if arguments.table == "peers" else harder()


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
