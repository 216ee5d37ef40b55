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
from .prediction import predict
from .smoothing import MARGIN
from .spect import filter_views
from .strength import Tuning

# The width of the band's spot, as a multiple of what it is in a planar image.
_DYNAMIC = 0.93  # a finding may last one frame
_SUMMED_GATES = 0.7  # the sum has the counts to show finer findings than a gate
_VIEWS = 2.07  # the search in the reconstruction keeps the rest
# A workstation finds the ejection fraction from the heart's wall. Motion that the band lacks lowers the fraction, and a
# blurred sum raises it. So both bands are wide, and widest for the beat's first harmonics, which hold the motion.
_HARMONICS, _SUMS_OF_VIEWS = (1.06, 1.3, 1.75), 1.4
_WIDEST_IN_GATED_VIEWS = 1.56  # in pixels. A site chooses finer ones for a small heart.
# Of a SPECT's smallest lesion, in pixels. Coarse views need no wider band, since the search works as well in them.
# Fine ones are chosen for a brain or a child, where the orbit is close and lesions are sharp.
_NARROWEST_IN_VIEWS, _WIDEST_IN_VIEWS = 2.07, 2.6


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
        summed = planar.filter_image(counts.sum(axis=0), live, Band(_SUMMED_GATES * spot, tuning.floor))
        return planar.filter_gates(counts, summed, live, Band(spot, tuning.floor))
    if isinstance(acquisition, Dynamic):
        return planar.filter_dynamic(counts, live, Band(_DYNAMIC * spot, tuning.floor))
    if acquisition is None and len(counts) == 1:
        return planar.filter_image(counts[0], live, Band(spot, tuning.floor))[None]
    gentle = Band(tuning.widening * min(fwhm, GENTLE_FWHM), tuning.floor)
    return np.stack([planar.with_findings(predict(frame, live), frame, live, gentle) for frame in counts])


def _estimate_spect(counts: Singles, live: Singles, orbit: Orbit, fwhm: float, tuning: Tuning) -> Singles:
    """The sum of the gates is filtered as a SPECT, and then the gates of each view beside that sum."""
    gates = counts.reshape(-1, len(orbit.angles_deg), *live.shape)
    if len(gates) == 1:
        band = Band(_VIEWS * tuning.widening * max(fwhm, _NARROWEST_IN_VIEWS), tuning.spect_floor)
        return filter_views(counts, live, orbit, band, fwhm)
    spot = tuning.widening * min(fwhm, _WIDEST_IN_GATED_VIEWS)
    summed = filter_views(gates.sum(axis=0), live, orbit, Band(_SUMS_OF_VIEWS * spot, tuning.spect_floor), fwhm)
    estimates, bands = np.empty_like(gates), [Band(width * spot, tuning.floor) for width in _HARMONICS]
    for view, view_sum in enumerate(summed):
        estimates[:, view] = planar.filter_beat(gates[:, view], view_sum, live, bands)
    return estimates.reshape(counts.shape)
