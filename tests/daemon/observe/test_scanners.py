"""Drift, silence, and the bound on the metrics' stations."""

import time
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Counter
from scipy import stats

from quietscan.daemon.observe import stations
from quietscan.daemon.observe.drift import changes_in_period, t_quantile
from quietscan.daemon.observe.scanners import WEEK_S, review
from quietscan.daemon.spool.records import Rank
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct
from rig.fleet import DAY_S, remember, scans_of, working_hours
from rig.processes import until
from rig.scripted import send
from rig.tuned import TunedNode

MONTH_S = 30 * DAY_S


def two_months(noise=1, larger_mm=0, from_day=30):
    """300 protocols, with 60 studies a month."""
    rng = np.random.default_rng(0)
    protocol, at = np.arange(36_000) % 300 + 1, rng.uniform(0, 2 * MONTH_S, 36_000)
    return scans_of(rng, protocol, at, np.where(at > from_day * DAY_S, noise, 1), larger_mm * (at > MONTH_S))


def share_flagged(scans, figure):
    return changes_in_period(scans, figure, MONTH_S, 2 * MONTH_S).has_drifted[1:].mean()


def test_larger_patients_are_no_drift_and_a_change_is_found_at_its_size_even_late_in_the_period():
    larger = two_months(larger_mm=50)
    assert share_flagged(larger, larger.noise_before) < 0.01 and share_flagged(larger, larger.exposure) < 0.01
    noisier = two_months(1.3, larger_mm=-30)
    found = changes_in_period(noisier, noisier.noise_before, MONTH_S, 2 * MONTH_S)
    assert found.has_drifted[1:].all() and np.nanmedian(found.ratio) == pytest.approx(1.3, rel=0.02)
    late = two_months(1.5, from_day=53)
    assert share_flagged(late, late.noise_before) > 0.95


def test_a_series_that_was_not_measured_has_the_size_of_its_study_and_priors_are_no_drift():
    scans = two_months(larger_mm=80)
    is_thick = np.diff(scans.study, prepend=-1) == 0
    mixed = replace(scans, protocol=np.where(is_thick, 1, 2), diameter_mm=scans.diameter_mm * ~is_thick)
    assert share_flagged(mixed, mixed.exposure) == 0
    is_prior = (scans.at > MONTH_S) & (scans.study % 7 < 3)
    assert share_flagged(replace(scans, is_recent=~is_prior), scans.noise_before * (1 + is_prior)) < 0.01


def test_added_reformats_or_bolus_tracking_are_no_drift_yet_a_protocol_that_has_only_those_can_drift():
    scans = two_months()
    is_added = (scans.at > MONTH_S) & (np.diff(scans.study, prepend=-1) == 0)
    figure = scans.noise_before * (1 + 2 * is_added)
    assert share_flagged(replace(scans, rank=np.where(is_added, Rank.SECONDARY, Rank.ACQUISITION)), figure) < 0.01
    assert share_flagged(replace(scans, rank=np.full_like(scans.rank, Rank.SECONDARY)), figure) > 0.9


def test_the_critical_values_are_students():
    freedom = np.array([5, 10, 100, 10_000])
    assert t_quantile(1e-3, freedom) == pytest.approx(stats.t.isf(5e-4, freedom), rel=0.02)


def test_a_weekend_is_no_silence_but_a_working_morning_is_and_a_retired_scanner_is_forgotten():
    rng = np.random.default_rng(0)
    at = working_hours(rng, 200, 0, 5)
    at = at[at % WEEK_S < 5 * DAY_S]
    scans = scans_of(rng, np.ones(len(at), int), at)
    silent = [bool(review(scans, 5 * WEEK_S + hours * 3600).silent) for hours in (-12, 7, 15, 100, 200)]
    assert silent == [False, False, True, True, False]


def test_the_verdict_names_a_scanner_that_has_drifted_and_one_that_is_silent_until_it_sends(stand):
    node = stand.add(
        TunedNode,
        stand.pacs().start(),
        constants={"housekeeping.REVIEW_EVERY_S": 0.1, "housekeeping._REVIEW_REST": 1},
        rules=[],
    )
    rng, now = np.random.default_rng(0), time.time()
    protocol, ago = np.arange(1500) % 3 + 1, rng.uniform(0, 20 * DAY_S, 1500)
    scans = scans_of(rng, protocol, now - ago, np.where((protocol == 1) & (ago < DAY_S), 3, 1))
    with closing(Spool.take(node.spool)) as spool:
        remember(spool, scans.where((scans.protocol != 2) | (scans.at < now - 2 * DAY_S)))
    node.start()
    until(lambda: node.metric("problem", problem="scanner_drifted"))
    assert node.metric("problem", problem="scanner_drifted", station="CT1") == 1
    assert node.metric("problem", problem="scanner_silent", station="CT2") == 1
    assert node.metric("problem", problem="scanner_drifted") == node.metric("problem", problem="scanner_silent") == 1
    assert "scanner CT1 has drifted: " in node.get("/")[1]
    send(node, [ct(StationName="CT2")])
    until(lambda: not node.metric("problem", problem="scanner_silent"))


def test_stations_past_the_bound_count_as_other_until_one_has_been_idle_for_a_day(monkeypatch):
    clock, registry, labels = SimpleNamespace(s=0), CollectorRegistry(), stations.Stations()
    monkeypatch.setattr(stations, "time", SimpleNamespace(monotonic=lambda: clock.s))
    counter = Counter("received", "", ["modality", "station"], registry=registry)

    def counts(*names):
        for name in names:
            labels.child(counter, "CT", name).inc()
        samples = (one for family in registry.collect() for one in family.samples if one.name.endswith("total"))
        return {sample.labels["station"]: sample.value for sample in samples}

    first = counts(*map(str, range(200)))
    assert (len(first), first["other"]) == (51, 150)
    clock.s = 2 * DAY_S
    later = counts("0", "new")
    assert (len(later), later["0"], later["new"]) == (51, 2, 1) and "1" not in later
