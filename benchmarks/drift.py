"""How often the report and the two scanner alerts are wrong, and what they catch, in simulated patients."""

import node_rig  # noqa: F401 (puts the tests' rig on the path)
import numpy as np

from quietscan.daemon.observe import scanners
from quietscan.daemon.observe.drift import changes_in_period
from rig.fleet import DAY_S, scans_of, working_hours

rng = np.random.default_rng(0)
WEEK_S, HOUR_S = 7 * DAY_S, 3600


def flagged(studies, noise=1.0, larger_mm=0, sized=True, late=0):
    """The share of protocols whose noise is called drifted, and whose noise or CTDIvol is. `late` days go unchanged."""
    trials = min(200_000 // studies, 10_000)
    protocol, is_now = np.arange(2 * studies * trials) // (2 * studies) + 1, np.arange(2 * studies * trials) % 2
    at = (is_now + rng.random(len(is_now))) * 30 * DAY_S
    scans = scans_of(rng, protocol, at, np.where(at > (30 + late) * DAY_S, noise, 1), larger_mm * is_now, sized)
    found = [
        changes_in_period(scans, figure, 30 * DAY_S, 60 * DAY_S).has_drifted[1:]
        for figure in (scans.noise_before, scans.exposure)
    ]
    return found[0].mean(), np.any(found, 0).mean()


def fleet(count, a_week, weeks, noise=1.0, from_s=0):
    """Scanners with four protocols each, of which the first may change."""
    times = [working_hours(rng, a_week / 4, 0, weeks) for _ in range(4 * count)]
    protocol, at = np.repeat(np.arange(4 * count) + 1, list(map(len, times))), np.concatenate(times)
    return scans_of(rng, protocol, at, np.where((at > from_s) & (protocol % 4 == 1), noise, 1), per_scanner=4)


def alerts(scans, start, end, every_s, find):
    """By station, when each alert began. One that comes back within a day is the same."""
    began, last = {}, {}
    for now in np.arange(start, end, every_s):
        for station in find(scans.where((scans.at < now) & (scans.at > now - scanners.LOOK_BACK_S)), now):
            if now - last.get(station, -np.inf) > DAY_S:
                began.setdefault(station, []).append(now)
            last[station] = now
    return began


def drifted(scans, now):
    return [drift.station for drift in scanners.drifts(scans, now)]


def silent(scans, now):
    return [station for station, _ in scanners.silences(scans, now)]


def delay(began, count, start):
    hours = [(times[0] - start) / HOUR_S for times in began.values()]
    return f"{len(hours) / count:.0%} within a week" + (
        f", after a median of {np.median(hours):.0f} h" if hours else ""
    )


if __name__ == "__main__":
    SIZES = 5, 20, 100, 1000
    print(f"{'The report, with this many studies a month:':58}", *(f"{size:7}" for size in SIZES))
    for words, index, options in (
        ("false, in noise or CTDIvol: nothing changed", 1, {}),
        ("false: patients 40 mm larger", 1, {"larger_mm": 40}),
        ("false: nothing changed, sizes unknown", 1, {"sized": False}),
        ("false: patients 40 mm larger, sizes unknown", 1, {"larger_mm": 40, "sized": False}),
        *((f"caught by noise alone: {ratio - 1:+.0%}", 0, {"noise": ratio}) for ratio in (1.15, 1.25, 1.5, 3)),
        ("caught by noise alone: tripled for the last week", 0, {"noise": 3, "late": 23}),
    ):
        print(f"{words:58}", *(f"{flagged(size, **options)[index]:7.2%}" for size in SIZES))
    for a_week, count in (40, 50), (300, 12):
        print(f"The alerts, for scanners with {a_week} studies a week in four protocols:")
        steady, start = fleet(count, a_week, 32), 6 * WEEK_S + DAY_S + 9 * HOUR_S  # a Tuesday morning
        for find, every_s in (drifted, 6 * HOUR_S), (silent, HOUR_S):
            false = sum(map(len, alerts(steady, 6 * WEEK_S, 32 * WEEK_S, every_s, find).values()))
            print(f"  {find.__name__}, falsely: {false} in {count / 2:.0f} scanner-years")
        for ratio in 1.25, 3:
            began = alerts(fleet(count, a_week, 8, ratio, start), start, start + WEEK_S, HOUR_S, drifted)
            print(f"  noise {ratio - 1:+.0%} in one protocol, as its dose falls: {delay(began, count, start)}")
        began = alerts(steady.where(steady.at < start), start, start + WEEK_S, HOUR_S, silent)
        print(f"  silence: {delay(began, count, start)}")
