"""The adaptive method's database: a roulette-wheel sample of clean detail, in units of a low-dose scan's noise."""

from collections.abc import Iterable

import numpy as np

from ..adaptive.blocks import TILE
from ..adaptive.matches import PATCH_SIZE, STEPS_PER_SD, detail_of
from ..adaptive.scales import ASSUMED_MM, WorkingGrid, resized
from ..arrays import Floats, Mask, Spacing
from ..database import Database
from ..padding import fill_padding
from ..phantom.scenes import SIZE, log_uniform, random_anatomy, random_kernel
from .roulette import sample_patches

SiteSlice = tuple[Floats, Mask, Spacing | None]  # HU, the padding mask, and the pixel spacing if it is known

PATCHES = 16_384  # more find closer matches, but follow the noise more closely too
NOISE_HU = (20, 90)
# A strong edge needs no match, since it stands far above the noise. So its chance is no better than this SD's.
HIGHEST_RATE = 3 * STEPS_PER_SD
SEED, SIMULATED_SCANS = 0, 120
MARGIN = 4  # a kernel's blur wraps around the image, so this much is cut from each side


def adaptive_database(slices: Iterable[SiteSlice], rng: np.random.Generator) -> Database:
    """Sample slices that are clean, or nearly so."""

    def detail(hu: Floats, padding: Mask, pixel_mm: Spacing | None) -> tuple[Floats, Mask]:
        hu = fill_padding(hu, padding)
        if grid := WorkingGrid.of(hu.shape, pixel_mm or ASSUMED_MM):
            hu, padding = grid.reduced(hu), resized(padding, grid.shape)
        sigma_hu = np.full(np.array(hu.shape) // TILE + 1, log_uniform(rng, *NOISE_HU), np.float32)
        return detail_of(hu, sigma_hu)[0], padding

    details = (detail(*each) for each in slices if not each[1].all())
    patches = sample_patches(details, rng, patch_size=PATCH_SIZE, share=1, most=PATCHES, highest_rate=HIGHEST_RATE)
    # Half are turned from bright to dark, so that the two are treated alike.
    return Database("adaptive", {"patches": patches * rng.choice(np.array([-1, 1], np.int16), (len(patches), 1, 1))})


def simulated_adaptive_database(scans: int = SIMULATED_SCANS) -> Database:
    """The built-in database, from noise-free scans of random anatomy."""
    rng, inside = np.random.default_rng(SEED), np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    clean = (random_kernel(rng).blur(random_anatomy(rng, lung_detail=True))[inside] for _ in range(scans))
    return adaptive_database(((hu, np.zeros((SIZE, SIZE), bool)[inside], None) for hu in clean), rng)
