"""Round lesions added to a slice, and the contrast that a filter leaves them."""

from collections.abc import Callable

import numpy as np

from ...contrast import kept
from .tissues import TISSUES_HU, tissue_mask
from .types import Curve, Image, Range


def disc(shape: tuple[int, ...], centre: tuple[float, float], diameter: float) -> Curve:
    """A disc of height 1, with the soft edge that a scanner gives it. Lengths are in pixels."""
    distance = np.hypot(np.arange(shape[0])[:, None] - centre[0], np.arange(shape[1]) - centre[1])
    return np.asarray(0.5 - 0.5 * np.tanh(np.clip((distance - diameter / 2) / 0.8, -20, 20)))


def insert_lesions(
    hu: Image,
    spacing_mm: float,
    diameter_mm: float,
    contrast_hu: float,
    rng: np.random.Generator,
    *,
    tissue_hu: Range = TISSUES_HU["soft tissue"],
    most: int = 12,
) -> Curve:
    """The HU to add to a slice to put round lesions well apart in a tissue; all zero if there is no room."""
    diameter = diameter_mm / spacing_mm
    reach = int(diameter / 2) + 4
    places = np.argwhere(tissue_mask(hu, tissue_hu, margin=reach))
    lesion, added = disc((2 * reach + 1,) * 2, (reach, reach), diameter), np.zeros(hu.shape)
    for _ in range(most):
        if not len(places):
            break
        row, column = places[rng.integers(len(places))]
        added[row - reach : row + reach + 1, column - reach : column + reach + 1] += contrast_hu * lesion
        places = places[np.maximum(abs(places[:, 0] - row), abs(places[:, 1] - column)) > 2 * reach + 12]
    return added


def contrast_kept(denoise: Callable[[Image], Image], hu: Image, added: Image, denoised: Image | None = None) -> float:
    """The share of added lesions' contrast that survives a filter; NaN if nothing was added.

    It is the least-squares scale of the filter's response to them. Pass `denoised` if `denoise(hu)` is at hand.
    """
    if not added.any():
        return np.nan
    response = np.asarray(denoise(hu + added), float) - (denoise(hu) if denoised is None else denoised)
    return kept(added, response, added).share
