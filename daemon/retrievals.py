"""The series that are being fetched, and whether an arriving image answers such a request.

An archive sends what it was asked to move just as it sends what it routes. Only the move originator in the C-STORE
(PS3.7 9.1.1.1) tells for certain, and it is optional. An image that is in doubt always goes through the rules.
"""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from .dicom.fingerprint import hashed
from .route import Origin

_LINGER_S = 86400  # an archive may queue a move, and send long after the request was given up


def move_id(series: str, is_for_folder: bool) -> int:
    """The Message ID of a C-MOVE for this series.

    It needs no record, so a late answer to a fetch for a folder is known even to a node that has started since.
    """
    return 0x2000 + 2 * (hashed(series) % 0x2000) + is_for_folder


@dataclass(frozen=True)
class Originator:
    """Whose C-MOVE a C-STORE says that it answers."""

    title: str = ""
    message_id: int | None = None

    def is_us(self, origin: Origin) -> bool:
        """The node moves only to the title under which it asks."""
        return self.title.casefold() == origin.called.casefold()

    def names(self, message_id: int, origin: Origin) -> bool:
        """Whether it is that request of ours. Archives built on pynetdicom give their own title."""
        is_no_other = self.is_us(origin) or self.title.casefold() in ("", origin.calling.casefold())
        return self.message_id == message_id and is_no_other


@dataclass
class Retrieval:
    """One request to an archive, for a series or a part of it."""

    series: str
    source: str  # a destination's name
    called: str  # the move destination
    is_for_folder: bool  # its images go to whoever asked, and not through the rules
    whole_fetch: int = 0  # as in `Arrival`
    had: frozenset[int] = frozenset()  # the instances that are not needed again, each as `hashed` gives it
    ended_at: float | None = None
    taken: set[str] = field(default_factory=set)
    heard: set[str] = field(default_factory=set)  # those too that were refused, or are of another series
    arrived: list[tuple[str, Path | None]] = field(default_factory=list)  # not yet collected; a file if for a folder
    doubted: int = 0  # copies for a folder, of images that may have been routed
    is_short_of_room: bool = False
    refusal: str = ""  # why the node last refused one of its images
    has_called: bool = False  # the archive has reached the node meanwhile
    turned_away: str = ""  # says who else has tried to, and why in vain

    def __post_init__(self) -> None:
        self.move_id = move_id(self.series, self.is_for_folder)

    def needs(self, series: str, instance: str) -> bool:
        """An archive may send more than it is asked for."""
        return series == self.series and instance not in self.taken and hashed(instance) not in self.had


class Retrievals:
    def __init__(self) -> None:
        self.are_all_we_take = False  # a stand-in for the node must leave other images with their senders
        self._lock = threading.Lock()
        self._by_series: dict[str, Retrieval] = {}  # replaced and never changed, so that reading it needs no lock

    def begin(self, retrieval: Retrieval) -> bool:
        """False while another retrieval of this series is running."""
        with self._lock:
            if (other := self._by_series.get(retrieval.series)) and other.ended_at is None:
                return False
            kept = {uid: other for uid, other in self._by_series.items() if not _has_lapsed(other)}
            self._by_series = kept | {retrieval.series: retrieval}
            return True

    def end(self, retrieval: Retrieval, may_go_on: bool) -> None:
        with self._lock:
            retrieval.ended_at = time.monotonic()
            if not may_go_on:
                self._by_series = {uid: other for uid, other in self._by_series.items() if other is not retrieval}
        for _, file in self.collect(retrieval):
            if file:
                file.unlink(missing_ok=True)

    def matching(
        self, series: str, instance: str, origin: Origin, originator: Originator
    ) -> tuple[Retrieval | None, bool]:
        """The retrieval that this image may answer, and whether it certainly does.

        Of the copies that are in doubt, only the first may answer. Another is therefore live work.
        """
        if certain := self._certain(series, origin, originator):
            return certain, True
        own = self._by_series.get(series)
        if own and _may_answer(own, origin, originator) and instance not in own.taken:
            return own, False
        return None, False

    def _certain(self, series: str, origin: Origin, originator: Originator) -> Retrieval | None:
        if not originator.title and originator.message_id is None:
            return None
        known = {uid: other for uid, other in self._by_series.items() if not _has_lapsed(other)}
        own = known.get(series)
        if originator.names(move_id(series, is_for_folder=True), origin) and not (own and own.is_for_folder):
            return Retrieval(series, "", origin.called, is_for_folder=True, ended_at=time.monotonic())
        for retrieval in filter(None, (own, *known.values())):
            if originator.names(retrieval.move_id, origin):
                return retrieval
        # Some archives give no Message ID, or one of their own.
        is_for_rules = originator.message_id == move_id(series, is_for_folder=False)
        return own if originator.is_us(origin) and not is_for_rules else None

    def note_arrival(
        self, retrieval: Retrieval, instance: str, file: Path | None = None, is_of_series: bool = True
    ) -> bool:
        """Returns whether anyone is left to collect it."""
        with self._lock:
            retrieval.heard.add(instance)
            if is_of_series:
                retrieval.taken.add(instance)
                if retrieval.ended_at is None:
                    retrieval.arrived.append((instance, file))
            return retrieval.ended_at is None

    def note_refusal(self, series: str, instance: str, origin: Origin, originator: Originator, reason: str) -> None:
        """`series` is empty for an image that cannot be read, which may answer any retrieval from its sender."""
        certain = self._certain(series, origin, originator)
        others = (other for other in self._by_series.values() if _may_answer(other, origin, originator))
        for retrieval in [certain] if certain else (other for other in others if series in (other.series, "")):
            retrieval.refusal = reason
            retrieval.heard.add(instance)

    def note_call(self, origin: Origin) -> None:
        for retrieval in self._by_series.values():
            retrieval.has_called |= retrieval.source in origin.destinations

    def note_turned_away(self, words: str) -> None:
        for retrieval in self._by_series.values():
            retrieval.turned_away = words

    def collect(self, retrieval: Retrieval) -> list[tuple[str, Path | None]]:
        with self._lock:
            arrived, retrieval.arrived = retrieval.arrived, []
        return arrived


def _may_answer(retrieval: Retrieval, origin: Origin, originator: Originator) -> bool:
    is_from_there = bool(originator.title) or retrieval.source in origin.destinations
    return is_from_there and retrieval.ended_at is None and origin.called.casefold() == retrieval.called.casefold()


def _has_lapsed(retrieval: Retrieval) -> bool:
    return retrieval.ended_at is not None and time.monotonic() > retrieval.ended_at + _LINGER_S
