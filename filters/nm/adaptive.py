"""The default method, from end to end: a pilot, the prediction fitted to it, and the counts put back in place."""

import numpy as np

from .cells import DEPTH, SIDE
from .field import field_of_view
from .frames import Floats, Singles
from .pilot import pilot_estimate
from .prediction import predict
from .smoothing import MARGIN, Neighbourhood, Track, mean_over, means_over, square

# Spots of three sizes: how many pixels the mean of each is worth, and at how many standard deviations from the estimate
# it starts to get its own counts back. Lone pixels need more, as they are many and would show as specks.
_SPOTS = {
    Neighbourhood(square(1, 1)): (13.4, 3.5),
    Neighbourhood(square(1)): (7.1, 3.75),
    Neighbourhood(): (1.0, 4.5),
}
_RAMP_SD = 2  # this much further out, it has all of them
# Too faint to see in one view, a rib or a small lesion still adds up in the reconstruction. Agreeing with the counts at
# this scale keeps a few per cent of the noise in the views, and lowers the error after reconstruction.
_LESION = Neighbourhood(square(1, 1, 1), Track(2))
_LESION_ROUNDS = 3
_REGION = Neighbourhood(square(1, 2, 4))
_TINY = 1e-12


def filter_views(counts: Floats) -> Floats:
    """Filter a stack of consecutive views, keeping each one's total. Empty views are passed over."""
    filtered = np.zeros_like(counts)
    totals = counts.sum(axis=(1, 2))
    lit = np.flatnonzero(totals)
    if not lit.size:
        return filtered
    field = field_of_view(counts.sum(axis=0))
    rows, columns = (slice(used[0], used[-1] + 1) for used in (np.flatnonzero(field.any(axis)) for axis in (1, 0)))
    height, width = field[rows, columns].shape
    padding = (0, -height % SIDE), (0, -width % SIDE + MARGIN)
    live = np.pad(field[rows, columns], padding).astype(np.float32)
    stack = np.zeros((len(lit), *live.shape), np.float32)
    for frame, view in zip(stack, lit, strict=True):
        frame[:height, :width] = counts[view, rows, columns]

    estimate = predict(stack, pilot_estimate(stack, live), live)
    for frame, measured in zip(estimate, stack, strict=True):
        _keep_outliers(frame, measured, live)
    if len(stack) > 1:
        _keep_lesions(estimate, stack, live)
    for frame, measured, view in zip(estimate, stack, lit, strict=True):
        filtered[view, rows, columns] = _keep_regions(frame, measured, live)[:height, :width]
        total = filtered[view].sum()  # right already, but only to single precision
        filtered[view] = filtered[view] * (totals[view] / total) if total > 0 else counts[view]
    return filtered


def _keep_outliers(estimate: Singles, counts: Singles, live: Singles) -> None:
    """Give back, in place, what noise cannot explain: a small spot has too little weight to sway its cell's model."""
    np.maximum(estimate, 0.01 * counts, out=estimate)  # the steps to come multiply, and could not raise a zero
    means = means_over(np.stack([counts, estimate]), live, list(_SPOTS), slice(None))
    excess_sd = np.zeros_like(counts)
    for pair, (pixels, limit_sd) in zip(means, _SPOTS.values(), strict=True):
        measured, estimated = np.sqrt(pixels * pair + 3 / 8)  # Anscombe's transform: the noise now has an SD of 1/2
        np.maximum(excess_sd, 2 * np.abs(measured - estimated) - limit_sd, out=excess_sd)
    estimate += np.minimum(excess_sd / _RAMP_SD, 1) * (counts - estimate)


def _keep_lesions(estimate: Singles, counts: Singles, live: Singles) -> None:
    """Scale the estimate, in place, until it agrees with the counts over a few pixels and views."""
    slabs = [slice(first, first + DEPTH) for first in range(0, len(counts), DEPTH)]
    measured, ratios = np.empty_like(counts), np.empty_like(counts)
    for views in slabs:
        measured[views] = mean_over(counts, live, _LESION, views)
    for _ in range(_LESION_ROUNDS):
        for views in slabs:
            ratios[views] = _ratio(measured[views], mean_over(estimate, live, _LESION, views))
        estimate *= ratios


def _keep_regions(estimate: Singles, counts: Singles, live: Singles) -> Singles:
    """Share the counts of each neighbourhood of a frame among its pixels, in proportion to the estimate.

    Every count lands near where it was measured, so totals hold for regions as they do for the frame.
    """
    measured, estimated = mean_over(np.stack([counts, estimate]), live, _REGION)
    ratios = mean_over(_ratio(measured, estimated)[None], live, Neighbourhood(_REGION.steps[::-1]))
    kept: Singles = np.maximum(estimate * ratios[0], 0)
    return kept


def _ratio(measured: Singles, estimated: Singles) -> Singles:
    return np.divide(np.maximum(measured, _TINY), np.maximum(estimated, _TINY), dtype=np.float32)
