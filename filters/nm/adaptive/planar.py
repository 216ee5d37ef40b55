"""Filtering one image, or frames in time.

Each frame gets its own counts back in the band, so any sum of frames does too. Frames inform each other only above it.
"""

import numpy as np

from ..frames import Singles
from .band import Band
from .conservation import keep_positive, keep_regions, outliers
from .prediction import predict

_FADING = np.float32(7 / 8)  # of the past, in each frame
# The model of a change takes the noise's variance to be this many times what it is, so that a brief focus is not half
# predicted, but stands out whole as an outlier.
_CHANGE_NOISE_FACTOR = 3.0
_TINY = np.float32(1e-6)


def filter_image(counts: Singles, live: Singles, band: Band) -> Singles:
    return with_findings(predict(counts, live), counts, live, band)


def filter_dynamic(counts: Singles, live: Singles, band: Band) -> Singles:
    """Each frame is predicted from a fading sum of the frames up to it, so nothing moves to an earlier one.

    The sum weighs frames by their counts, whatever their length.
    """
    estimates, recent, owed = np.empty_like(counts), np.zeros_like(live), np.zeros_like(live)
    for frame, estimate in zip(counts, estimates, strict=True):
        recent = _FADING * recent + frame
        signed = _filter_beside(frame, predict(recent, live), live, band) + _FADING * owed
        estimate[:] = signed
        keep_positive(estimate, live)
        owed = signed - estimate  # sparse counts ring below zero, and merely clipping that would blur their sum
    return estimates


def filter_gates(gates: Singles, filtered_sum: Singles, live: Singles, band: Band) -> Singles:
    """Each gate is predicted from the filtered sum of them all, and they are made to add up to it."""
    estimates = np.stack([_filter_beside(gate, filtered_sum, live, band) for gate in gates])
    np.maximum(estimates, _TINY, out=estimates)
    estimates *= filtered_sum / estimates.sum(axis=0)
    return estimates


def with_findings(prediction: Singles, counts: Singles, live: Singles, band: Band) -> Singles:
    """The prediction, and all that it lost in the band or around an outlier."""
    estimate = prediction + live * band.passed(counts - prediction)
    estimate += outliers(prediction, counts, live) * (counts - estimate)
    return estimate


def _filter_beside(counts: Singles, reference: Singles, live: Singles, band: Band) -> Singles:
    """Only how the frame differs from the reference is predicted, so what stands still stays sharp without noise."""
    expected = np.maximum(reference, 0)
    keep_regions(expected, counts, live)
    prediction = expected + predict(counts - expected, live, expected, _CHANGE_NOISE_FACTOR)
    return with_findings(prediction, counts, live, band)
