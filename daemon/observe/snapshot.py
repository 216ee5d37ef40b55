"""The facts about the node at one moment. `health` judges them."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from ..spool.derived.review import Troubled
from ..spool.queue.overview import Repeating
from ..spool.records import Tally
from .contact import ContactState
from .refusals import Refused


@dataclass(frozen=True)
class CatchUp:
    """How a destination's recent series compare with the history."""

    checked_at: float | None = None  # of the last complete comparison; None before the first
    first_day: date | None = None  # the earliest Study Date that is compared
    missing: int = 0  # series known to be missing or partial
    waiting: int = 0  # those of them that are not fetched yet, since the archive may still route them
    missing_since: float | None = None  # of the others
    cause: str = ""  # why the last query or retrieval failed, with the fix; it is shown, so it quotes no peer
    failing_since: float | None = None
    uncovered: tuple[date, date] | None = None  # the first and last Study Date that it had to give up

    @property
    def tally(self) -> str:
        waiting = f", {self.waiting:,} of them to be fetched unless routed here shortly" if self.waiting else ""
        return f"{self.missing:,} series missing or partial{waiting}"


@dataclass(frozen=True)
class DestinationState:
    name: str
    location: str
    paused: bool
    connections: int  # the most that it is now given
    delivery: ContactState
    commitment: ContactState | None  # None if it is not asked for any
    unreported_since: float | None  # since when images have awaited commitment with no report at all
    catch_up: CatchUp | None

    @property
    def fault(self) -> str:
        """Completes "it is …". Empty if it has none."""
        if self.delivery.cause:
            return "not storing" if self.delivery.is_reachable else "down"
        return "not answering" if self.delivery.unanswered_since else ""


@dataclass(frozen=True)
class WorkerState:
    is_warm: bool
    contact: ContactState
    is_frozen: bool  # it has a job, and uses no CPU


@dataclass(frozen=True)
class QueueState:
    name: str
    waiting: int = 0
    held: int = 0
    oldest_at: float | None = None  # of the waiting items, leaving out the next two kinds
    background: int = 0  # waiting items that were fetched
    delayed: int = 0  # and those that wait on purpose, such as repeats
    failing: int = 0  # waiting items whose last try failed
    failure: str = ""  # the reason of the oldest of them
    failing_at: float | None = None  # and when it was queued

    @property
    def due(self) -> int:
        """The waiting items that should be going now."""
        return max(self.waiting - self.background - self.delayed, 0)

    @property
    def oldest_s(self) -> float:
        return max(time.time() - self.oldest_at, 0) if self.oldest_at else 0


@dataclass(frozen=True)
class SpoolState:
    """While there is a `fault`, the figures are the last that could be read."""

    fault: str = ""
    free_bytes: int = 0
    reserve_bytes: int = 0
    commitment_requests: int = 0
    over_their_share: tuple[str, ...] = ()  # destinations whose new images are refused
    queues: tuple[QueueState, ...] = ()
    repeating: tuple[Repeating, ...] = ()  # the senders with the most images first
    troubled: tuple[Troubled, ...] = ()

    def queue(self, name: str) -> QueueState:
        return next((queue for queue in self.queues if queue.name == name), QueueState(name))


@dataclass(frozen=True)
class Trends:
    errors: int = 0  # in the last `ERRORS_S`
    worker_restarts: int = 0  # in the last `RESTARTS_S`
    full_in_s: float | None = None


ERRORS_S, RESTARTS_S = 900, 1800


@dataclass(frozen=True)
class Drift:
    station: str
    figure: str
    ratio: float
    days: int  # the period that differs from the one before


@dataclass(frozen=True)
class Scanners:
    drifted: tuple[Drift, ...] = ()
    silent: tuple[tuple[str, float], ...] = ()  # stations, with the time of their last series


@dataclass(frozen=True)
class Run:
    started_at: float
    died_at: float | None = None  # when the run before this one was last seen, if it did not stop cleanly
    unclean_exits: tuple[float, ...] = ()  # those in the `RESTARTS_S` before this start


@dataclass(frozen=True)
class Reload:
    at: float
    is_applied: bool
    detail: str  # the keys that changed, or why the file was refused


@dataclass(frozen=True)
class Snapshot:
    ae_title: str
    config_path: Path | None
    run: Run
    is_stopping: bool
    has_started: bool  # the workers have been warm, or none was needed
    needs_workers: bool
    warming_since: float | None  # while any worker has yet to be warm for the first time
    stuck_stages: list[str]
    reload: Reload | None  # the latest
    associations: int
    workers: list[WorkerState]
    destinations: list[DestinationState]
    reports_to_senders: ContactState
    refusals: list[Refused]
    unknown_returns: dict[str, tuple[str, float]]  # as in `Shared`
    scanners: Scanners | None  # None until they have first been reviewed
    spool: SpoolState
    trends: Trends
    drains: dict[str, float]  # the backlogs that are getting shorter: by queue, the seconds to go

    @property
    def warm_workers(self) -> int:
        return sum(worker.is_warm for worker in self.workers)

    @property
    def not_ready_because(self) -> str:
        if self.is_stopping:
            return "the node is stopping"
        if self.spool.fault:
            return self.spool.fault
        is_first_start = self.warming_since and not any(worker.contact.cause for worker in self.workers)
        if not self.has_started or (self.needs_workers and not self.warm_workers and not is_first_start):
            return "the workers are warming up"
        return "the spool's disk is nearly full" if self.spool.free_bytes < self.spool.reserve_bytes else ""


def queue_states(
    configured: Iterable[str], tallies: list[Tally], failures: dict[str, tuple[int, str, float]]
) -> tuple[QueueState, ...]:
    """Every configured queue, even an empty one, and any other that still has items."""
    found = {(tally.queue, tally.state): tally for tally in tallies}
    states = []
    for name in dict.fromkeys([*configured, *(tally.queue for tally in tallies)]):
        waiting, held = found.get((name, "waiting")), found.get((name, "held"))
        counts = waiting.count if waiting else 0, held.count if held else 0
        oldest_at = waiting.oldest_at if waiting else None
        background, delayed = (waiting.background, waiting.delayed) if waiting else (0, 0)
        states.append(QueueState(name, *counts, oldest_at, background, delayed, *failures.get(name, ())))
    return tuple(states)
