"""A database from a site's own routine-dose slices, in one pass over them and in bounded memory."""

import heapq
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ..adaptive import method as adaptive
from ..adaptive.kernels import PATCH
from ..adaptive.strength import Strength
from ..arrays import Floats, Mask
from ..database import Database, DatabaseError, load_database
from ..denoise import checked_slice
from ..noise import soft_tissue_noise
from ..padding import fill_padding
from ..phantom import scenes
from .examples import CROP, TrainingExample, prepare
from .fit import fit
from .roulette import patch_sd, sample_patches

Slices = Iterable[tuple[Floats, Mask]]  # HU, and the padding mask
Track = Callable[[Sequence[int], str], Iterable[int]]  # wraps a stage's steps, to show progress

STEPS, RATE = 3000, 3e-4
STEPS_PER_EXAMPLE = 8
REGIONS_PER_SLICE, MOST_REGIONS = 4, 256


def build_database(
    slices: Slices, method: str, *, steps: int = STEPS, track: Track = lambda steps, _: steps
) -> Database:
    """The same slices in the same order give the same database. `steps` is the length of the adaptive method's fit."""
    built_in, rng = load_database(None, method), np.random.default_rng(0)
    checked = (checked_slice(hu, padding) for hu, padding in slices)
    if method == "paper":
        patches = sample_patches(checked, rng)
        if not len(patches):
            raise DatabaseError("the slices are blank or too small to sample; use routine-dose scans of patients")
        return Database(method, {"patches": patches})

    regions = _sample_regions(checked, rng)
    if not regions:
        raise DatabaseError(f"the slices are blank or under {CROP} pixels wide; use routine-dose scans of patients")
    # A third of the examples stay simulated, so that what the site's scans lack is not forgotten.
    examples = [
        prepare(scenes.simulated_example(rng))
        if index % 3 == 2
        else _training_example(regions[rng.integers(len(regions))], built_in, rng)
        for index in track(range(steps // STEPS_PER_EXAMPLE + 1), "Simulating low doses")
    ]
    return fit(built_in, examples, rng, (step / steps for step in track(range(steps), "Fitting")), RATE)


def _sample_regions(slices: Slices, rng: np.random.Generator) -> list[Floats]:
    """Regions the size of a simulated scene, by the same race as `sample_patches`, on the mean SD of their patches."""
    earliest: list[tuple[float, int, Floats]] = []  # a heap, with the latest on top
    for index, (hu, padding) in enumerate(slices):
        if min(hu.shape) < CROP or padding.all():
            continue
        filled = fill_padding(hu, padding)
        for attempt in range(REGIONS_PER_SLICE):
            top, left = (rng.integers(max(side - scenes.SIZE, 0) + 1) for side in hu.shape)
            region = filled[top : top + scenes.SIZE, left : left + scenes.SIZE].copy()
            if rate := float(np.minimum(patch_sd(region, PATCH), 50).mean()):
                heapq.heappush(earliest, (-rng.exponential() / rate, index * REGIONS_PER_SLICE + attempt, region))
            if len(earliest) > MOST_REGIONS:
                heapq.heappop(earliest)
    return [region for _, _, region in earliest]


def _training_example(region: Floats, built_in: Database, rng: np.random.Generator) -> TrainingExample:
    """Clean a region, or the fit would learn to keep its noise; then scan it again at a lower dose."""
    no_padding = np.zeros(region.shape, bool)
    clean = adaptive.denoise(region, no_padding, built_in, Strength(routine=1.0, noisy=1.0))
    noise_hu = max(soft_tissue_noise(region, no_padding), 3) * rng.uniform(1.5, 4)
    return prepare(scenes.scan(clean, scenes.random_kernel(rng), noise_hu, rng))
