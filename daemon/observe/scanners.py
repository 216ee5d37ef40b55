"""Which scanners have drifted, and which have gone silent, by their own past."""

from collections.abc import Iterator

import numpy as np

from ..spool.history.scans import Scans
from ..spool.records import Rank
from .drift import BASELINE_S, changes
from .snapshot import Drift, Scanners
from .stations import MOST_STATIONS

DAY_S, WEEK_S = 86400, 7 * 86400
LOOK_BACK_S = WEEK_S + BASELINE_S
ALERT_CHANCE = 1e-6  # far below the report's, since the node asks again and again
SHORTEST_SILENCE_S = 4 * 3600
FEWEST_MISSED = 14  # studies, in the same hours of each of the weeks before
_WEEKS = 2


def review(scans: Scans, now: float) -> Scanners:
    """`scans` go back `LOOK_BACK_S`."""
    scans = scans.where(scans.rank > Rank.UNKNOWN)
    return Scanners(tuple(drifts(scans, now))[:MOST_STATIONS], tuple(silences(scans, now))[:MOST_STATIONS])


def drifts(scans: Scans, now: float) -> list[Drift]:
    """Each scanner's largest. The last day shows a large change soon, and the last week a small one."""
    found: list[Drift] = []
    for days in (7, 1):
        since = now - days * DAY_S
        part = scans.where(scans.at >= since - BASELINE_S)
        for name, figure in (("noise", part.noise_before), ("", part.exposure)):
            changed = changes(part, figure, since, ALERT_CHANCE)
            for number in np.flatnonzero(changed.has_drifted).tolist():
                protocol = scans.protocols[number]
                what = name or ("CTDIvol" if protocol.modality == "CT" else "counts")
                found.append(Drift(protocol.station, what, float(changed.ratio[number]), days))
    found.sort(key=lambda drift: abs(np.log(drift.ratio)))
    return list({drift.station: drift for drift in found}.values())


def silences(scans: Scans, now: float) -> Iterator[tuple[str, float]]:
    """Stations, with their last series' time. After a week, one is taken to be retired."""
    names = sorted({protocol.station for protocol in scans.protocols.values()})
    numbers = {name: number for number, name in enumerate(names)}
    by_protocol = np.zeros(max(scans.protocols, default=0) + 1, int)
    by_protocol[list(scans.protocols)] = [numbers[protocol.station] for protocol in scans.protocols.values()]
    station, last = by_protocol[scans.protocol], np.zeros(len(names))
    np.maximum.at(last, station, scans.at)
    for number in np.flatnonzero((now - last > SHORTEST_SILENCE_S) & (now - last < WEEK_S)):
        own = (station == number) & scans.is_recent  # a fetch of priors is no habit of the scanner's
        at, study = scans.at[own], scans.study[own]
        weeks = (study[(at > last[number] - ago) & (at <= now - ago)] for ago in WEEK_S * np.arange(1, _WEEKS + 1))
        if all(len(np.unique(studies)) >= FEWEST_MISSED for studies in weeks):
            yield names[number], float(last[number])
