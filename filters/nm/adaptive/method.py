"""The default method, from end to end: find the field, filter the study within it, and keep each frame's total."""

import numpy as np
from scipy import fft

from ..acquisition import Acquisition, Dynamic, Gated, Spect, Unordered
from ..frames import Floats, Singles
from . import planar
from .band import GENTLE_FWHM, Band
from .blocks import SIDE
from .conservation import keep_positive, keep_regions
from .field import field_of_view
from .orbit import Orbit
from .smoothing import MARGIN
from .spect import filter_views
from .strength import Tuning

# The width of the band's spot, as a multiple of what it is in a planar image.
_SUMMED_GATES = 0.7  # the sum has the counts to show finer findings than a gate
_VIEWS = 2.2  # the search in the reconstruction keeps the rest
_GATED_VIEWS = 1.95  # only the sum of the gates is searched
# Of a SPECT's smallest lesion, in pixels. Coarse views need no wider band, since the search works as well in them.
# Fine ones are chosen for a brain or a child, where the orbit is close and lesions are sharp.
_NARROWEST_IN_VIEWS, _WIDEST_IN_VIEWS = 2.0, 2.6


def filter_stack(counts: Floats, acquisition: Acquisition | None, fwhm: float, tuning: Tuning) -> Floats:
    """Filter (frames, rows, columns), keeping each frame's total. A gated SPECT's frames run gate by gate.

    `fwhm` is the width of the smallest finding, in pixels.
    """
    totals = counts.sum(axis=(1, 2))
    filtered = np.zeros_like(counts)
    if not totals.any():
        return filtered
    if isinstance(acquisition, Spect) and acquisition.obstacle(*counts.shape[1:]):
        acquisition = Unordered()
    field = field_of_view(counts.sum(axis=0))
    rows, columns = (slice(used[0], used[-1] + 1) for used in (np.flatnonzero(field.any(axis)) for axis in (1, 0)))
    if isinstance(acquisition, Spect):  # the axis must stay in the middle
        border = min(columns.start, field.shape[1] - columns.stop)
        columns = slice(border, field.shape[1] - border)
    height, width = field[rows, columns].shape
    live = np.zeros((_padded(height), _padded(width + MARGIN)), np.float32)
    live[:height, :width] = field[rows, columns]
    stack = np.zeros((len(counts), *live.shape), np.float32)
    stack[:, :height, :width] = counts[:, rows, columns]

    estimate = _estimate(stack, live, width, acquisition, fwhm, tuning)
    for index in np.flatnonzero(totals):
        frame, measured = estimate[index], stack[index]
        keep_positive(frame, live)
        keep_regions(frame, measured, live)
        filtered[index, rows, columns] = frame[:height, :width]
        total = filtered[index].sum()  # right already, but only to single precision
        filtered[index] = filtered[index] * (totals[index] / total) if total > 0 else counts[index]
    return filtered


def _padded(length: int) -> int:
    """Whole blocks, in a number that the cosine transform is quick for."""
    return SIDE * int(fft.next_fast_len(-(-length // SIDE), real=True))


def _estimate(
    counts: Singles, live: Singles, width: int, acquisition: Acquisition | None, fwhm: float, tuning: Tuning
) -> Singles:
    if isinstance(acquisition, Spect):
        orbit = Orbit(np.asarray(acquisition.angles_deg, np.float64), width)
        return _estimate_spect(counts, live, orbit, min(fwhm, _WIDEST_IN_VIEWS), tuning)
    spot = tuning.widening * fwhm
    if isinstance(acquisition, Gated):
        summed = planar.filter_image(counts.sum(axis=0), live, Band(_SUMMED_GATES * spot, tuning.image_floor))
        return planar.filter_gates(counts, summed, live, Band(spot, tuning.frame_floor))
    if isinstance(acquisition, Dynamic):
        return planar.filter_dynamic(counts, live, Band(spot, tuning.frame_floor))
    if isinstance(acquisition, Unordered) or len(counts) > 1:
        spot = tuning.widening * min(fwhm, GENTLE_FWHM)
    return np.stack([planar.filter_image(frame, live, Band(spot, tuning.image_floor)) for frame in counts])


def _estimate_spect(counts: Singles, live: Singles, orbit: Orbit, fwhm: float, tuning: Tuning) -> Singles:
    """The sum of the gates is filtered as a SPECT, and then the gates of each view beside that sum."""
    gates = counts.reshape(-1, len(orbit.angles_deg), *live.shape)
    band = Band(_VIEWS * tuning.widening * max(fwhm, _NARROWEST_IN_VIEWS), tuning.spect_floor)
    summed = filter_views(gates.sum(axis=0), live, orbit, band, fwhm)
    if len(gates) == 1:
        return summed
    estimates, band = np.empty_like(gates), Band(_GATED_VIEWS * tuning.widening * fwhm, tuning.frame_floor)
    for view, view_sum in enumerate(summed):
        estimates[:, view] = planar.filter_gates(gates[:, view], view_sum, live, band)
    return estimates.reshape(counts.shape)
