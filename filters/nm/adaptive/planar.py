"""Filtering one image, or frames in time.

Each frame gets its own counts back in the band, so any sum of frames does too. Frames inform each other only above it.
"""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from ..frames import Singles
from .band import Band
from .conservation import keep_regions, keep_sparse
from .prediction import predict
from .spectra import inverse, transform
from .spots import with_outliers, with_peaks

_FADING = np.float32(7 / 8)  # of the past, in each frame
# The model of a change takes the noise's variance to be this many times what it is, so that a brief focus is not half
# predicted, but stands out whole as an outlier.
_CHANGE_NOISE_FACTOR = 3.0
_TINY = np.float32(1e-6)


def filter_image(counts: Singles, live: Singles, band: Band) -> Singles:
    """Only an image that is read alone has its peaks sharpened. Among the frames of a study, noise makes too many."""
    prediction = predict(counts, live)
    estimate = with_peaks(_with_band(prediction, counts, live, band), counts, live, band)
    return with_outliers(estimate, prediction, counts, live)


def filter_dynamic(counts: Singles, live: Singles, band: Band) -> Singles:
    """Each frame is predicted from a fading sum of the frames up to it, so nothing moves to an earlier one.

    The sum weighs frames by their counts, whatever their length.
    """
    estimates, recent = np.empty_like(counts), np.zeros_like(live)
    for frame, estimate in zip(counts, estimates, strict=True):
        recent = _FADING * recent + frame
        estimate[:] = _filter_beside(frame, predict(recent, live), live, band)
        keep_sparse(estimate, frame, live)
    return estimates


def filter_gates(gates: Singles, summed: Singles, live: Singles, band: Band) -> Singles:
    """Each gate is predicted from `summed`, the filtered sum of them all, and they are made to add up to it."""
    return _adding_up(np.stack([_filter_beside(gate, summed, live, band) for gate in gates]), summed)


def filter_beat(gates: Singles, summed: Singles, live: Singles, bands: Sequence[Band]) -> Singles:
    """As `filter_gates`, for one view of a SPECT, whose gates have too few counts to fit a model to.

    How they differ from their sum is kept in a band for each harmonic of the beat. The last serves all higher ones.
    """
    expected = np.stack([_scaled(summed, gate, live) for gate in gates])
    harmonics = fft.rfft(transform(gates - expected), axis=0)
    for order, harmonic in enumerate(harmonics):
        harmonic *= bands[min(max(order - 1, 0), len(bands) - 1)].response(live.shape)
    estimates = expected + live * inverse(fft.irfft(harmonics, len(gates), axis=0))
    kept = [with_outliers(*each, live) for each in zip(estimates, expected, gates, strict=True)]
    return _adding_up(np.stack(kept), summed)


def with_findings(prediction: Singles, counts: Singles, live: Singles, band: Band) -> Singles:
    """The prediction, and all that it lost in the band or around an outlier."""
    return with_outliers(_with_band(prediction, counts, live, band), prediction, counts, live)


def _with_band(prediction: Singles, counts: Singles, live: Singles, band: Band) -> Singles:
    return prediction + live * band.passed(counts - prediction)


def _filter_beside(counts: Singles, reference: Singles, live: Singles, band: Band) -> Singles:
    """Only how the frame differs from the reference is predicted, so what stands still stays sharp without noise."""
    expected = _scaled(reference, counts, live)
    prediction = expected + predict(counts - expected, live, expected, _CHANGE_NOISE_FACTOR)
    return with_findings(prediction, counts, live, band)


def _scaled(reference: Singles, counts: Singles, live: Singles) -> Singles:
    """The reference, with each region scaled to the frame's counts there."""
    expected = np.maximum(reference, 0)
    keep_regions(expected, counts, live)
    return expected


def _adding_up(gates: Singles, summed: Singles) -> Singles:
    np.maximum(gates, _TINY, out=gates)
    gates *= summed / gates.sum(axis=0)
    return gates
