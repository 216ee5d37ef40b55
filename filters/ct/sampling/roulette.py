"""Roulette-wheel sampling: the more a patch varies, the likelier it is to enter a database."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from ..arrays import Floats, Mask

PAPER_SHARE = 0.02


def patch_sd(hu: Floats, patch_size: int) -> NDArray[np.float64]:
    """The SD of every patch that lies wholly inside the image, indexed by its top left corner."""
    values = hu.astype(np.float64)
    inside = tuple(slice(patch_size // 2, side - (patch_size - 1) // 2) for side in hu.shape)
    mean, mean_square = (ndimage.uniform_filter(power, patch_size)[inside] for power in (values, values**2))
    variance = mean_square - mean**2
    return np.sqrt(np.where(variance > 1e-6, variance, 0))


def race_times(
    hu: Floats, patch_size: int, rng: np.random.Generator, highest_rate: float = np.inf
) -> NDArray[np.float64]:
    """An exponential time for every patch, at a rate equal to its SD. The n earliest are n spins of the wheel."""
    rates = np.minimum(patch_sd(hu, patch_size), highest_rate)
    with np.errstate(divide="ignore"):
        return rng.exponential(size=rates.shape) / rates


def sample_patches(
    slices: Iterable[tuple[Floats, Mask]],
    rng: np.random.Generator,
    *,
    patch_size: int = 5,
    share: float = PAPER_SHARE,
    most: int = 2_000_000,
    highest_rate: float = np.inf,
) -> NDArray[np.int16]:
    """Draw a share of all the slices' patches, but at most `most`, with chances proportional to their SD.

    Each slice comes with its padding mask. Keeping the earliest of the `race_times` is one wheel over all the slices,
    spun without replacement, in one pass and bounded memory.
    """
    times, patches = [np.empty(0)], [np.empty((0, patch_size, patch_size), np.int16)]
    seen, latest = 0, np.inf

    def keep_earliest(count: int) -> None:
        every_time = np.concatenate(times)
        winners = np.argsort(every_time, kind="stable")[:count]
        times[:], patches[:] = [every_time[winners]], [np.concatenate(patches)[winners]]

    for hu, padding in slices:
        if min(hu.shape) < patch_size:
            continue
        usable = patch_sd(padding.astype(np.float32), patch_size) == 0
        usable &= ~padding[: usable.shape[0], : usable.shape[1]]
        seen += int(usable.sum())
        time = np.where(usable, race_times(hu, patch_size, rng, highest_rate), np.inf)
        stored = np.clip(np.rint(hu), -32767, 32767).astype(np.int16)
        times.append(time[time < latest])
        patches.append(sliding_window_view(stored, (patch_size, patch_size))[time < latest])
        if sum(map(len, times)) > 1.5 * most:
            keep_earliest(most)
            latest = times[0][-1]
    keep_earliest(min(round(share * seen), most))
    return patches[0]
