"""The series that are being fetched right now, by which an arriving image is known for a fetched one."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from .route import Origin

_LINGER_S = 60  # an archive may go on sending after the request was given up


@dataclass
class Retrieval:
    source: str  # a destination's name
    called: str  # the move destination
    is_for_folder: bool  # its images go to whoever asked, and not through the rules
    ended_at: float | None = None
    taken: set[str] = field(default_factory=set)
    arrived: list[tuple[str, Path | None]] = field(default_factory=list)  # not yet collected; a file if for a folder
    is_short_of_room: bool = False
    refusal: str = ""  # why the node last turned one of its images away


class Retrievals:
    def __init__(self) -> None:
        self.are_all_we_take = False  # a stand-in for the node must leave other images with their senders
        self._lock = threading.Lock()
        self._by_series: dict[str, Retrieval] = {}

    def begin(self, series: str, retrieval: Retrieval) -> bool:
        """False while another retrieval of this series is running."""
        with self._lock:
            self._by_series = {uid: other for uid, other in self._by_series.items() if not _has_lapsed(other)}
            if (other := self._by_series.get(series)) and other.ended_at is None:
                return False
            self._by_series[series] = retrieval
            return True

    def end(self, series: str, may_go_on: bool) -> None:
        with self._lock:
            retrieval = self._by_series[series]
            retrieval.ended_at = time.monotonic()
            if not may_go_on:
                del self._by_series[series]
        for _, file in self.collect(retrieval):
            if file:
                file.unlink(missing_ok=True)

    def matching(self, series: str, instance: str, origin: Origin, is_moved: bool) -> Retrieval | None:
        """The retrieval that this image answers. `is_moved` says that its C-STORE names a move originator.

        Each instance answers once. If the archive also routes it to us meanwhile, that copy is therefore live work.
        """
        retrieval = self._by_series.get(series)
        if retrieval is None or _has_lapsed(retrieval) or instance in retrieval.taken:
            return None
        is_ours = is_moved or (retrieval.source in origin.destinations and retrieval.ended_at is None)
        return retrieval if is_ours and origin.called.casefold() == retrieval.called.casefold() else None

    def note_arrival(self, retrieval: Retrieval, instance: str, file: Path | None) -> bool:
        """Returns whether anyone is left to collect it."""
        with self._lock:
            retrieval.taken.add(instance)
            if retrieval.ended_at is None:
                retrieval.arrived.append((instance, file))
            return retrieval.ended_at is None

    def collect(self, retrieval: Retrieval) -> list[tuple[str, Path | None]]:
        with self._lock:
            arrived, retrieval.arrived = retrieval.arrived, []
        return arrived


def _has_lapsed(retrieval: Retrieval) -> bool:
    return retrieval.ended_at is not None and time.monotonic() > retrieval.ended_at + _LINGER_S
