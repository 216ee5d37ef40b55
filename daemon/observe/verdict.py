"""The one verdict on the node's health. The status page, the metrics, the alerts and the dashboard all show it."""

import shlex
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from .snapshot import DestinationState, Snapshot


class Level(IntEnum):
    """The values are those of the metric `quietscan_verdict`."""

    WELL = 0
    NOTICE = 1  # nothing is known to be wrong, but not everything is flowing
    WARNING = 2
    CRITICAL = 3  # images are being kept waiting or turned away


class Kind(StrEnum):
    """The values are metric labels. Each kind that can be more than a notice has an alert."""

    STAGE_STUCK = "stage_stuck"
    NODE_CRASHING = "node_crashing"
    SPOOL_UNUSABLE = "spool_unusable"
    SPOOL_FULL = "spool_full"
    SPOOL_FILLING = "spool_filling"
    WORKERS_MISSING = "workers_missing"
    WORKERS_CRASHING = "workers_crashing"
    FILTER_STALLED = "filter_stalled"
    DESTINATION_DOWN = "destination_down"
    DESTINATION_FULL = "destination_full"
    COMMITMENT_FAILING = "commitment_failing"
    COMMITMENT_UNANSWERED = "commitment_unanswered"
    QUEUE_STALLED = "queue_stalled"
    ITEMS_FAILING = "items_failing"
    ITEMS_HELD = "items_held"
    SERIES_NOT_WHOLE = "series_not_whole"
    REFUSING = "refusing"
    OUTPUT_RETURNING = "output_returning"
    SENDER_REPEATING = "sender_repeating"
    CATCH_UP_FAILING = "catch_up_failing"
    SCANNER_DRIFTED = "scanner_drifted"
    SCANNER_SILENT = "scanner_silent"
    BAD_CONFIG = "bad_config"
    ERRORS = "errors"
    STARTING = "starting"
    STOPPING = "stopping"
    PAUSED = "paused"
    SLOW = "slow"
    BACKLOG = "backlog"
    AWAITING_COMMITMENT = "awaiting_commitment"
    CATCHING_UP = "catching_up"


@dataclass(frozen=True)
class Problem:
    kind: Kind
    level: Level
    summary: str
    cause: str = ""
    since: float | None = None  # None leaves it to the monitor, which knows when it first saw the problem
    command: str = ""  # what to type next
    subject: str = ""  # a metric label: a destination, a queue, a reason for refusing, a repeating sender or a station
    party: str = ""  # tells apart problems of one kind and subject; it is no label, so it may be a sender's title
    absent_at: float | None = None  # the last time that it was known not to stand

    @property
    def key(self) -> str:
        """The same for as long as the problem stands."""
        return "/".join((self.kind, self.subject, self.party))


@dataclass(frozen=True)
class Verdict:
    facts: Snapshot
    problems: list[Problem]  # the worst first

    @property
    def level(self) -> Level:
        return max((problem.level for problem in self.problems), default=Level.WELL)

    def has(self, kind: Kind, subject: str = "") -> bool:
        return any((problem.kind, problem.subject) == (kind, subject) for problem in self.problems)

    def is_up(self, destination: DestinationState) -> bool:
        return destination.delivery.checked_at is not None and not self.has(Kind.DESTINATION_DOWN, destination.name)


def command(now: Snapshot, *words: object) -> str:
    """Whole, so that it can be pasted in any folder."""
    config = ("--config", now.config_path) if now.config_path else ()
    return shlex.join(map(str, ("quietscan", *words, *config)))
