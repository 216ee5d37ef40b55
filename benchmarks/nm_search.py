"""What a reader who searches NM images finds, misses and sees falsely: beside the peers, and in other conditions."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from nm_data import DEFAULT_DATA, bone_scan
from nm_peers import DEFAULT_CACHE, anscombe_bm3d, butterworth
from scipy import ndimage
from threadpoolctl import threadpool_limits

from quietscan.filters.nm import Dynamic, Spect, Unordered, whole_counts
from quietscan.filters.nm.acquisition import Acquisition
from quietscan.filters.nm.measures import planar_search, spect_search
from quietscan.filters.nm.phantom import expected_counts
from quietscan.filters.search import SearchTrial
from rig.nm.camera import Camera
from rig.nm.node import written

Filter = Callable[[np.ndarray], np.ndarray]

SEED = 21  # not one that the filter was tuned on


@dataclass(frozen=True)
class Search:
    trial: SearchTrial
    expected: np.ndarray  # one image, or one scan's views
    pixel_mm: float
    acquisition: Acquisition | None = None

    def adaptive(self, strength: str = "medium") -> Filter:
        one = partial(written, acquisition=self.acquisition, pixel_mm=self.pixel_mm, strength=strength)
        return one if self.expected.ndim == 2 else lambda scans: np.array([one(scan) for scan in scans])

    def figures(self, denoise: Filter) -> tuple[float, ...]:
        """Found, the worst tenth kept, the hottest false spot, and the RMS error as a share of no filter's."""
        trial = self.trial
        filtered = [denoise(half) for half in trial.raw]
        figures, truth = trial.figures(filtered), trial.view(self.expected[None])
        some = slice(1 if self.expected.ndim == 3 else None)  # one scan has slices enough
        raw, left = (
            np.mean((trial.view(half[some]) - truth)[:, trial.inside] ** 2) for half in (trial.raw[0], filtered[0])
        )
        return figures.found, figures.worst_tenth_kept, figures.hottest, np.sqrt(left / raw)


def bone(data: Path, pixel_mm: float = 2.4, counts: float = 20, fwhm_mm: float = 10, images: int = 40) -> Search:
    expected = counts * bone_scan(data, pixel_mm, fwhm_mm)
    inside = ndimage.binary_erosion(expected > counts / 3, iterations=3)
    trial = planar_search(expected, inside, fwhm_mm / pixel_mm, np.random.default_rng(SEED), images=images)
    return Search(trial, expected, pixel_mm)


def dynamic(pixel_mm: float = 4.4, counts: float = 6, fwhm_mm: float = 12) -> Search:
    expected = expected_counts(views=1, size=round(420 / pixel_mm))[0]
    expected *= counts / np.median(expected[expected > 0.1 * expected.mean()])
    inside = ndimage.binary_erosion(expected > counts / 2, iterations=3)
    trial = planar_search(expected, inside, fwhm_mm / pixel_mm, np.random.default_rng(SEED), images=60)
    return Search(trial, expected, pixel_mm, Dynamic())


def spect(
    views: int = 60,
    arc_deg: float = 360,
    pixel_mm: float = 4.8,
    lesion_mm: float = 6,
    counts: float = 1500,
    **changes: object,
) -> Search:
    """A uniform trunk. `counts` is the brightest pixel's, over all views."""
    angles_deg = np.arange(views) * arc_deg / views
    camera = replace(Camera(angles_deg, round(345 / pixel_mm), pixel_mm, (115, 155), 0.15, (7, 16)), **changes)
    sinogram = camera.project(np.repeat([1.0 * camera.body()], 25, axis=0))[:, 12]
    sinogram *= counts / views / sinogram.max()
    # The reader looks for a lesion as the camera has blurred it.
    fwhm = np.hypot(lesion_mm, np.mean(camera.blur_fwhm_mm)) / pixel_mm

    def lesion_views(blurred: np.ndarray, _: object) -> np.ndarray:
        return camera.project(blurred ** ((fwhm * pixel_mm / lesion_mm) ** 2))

    rng, inside = np.random.default_rng(SEED), camera.body(0.85)
    trial = spect_search(sinogram, angles_deg, inside, fwhm, rng, rows=64, scans=3, camera=lesion_views)
    return Search(trial, sinogram[:, None].repeat(64, axis=1), pixel_mm, Spect(angles_deg))


def rounded(peer: Filter) -> Filter:
    return lambda half: np.array([whole_counts(each, maximum=65535) for each in peer(half)])


def matched(
    search: Search, worst_tenth: float, peer: Callable[[np.ndarray, float], np.ndarray], fails: float, keeps: float
) -> tuple[float, ...]:
    """A peer's figures at the lowest setting that keeps this much of the worst tenth, to a 64th of its range."""

    def figures(setting: float) -> tuple[float, ...]:
        return search.figures(rounded(lambda half: peer(half, setting)))

    for _ in range(6):
        setting = (fails + keeps) / 2
        fails, keeps = (fails, setting) if figures(setting)[1] >= worst_tenth - 0.005 else (setting, keeps)
    return figures(keeps)


def cells(figures: tuple[float, ...]) -> str:
    return "{:.2f} | {:.2f} | {:.1f} | {:.2f}".format(*figures)


def beside_peers(name: str, search: Search, cache: Path) -> None:
    def blended_bm3d(counts: np.ndarray, input_share: float) -> np.ndarray:
        return input_share * counts + (1 - input_share) * anscombe_bm3d(counts, cache=cache)

    ours = search.figures(search.adaptive())
    rows = {
        "None": search.figures(np.asarray),
        "AAR": ours,
        "Butterworth": matched(search, ours[1], butterworth, 0.08, 0.72),
        "BM3D, blended": matched(search, ours[1], blended_bm3d, 0, 1),
        "BM3D": search.figures(rounded(partial(anscombe_bm3d, cache=cache))),
        **{f"AAR, {strength}": search.figures(search.adaptive(strength)) for strength in ("low", "high")},
    }
    for label, figures in rows.items():
        print(f"| {name} | {label} | {cells(figures)} |", flush=True)


def alone(name: str, search: Search) -> None:
    none, ours = search.trial.figures(), search.figures(search.adaptive())
    low, high = (search.figures(search.adaptive(strength))[0] for strength in ("low", "high"))
    print(f"| {name} | {none.found:.2f}, {none.hottest:.1f} | {cells(ours)} | {low:.2f}, {high:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["peers", "others"])
    parser.add_argument("--only", default="", help="the studies whose names begin so")
    parser.add_argument("--data", type=Path, default=DEFAULT_DATA, help="the folder that holds nm/zubal")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="for BM3D's results")
    arguments = parser.parse_args()
    skeleton = partial(bone, arguments.data)
    if arguments.table == "peers":
        studies = {"Bone scan": skeleton, "Dynamic": dynamic, "SPECT": spect}
        report = partial(beside_peers, cache=arguments.cache)
    else:
        report = alone
        studies = {
            "Bone scan, 5 counts a pixel": partial(skeleton, counts=5),
            "Bone scan, 200 counts a pixel": partial(skeleton, counts=200),
            "Bone scan, 3.3 mm pixels": partial(skeleton, 3.3, 40),
            "Bone scan, 1.2 mm pixels, 5 mm spots": partial(skeleton, 1.2, fwhm_mm=5, images=16),
            "Bone scan, 7 mm spots": partial(skeleton, fwhm_mm=7),
            "Bone scan, filtered gently": lambda: replace(skeleton(), acquisition=Unordered()),
            "Dynamic, 2 counts a pixel": partial(dynamic, counts=2),
            "Dynamic, 6.6 mm pixels": partial(dynamic, 6.6, 15, 14),
            "SPECT, a blur of 5 to 9 mm": partial(spect, blur_fwhm_mm=(5, 9), lesion_mm=4),
            "SPECT, a child, 2.4 mm pixels": partial(
                spect, pixel_mm=2.4, lesion_mm=3, counts=600, bins=72, body_mm=(60, 75), blur_fwhm_mm=(4, 7)
            ),
            "SPECT, 20 mm lesions": partial(spect, lesion_mm=20),
            "SPECT, 96 views of 3.3 mm pixels": partial(spect, 96, pixel_mm=3.3),
            "SPECT, 32 views over 180°, 6.6 mm pixels": partial(spect, 32, -180, 6.6),
            "SPECT, a fifth of the counts": partial(spect, counts=300),
            "SPECT, filtered gently": lambda: replace(spect(), acquisition=Unordered()),
        }
    for name, make in studies.items():
        if name.startswith(arguments.only):
            report(name, make())


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
