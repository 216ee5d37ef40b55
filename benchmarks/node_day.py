"""A simulated day: three CT scanners and two gamma cameras, a PACS that takes 100 ms an image, and an outage.

Admission, the spool and the delivery stage are the node's own. The clock, the filter and the PACS are simulated.
"""

import argparse
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import node_rig  # noqa: F401 (puts the tests' rig on the path)

from quietscan.daemon.deliver.channel import Unavailable, Unreachable
from rig.simulation import Simulation, series

HOUR_S = 3600
OPEN_S, OUTAGE = 10 * HOUR_S, (3 * HOUR_S, 7 * HOUR_S)
# Minutes between studies, series in one, images in a series, and the seconds to send and to filter an image.
SCANNERS = {
    "CT1": (20, (1, 3), (60, 300), 0.05, 0.04),
    "CT2": (30, (1, 2), (100, 500), 0.1, 0.04),
    "CT3": (120, (1, 1), (800, 1500), 0.03, 0.04),
    "NM1": (40, (1, 3), (1, 1), 2, 6),
    "NM2": (30, (1, 4), (1, 2), 1, 0.5),
}


def schedule(rng: random.Random) -> Iterator[tuple[str, str, int, float]]:
    """Each series' scanner, name, length and start. Ten more studies follow the PACS's return."""
    for scanner, (minutes, count, length, send_s, _) in SCANNERS.items():
        at_s = 0.0
        while (at_s := at_s + rng.expovariate(1 / (60 * minutes))) < OPEN_S:
            study = f"{scanner}-{at_s:.0f}"
            for number in range(rng.randint(*count)):
                images = rng.randint(*length)
                yield scanner, f"{study}/{number}", images, at_s
                at_s += images * send_s + 20
    for number in range(10):
        yield "CT1", f"CT1-after{number}/0", 100, OUTAGE[1] + 20 + 40 * number


def simulate(connections: int, seed: int) -> None:
    rng = random.Random(seed)
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Simulation(Path(folder), connections, filter_s=lambda item: SCANNERS[item.stored.sender][4])) as day,
    ):
        opened = day.clock.now

        def answer(_image: Any) -> Unavailable | None:
            if OUTAGE[0] <= day.clock.now - opened < OUTAGE[1]:
                return Unreachable("connection refused")
            return Unavailable("the peer aborted the association") if rng.random() < 0.001 else None

        day.answers["pacs"], direct_s = answer, {}
        for scanner, name, images, start_s in list(schedule(rng)):
            day.scan(series(name, images), start_s, SCANNERS[scanner][3], sender=scanner, filtered=True)
            direct_s[name] = (images - 1) * max(SCANNERS[scanner][3], day.store_s) + day.store_s
        day.run()
        report(day, opened, direct_s, connections)


def report(day: Any, opened: float, direct_s: dict[str, float], connections: int) -> None:
    originals, derived = day.times(), day.times(derived=True)
    back_at = opened + OUTAGE[1]
    backlog = [name for name, times in day.arrived.items() if times[0] < back_at < originals[name][-1]]
    drained_at = max(originals[name][-1] for name in backlog)
    all_at = max(derived[name][-1] for name in backlog)
    print(
        f"\n{connections} connections: {len(day.stored):,} stores in {len(originals)} series, in order: "
        f"{day.is_in_order()}, left: {len(day.items())}. The backlog's {sum(len(originals[n]) for n in backlog):,} "
        f"originals took {drained_at - back_at:.0f} s, and with their derived images {all_at - back_at:.0f} s."
    )
    rows: dict[str, list[float]] = defaultdict(list)
    for name, times in day.arrived.items():
        if name in backlog:
            if len(times) > 1:
                rows["backlog: first to last original ÷ direct"].append(
                    (originals[name][-1] - originals[name][0] + day.store_s) / (len(times) * day.store_s)
                )
            continue
        when = "behind the backlog" if back_at <= times[0] < drained_at else "normal hours"
        rows[f"{when}: originals whole, s later than direct"].append(originals[name][-1] - times[0] - direct_s[name])
        rows[f"{when}: derived whole, s after the originals"].append(derived[name][-1] - originals[name][-1])
    for name, values in sorted(rows.items()):
        print(f"  {name}: median {statistics.median(values):.2f}, worst {max(values):.2f}, of {len(values)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, nargs="+", default=[4, 1])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for count in arguments.connections:
        simulate(count, arguments.seed)
