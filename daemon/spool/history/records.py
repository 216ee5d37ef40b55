"""What the history answers with, and how a series' outcome follows from its counts."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from ...denoise.eligibility import SkipReason
from ..derived.review import NO_REVIEW, Review
from .writer import Mark


class Outcome(StrEnum):
    """The worst first."""

    HELD = "held"
    WAITING = "waiting"
    WITHDRAWN = "withdrawn"
    DROPPED = "dropped"
    PARTIAL = "partial"
    AWAITING_COMMITMENT = "awaiting_commitment"
    DELIVERED = "delivered"
    COMMITTED = "committed"
    MOVED = "moved"
    NOT_SENT = "not_sent"


@dataclass(frozen=True)
class Query:
    """Series that meet every condition given."""

    ids: tuple[int, ...] = ()
    accession: str | None = None
    study: str | None = None
    series: str | None = None
    rule: str | None = None
    sender: str | None = None
    station: str | None = None
    identity: str | None = None  # any part of it
    since: float | None = None
    before: float | None = None


@dataclass(frozen=True)
class Event:
    at: float
    event: str
    user: str
    series_id: int | None
    queue: str
    items: int
    detail: str


@dataclass
class Progress:
    """One series at the filter, or at one destination. Every count is of distinct instances."""

    originals: Counter[str] = field(default_factory=Counter)  # by `Mark`, and at the filter by `SkipReason` too
    derived: Counter[str] = field(default_factory=Counter)
    gets_derived: bool = False
    delivered_at: float | None = None
    items: Counter[Literal["waiting", "held", "awaiting_commitment"]] = field(default_factory=Counter)


@dataclass(frozen=True)
class Delivery:
    """One series at one destination. `waiting` and `dropped` include its images at the filter."""

    destination: str
    outcome: Outcome
    delivered_at: float | None
    originals_delivered: int
    derived_delivered: int
    committed: int
    waiting: int
    held: int
    dropped: int
    moved: int
    not_needed: int
    not_denoised: int  # held at the filter, or given up after failing there
    lacking: int = 0  # derived images that are missing there or out of date, where others of the series have arrived


@dataclass(frozen=True)
class Series:
    id: int
    first_at: float
    last_at: float
    sender: str
    rule: str
    accession: str
    study: str
    series: str
    modality: str
    filter: str
    method: str
    strength: str
    identity: str
    derived_series: str
    noise_before: float | None
    noise_after: float | None
    station: str
    caveat: str
    sign_reason: str = ""
    sign: str = ""  # the attribute and the word behind that reason, if any image is passed through for it
    recipe: str = ""
    review: Review = NO_REVIEW  # of its derived series as a whole, which other entries may share
    at_filter: Progress = field(default_factory=Progress)
    at_destinations: dict[str, Progress] = field(default_factory=dict)

    @property
    def denoised(self) -> int:
        """What was waiting when the history began has marks only where it was still to go."""
        made = (progress.derived.total() for progress in self.at_destinations.values() if not self.rule)
        return max([self.at_filter.originals[Mark.DENOISED], *made])

    @property
    def received(self) -> int:
        progress = (self.at_filter, *self.at_destinations.values())
        return max(self.denoised, *(entry.originals.total() for entry in progress))

    @property
    def passed_through(self) -> dict[SkipReason, int]:
        return {reason: count for reason in SkipReason if (count := self.at_filter.originals[reason])}

    def cited(self, reason: SkipReason) -> str:
        """The sign for that reason, to follow it; empty if there is none."""
        return f" ({self.sign})" if reason == self.sign_reason else ""

    @property
    def deliveries(self) -> list[Delivery]:
        return [self._delivery(name, progress) for name, progress in self.at_destinations.items()]

    @property
    def outcome(self) -> Outcome:
        outcomes = {delivery.outcome for delivery in self.deliveries}
        return next((outcome for outcome in Outcome if outcome in outcomes), Outcome.NOT_SENT)

    def _delivery(self, destination: str, here: Progress) -> Delivery:
        upstream = self.at_filter if here.gets_derived else Progress()
        marks, items = here.originals + here.derived, here.items + upstream.items
        dropped = marks[Mark.DROPPED] + upstream.originals[Mark.DROPPED]
        stored = marks[Mark.DELIVERED] + marks[Mark.COMMITTED]
        lacking = self.review.lacking.get(destination, 0) if here.gets_derived else 0
        if items["held"] or items["waiting"]:
            outcome = Outcome.HELD if items["held"] else Outcome.WAITING
        elif here.gets_derived and self.review.is_gone_from(destination):
            outcome = Outcome.WITHDRAWN
        elif dropped:
            outcome = Outcome.DROPPED
        elif upstream.originals[Mark.FAILED]:
            outcome = Outcome.PARTIAL if stored else Outcome.NOT_SENT
        elif here.gets_derived and (lacking or self.review.flag.is_trouble):
            outcome = Outcome.PARTIAL
        elif not stored:
            outcome = Outcome.MOVED if marks[Mark.MOVED] else Outcome.NOT_SENT
        elif marks[Mark.MOVED] or marks[Mark.QUEUED] or not self._was_all_due(here):
            outcome = Outcome.PARTIAL
        elif items["awaiting_commitment"]:
            outcome = Outcome.AWAITING_COMMITMENT
        else:
            outcome = Outcome.DELIVERED if marks[Mark.DELIVERED] else Outcome.COMMITTED
        return Delivery(
            destination,
            outcome,
            here.delivered_at,
            originals_delivered=here.originals[Mark.DELIVERED] + here.originals[Mark.COMMITTED],
            derived_delivered=here.derived[Mark.DELIVERED] + here.derived[Mark.COMMITTED],
            committed=marks[Mark.COMMITTED],
            waiting=items["waiting"],
            held=here.items["held"],
            dropped=dropped,
            moved=marks[Mark.MOVED],
            not_needed=marks[Mark.NOT_NEEDED],
            not_denoised=upstream.items["held"] + upstream.originals[Mark.FAILED],
            lacking=lacking,
        )

    def _was_all_due(self, here: Progress) -> bool:
        """Not so if the destination came or went in the middle of the series, or got only what `retry --to` chose."""
        originals, derived = here.originals.total(), here.derived.total()
        if derived and derived < self.denoised:
            return False
        # Without `forward_original`, only the originals that have no derived image are due.
        return originals == self.received or originals == 0 or originals == self.received - self.denoised
