"""The stage that keeps the spool in step with the configuration and with the passing of time."""

import time

from .config.peers import asks_commitment
from .spool.records import Cause
from .stage import Shared, Stage

_RECONCILE_EVERY_S = 2
_FORGET_EVERY_S = 60


class Housekeeper(Stage):
    def __init__(self, shared: Shared) -> None:
        super().__init__("housekeeping", shared)
        self._forget_at = 0.0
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
            self._forget_at = time.monotonic() + _FORGET_EVERY_S
        self.stopping.wait(_RECONCILE_EVERY_S)
