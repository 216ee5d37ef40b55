"""The stages that keep the spool in step with the configuration and with the passing of time."""

import sqlite3
import time
from contextlib import closing

from .config.peers import asks_commitment
from .observe import logs, scanners, wording
from .spool.history.records import Outcome, Series
from .spool.history.scans import read_scans
from .spool.records import Cause, SpoolError
from .spool.spool import Spool
from .stage import Shared, Stage

_SYNC_EVERY_S = 0.1
_RECONCILE_EVERY_S = 2
_FORGET_EVERY_S = 60
REVIEW_EVERY_S = 60
_REVIEW_REST = 500  # times the CPU that a review took, if that is longer
SERIES_QUIET_S = 5  # after which a series is logged, and reviewed for missing images; no delivery waits for it


class Syncer(Stage):
    """Ends the senders' finished rounds, syncs the outcomes so far, and removes the files that those have freed."""

    def step(self) -> None:
        self.stopping.wait(_SYNC_EVERY_S)
        self.shared.spool.queues.settle_rounds()
        self.shared.spool.queues.sync()


class ScannerWatch(Stage):
    """Looks for scanners that have drifted or gone silent. It has its own connection, so that no stage waits."""

    def step(self) -> None:
        began, now = time.thread_time(), time.time()
        with self.waiting_on_another():  # its pace is that of the history's size, and no sign of a hang
            try:
                with closing(Spool.visit(self.shared.spool.files.root)) as spool:
                    scans = read_scans(spool.database, now - scanners.LOOK_BACK_S, now)
            except (SpoolError, OSError, sqlite3.OperationalError):  # the verdict tells of a failing disk
                self.stopping.wait(_RECONCILE_EVERY_S)
                return
            self.shared.scanners = scanners.review(scans, now)
            del scans
            self.stopping.wait(max(REVIEW_EVERY_S, _REVIEW_REST * (time.thread_time() - began)))


class Housekeeper(Stage):
    def __init__(self, shared: Shared) -> None:
        super().__init__("housekeeping", shared)
        self._forget_at, self._has_old_history = 0.0, False
        self._destinations: set[str] = set()

    def step(self) -> None:
        """Not only after a reload: a filter item or an operator can add to a removed destination's queue later."""
        destinations, spool = self.shared.config.destinations, self.shared.spool
        for name in destinations.keys() - self._destinations:
            spool.queues.release_held(name, Cause.DESTINATION_REMOVED)
        self._destinations = set(destinations)
        committing = [name for name, destination in destinations.items() if asks_commitment(destination)]
        for name, count in spool.upkeep.reconcile(destinations, committing).items():
            reason = "its destination is no longer configured"
            self.shared.note_held(Cause.DESTINATION_REMOVED, reason, count, queue=name, items=count)
        if time.monotonic() > self._forget_at:
            spool.upkeep.forget_old()
            spool.commitments.forget_old()
            spool.databases.forget_old()
            self._forget_at, self._has_old_history = time.monotonic() + _FORGET_EVERY_S, True
        if self._has_old_history:
            self._has_old_history = spool.history.forget_old(self.shared.config.history.keep_days)
        self.log_finished_series(SERIES_QUIET_S)
        self.stopping.wait(_RECONCILE_EVERY_S)

    def log_finished_series(self, quiet_s: float) -> None:
        for series in self.shared.spool.history.take_finished(quiet_s):
            _log(series)


def _noise(series: Series) -> dict[str, object]:
    if series.noise_before is None or series.noise_after is None:
        return {}
    unit = wording.noise_unit(series).strip()
    return {"noise_before": round(series.noise_before, 1), "noise_after": round(series.noise_after, 1), "unit": unit}


def _log(series: Series) -> None:
    deliveries, fault = series.deliveries, wording.derived_fault(series.review)
    delivered_at = max((delivery.delivered_at or 0 for delivery in deliveries), default=0)
    (logs.warning if series.outcome in (Outcome.HELD, Outcome.DROPPED) or fault else logs.info)(
        "series finished",
        series=series.id,
        calling=series.sender,
        modality=wording.modality(series.modality),
        rule=series.rule,
        filter=wording.settings(series),
        received=series.received,
        denoised=series.denoised,
        passed_through=", ".join(f"{count} {reason}" for reason, count in series.passed_through.items()),
        **_noise(series),
        outcome=series.outcome,
        **({"derived_series": fault} if fault else {}),
        destinations="; ".join(
            f"{entry.destination}: {wording.outcome(entry)}, "
            f"{entry.originals_delivered} original and {entry.derived_delivered} derived"
            for entry in deliveries
        ),
        seconds=round(max(delivered_at, series.last_at) - series.first_at, 1),
    )
