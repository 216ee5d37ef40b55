"""The node at one moment, as the metrics and the status page both see it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from ..spool.records import Tally


@dataclass(frozen=True)
class DestinationState:
    name: str
    location: str
    is_up: bool
    trouble: str


@dataclass(frozen=True)
class QueueState:
    name: str
    waiting: int
    held: int
    oldest_s: float


@dataclass(frozen=True)
class Snapshot:
    ae_title: str
    stuck_stages: list[str]
    not_ready_because: str
    config_error: str
    workers: int
    warm_workers: int
    associations: int
    commitment_requests: int
    free_bytes: int
    reserve_bytes: int
    destinations: list[DestinationState]
    queues: list[QueueState]

    @property
    def is_healthy(self) -> bool:
        return not self.stuck_stages

    @property
    def is_ready(self) -> bool:
        return not self.not_ready_because


def queue_states(configured: Iterable[str], tallies: list[Tally]) -> list[QueueState]:
    """Every configured queue, even an empty one, and any other that still has items."""
    found = {(tally.queue, tally.state): tally for tally in tallies}
    states = []
    for name in dict.fromkeys([*configured, *(tally.queue for tally in tallies)]):
        waiting, held = found.get((name, "waiting")), found.get((name, "held"))
        oldest_s = max(time.time() - waiting.oldest_at, 0) if waiting else 0
        states.append(QueueState(name, waiting.count if waiting else 0, held.count if held else 0, oldest_s))
    return states
