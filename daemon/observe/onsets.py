"""When each problem began. The dates outlast a reload, and through `problems.json` in the spool a restart."""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .saved import read_saved, write_saved
from .verdict import Kind, Problem

FORMAT_VERSION = 1
SETTLING_S = 180  # after a start or a reload, the slowest problem takes this long to show again
# These can stand unseen until a new stage has made its first try. The others are read afresh from the spool.
_SLOW_TO_SHOW = (
    *(Kind.DESTINATION_DOWN, Kind.SLOW, Kind.QUEUE_STALLED, Kind.BACKLOG, Kind.ITEMS_FAILING, Kind.SPOOL_FILLING),
    *(Kind.COMMITMENT_FAILING, Kind.AWAITING_COMMITMENT, Kind.COMMITMENT_UNANSWERED, Kind.CATCH_UP_FAILING),
    *(Kind.CATCHING_UP, Kind.WORKERS_MISSING, Kind.FILTER_STALLED, Kind.SCANNER_DRIFTED),
)


class Onsets:
    """The caller serialises the calls."""

    def __init__(self, spool_root: Path) -> None:
        self._path = spool_root / "problems.json"
        self._since: dict[str, float] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):  # all that is lost with it is the dates
            saved = read_saved(self._path, FORMAT_VERSION)
            self._since = {key: float(moment) for key, moment in dict(saved["since"]).items()}
        self._saved = self._since
        self.unsettle()

    def unsettle(self) -> None:
        """Stages are being replaced, so a problem that is not seen for a while may not have ended."""
        self._in_doubt = {key for key in self._since if key.partition("/")[0] in _SLOW_TO_SHOW}
        self._settled_at = time.monotonic() + SETTLING_S

    def dated(self, problems: list[Problem], is_idle: bool) -> list[Problem]:
        """`is_idle`: no image waits. With no problem either, nothing is in doubt any more."""
        if (is_idle and not problems) or time.monotonic() > self._settled_at:
            self._in_doubt = set()
        now = time.time()
        dated = [replace(entry, since=min(entry.since or now, self._known(entry) or now)) for entry in problems]
        standing = {entry.key: entry.since or now for entry in dated if entry.kind != Kind.STARTING}
        self._in_doubt -= standing.keys()  # once it has shown again, it ends when it no longer does
        self._since = {key: since for key, since in self._since.items() if key in self._in_doubt} | standing
        return dated

    def _known(self, problem: Problem) -> float | None:
        """Its earlier date, unless that is of another that has ended."""
        since = self._since.get(problem.key)
        return since if since and since > (problem.absent_at or 0) else None

    @property
    def is_saved(self) -> bool:
        return self._saved == self._since

    def save(self) -> None:
        """Raises OSError, and then is not due again until a date changes."""
        self._saved = self._since
        write_saved(self._path, FORMAT_VERSION, since=self._saved)
