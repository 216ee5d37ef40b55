"""Filtering one image, or frames in time. `fwhm` is the width of the smallest finding, in pixels.

Each frame gets its own counts back in the band, so any sum of frames does too. Frames inform each other only above it.
"""

import numpy as np

from ..frames import Singles
from .band import Band
from .conservation import keep_regions, outliers
from .prediction import predict
from .strength import Tuning

_MEMORY_FRAMES = 8
_CHANGE_NOISE_FACTOR = 4.0  # so that a brief focus is not half predicted, but stands out whole as an outlier
_TINY = np.float32(1e-6)


def filter_image(counts: Singles, live: Singles, fwhm: float, tuning: Tuning) -> Singles:
    prediction = predict(counts, live, tuning.noise_factor)
    return with_findings(prediction, counts, live, Band(tuning.widening * fwhm, tuning.floor))


def filter_dynamic(counts: Singles, live: Singles, fwhm: float, tuning: Tuning) -> Singles:
    """Each frame is predicted from a fading sum of the frames up to it, so nothing moves to an earlier one.

    The sum weighs frames by their counts, whatever their length.
    """
    estimates, recent = np.empty_like(counts), np.zeros_like(live)
    for frame, estimate in zip(counts, estimates, strict=True):
        recent = recent * np.float32(1 - 1 / _MEMORY_FRAMES) + frame
        estimate[:] = _filter_beside(frame, predict(recent, live, 1), live, fwhm, tuning)
    return estimates


def filter_gates(gates: Singles, filtered_sum: Singles, live: Singles, fwhm: float, tuning: Tuning) -> Singles:
    """Each gate is predicted from the filtered sum of them all, and they are made to add up to it."""
    estimates = np.stack([_filter_beside(gate, filtered_sum, live, fwhm, tuning) for gate in gates])
    np.maximum(estimates, _TINY, out=estimates)
    estimates *= filtered_sum / estimates.sum(axis=0)
    return estimates


def with_findings(prediction: Singles, counts: Singles, live: Singles, band: Band) -> Singles:
    """The prediction, and all that it lost in the band or around an outlier."""
    estimate = prediction + live * band.passed(counts - prediction)
    estimate += outliers(prediction, counts, live) * (counts - estimate)
    return estimate


def _filter_beside(counts: Singles, reference: Singles, live: Singles, fwhm: float, tuning: Tuning) -> Singles:
    """Only how the frame differs from the reference is predicted, so what stands still stays sharp without noise."""
    expected = np.maximum(reference, 0)
    keep_regions(expected, counts, live)
    prediction = expected + predict(counts - expected, live, _CHANGE_NOISE_FACTOR, variance=expected)
    return with_findings(prediction, counts, live, Band(tuning.widening * fwhm, tuning.floor))
