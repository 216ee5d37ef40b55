"""Simulated scanners' series, as the history gives them, and a spool that remembers them."""

import numpy as np

from quietscan.daemon.spool.history.scans import Scans
from quietscan.daemon.spool.history.writer import protocol_id
from quietscan.daemon.spool.records import Protocol, Rank

DAY_S = 86400


def working_hours(rng, studies_a_week, start, weeks):
    """Times of studies: nine in ten from 8 to 18 o'clock on five days of each week, and the rest at any time."""
    count = rng.poisson(studies_a_week * weeks)
    by_day = (
        7 * rng.integers(weeks, size=count) + rng.integers(5, size=count) + rng.uniform(8, 18, count) / 24
    ) * DAY_S
    return start + np.where(rng.random(count) < 0.9, by_day, rng.uniform(0, weeks * 7 * DAY_S, count))


def scans_of(rng, protocol, at, noise=1.0, larger_mm=0.0, sized=True, per_scanner=1):
    """One to three series for each study, for which `protocol` and `at` have a value, as the next two may.

    The model is harder than the one that is fitted. Tube current follows size up to a limit, patients scatter with
    heavy tails, one in fifty has metal or arms down, each day has its own error, and the largest are cut off.
    """
    count = len(at)
    size = rng.normal(285, 40, count).clip(150) + larger_mm
    wanted = 0.012 * (np.minimum(size, 360) - 285) + rng.normal(0, 0.1, count)
    _, day = np.unique(protocol * 10**6 + at // DAY_S, return_inverse=True)
    own = 0.08 * rng.standard_t(5, count) + 0.6 * (rng.random(count) < 0.02) + rng.normal(0, 0.02, count)[day]
    sigma, dose = 18 * noise * np.exp(0.01 * (size - 285) - wanted / 2 + own), 9 * np.exp(wanted) / noise**2
    size = np.where((size < 390) & sized, size, 0)
    study = np.repeat(np.arange(count), rng.integers(1, 4, count))
    study = study[np.argsort(at[study], kind="stable")]
    sigma = sigma[study] * rng.lognormal(0, 0.03, len(study))
    figures = sigma, sigma / 2, dose[study], size[study], (size > 0)[study] * 1.3 * dose[study]
    protocols = {
        number: Protocol(f"CT{(number - 1) // per_scanner + 1}", "CT", f"Protocol {number}", "", "", "B30f", 1, 32)
        for number in np.unique(protocol).tolist()
    }
    ones = np.ones(len(study), np.int32)
    known = np.arange(len(study)) + 1, at[study], protocol[study], study, ones * Rank.ACQUISITION, ones > 0, 200 * ones
    return Scans(protocols, [""], *known, 0 * ones, *(figure.astype(np.float32) for figure in figures))


def remember(spool, scans):
    """Into an empty history, with rows as wide as real ones. A series with no denoised image matched no rule."""
    columns = (
        "first_at, last_at, touched_at, first_seen, sender, rule, accession, study, series, modality, station, "
        "protocol, study_key, rank, is_recent, identity, derived_series, reason, measured, noise_before_sum, "
        "noise_after_sum, dosed, exposure, diameter_mm, ssde_mgy"
    )
    values = (
        "?1, ?1, ?1, ?1, 'PACS', 'ct', 'A' || ?3, '1.2.840.113619.2.55.3.604688119.' || ?3, "
        f"'1.2.840.113619.2.55.3.604688119.971.' || ?4, 'CT', ?5, ?2, ?3, {Rank.ACQUISITION:d}, 1, "
        "iif(?6, 'Denoised by quietscan: LC-NLM, adaptive method v4, strength medium, database 0123456789ab', ''), "
        "iif(?6, '2.25.32980073569858662929564197851' || ?4, ''), iif(?6, '', 'no_rule'), ?6, ?6 * ?7, ?6 * ?8, "
        "200, ?9, iif(?6, ?10, NULL), iif(?6, ?11, NULL)"
    )
    with spool.database.transaction() as sql:
        sql.execute("PRAGMA cache_size = -400000")
        numbers = {number: protocol_id(sql, protocol) for number, protocol in scans.protocols.items()}
        stations = {number: protocol.station for number, protocol in scans.protocols.items()}
        protocol = scans.protocol.tolist()
        figures = (
            scans.denoised,
            scans.noise_before,
            scans.noise_after,
            scans.exposure,
            scans.diameter_mm,
            scans.ssde_mgy,
        )
        rows = zip(
            *(scans.at.tolist(), map(numbers.get, protocol), scans.study.tolist(), scans.entry.tolist()),
            *(map(stations.get, protocol), *(figure.tolist() for figure in figures)),
            strict=True,
        )
        sql.executemany(f"INSERT INTO history ({columns}) VALUES ({values})", rows)
