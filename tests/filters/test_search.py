"""The search measure tells a filter that treats noise and findings alike from one that picks peaks."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.filters.ct.measures import ct_search
from quietscan.filters.nm.measures import planar_search, project, spect_search
from rig.phantoms import Scanner


def blurred(data, sd):
    return ndimage.gaussian_filter(data.astype(np.float32), sd, axes=(-2, -1))


def disc(side, radius):
    return np.hypot(*(np.indices((side, side)) - (side - 1) / 2)) < radius


@pytest.fixture(scope="module", params=["ct", "planar", "spect"])
def trial(request):
    rng, angles = np.random.default_rng(0), np.arange(24) * 15
    if request.param == "ct":
        return ct_search(20, Scanner().noise_power, 0.7, rng, slices=12, side=160)
    if request.param == "planar":
        return planar_search(30.0 * disc(96, 46), disc(96, 40), 3, rng, images=16)
    return spect_search(project(disc(32, 14)[None], angles)[:, 0], angles, disc(32, 11), 2, rng, rows=48, scans=2)


def test_without_a_filter_every_finding_is_whole_and_most_are_found(trial):
    figures = trial.figures()
    assert figures == trial.figures(trial.raw)
    assert figures.worst_tenth_kept == figures.plain_kept == 1
    assert 3 < figures.hottest < 6
    assert 0.6 < figures.found < 1
    assert 0 < trial.plain.mean() < trial.visible.mean()
    assert 0.2 < trial.visible.mean() < 0.95


def test_a_filter_that_halves_every_finding_keeps_half_and_finds_less(trial):
    figures = trial.figures([trial.raw[0], trial.raw.mean(axis=0)])
    assert figures.median_kept == pytest.approx(0.5, abs=0.05)
    assert figures.found < trial.figures().found - 0.3


@pytest.mark.parametrize("trial", ["ct", "planar"], indirect=True)
def test_a_filter_that_keeps_only_peaks_makes_false_spots_and_erases_some_findings(trial):
    level = trial.raw[0][:, trial.inside].mean()
    smooth = blurred(trial.raw, 1) - level
    is_peak = ndimage.maximum_filter(abs(smooth), 3, axes=(2, 3)) > 3.5 * smooth[0][:, trial.inside].std()
    detector, linear = trial.figures(level + smooth * np.where(is_peak, 1, 0.2)), trial.figures(level + smooth)
    assert linear.false_spots < 3
    assert detector.false_spots > 20
    assert detector.hottest > linear.hottest
    assert linear.worst_tenth_kept > 0.85 * linear.median_kept
