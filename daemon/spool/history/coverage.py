"""What the history has of a series in an archive. With no database, as before a node's first run, it has nothing."""

from collections.abc import Collection
from functools import cached_property

from ...denoise.eligibility import SkipReason
from ...dicom.fingerprint import hashed
from ..store.database import Database
from .reader import History
from .records import Query

# Other rules may overturn these. For every other reason, the filter would leave the same images again.
_OPEN_TO_RULES = (SkipReason.NO_RULE, SkipReason.NO_FILTER, SkipReason.MEASUREMENT)


class Coverage:
    def __init__(self, database: Database | None, series: str) -> None:
        self._database, self._series = database, series
        self._entries = list(History(database).find(Query(series=series))) if database else []

    @property
    def studies(self) -> list[str]:
        """Those in which it has arrived, the latest first."""
        return list(dict.fromkeys(entry.study for entry in self._entries if entry.study))

    @property
    def received(self) -> int:
        """The most instances that came from one sender, under one rule."""
        return max((entry.received for entry in self._entries), default=0)

    @cached_property
    def instances(self) -> frozenset[int]:
        """Those that have arrived, each as `hashed` gives it. They are known for `OPEN_S` after the latest."""
        if not (self._database and self._entries):
            return frozenset()
        marks = (
            "SELECT instance FROM history_marks WHERE entry IN (SELECT id FROM history WHERE series = ?) "
            "AND NOT derived"
        )
        with self._database.reading() as sql:
            return frozenset(instance for (instance,) in sql.execute(marks, (self._series,)))

    def has_all(self, uids: Collection[str]) -> bool:
        """Whether these instances have arrived. Once the history has forgotten which did, it goes by their number."""
        return self.instances.issuperset(map(hashed, uids)) if self.instances else self.received >= len(uids)

    @property
    def was_never_denoised(self) -> bool:
        """It has arrived, but no image of it was denoised or waits to be, and the filter has not declined them all."""
        if any(entry.denoised or entry.at_filter.items["waiting"] for entry in self._entries):
            return False
        declined = (
            sum(count for reason, count in entry.passed_through.items() if reason not in _OPEN_TO_RULES)
            for entry in self._entries
        )
        return max(declined, default=0) < self.received


def derived_series(database: Database | None, study: str) -> set[str]:
    """The UIDs of the series that this node has made in a study."""
    return {entry.derived_series for entry in History(database).find(Query(study=study))} if database else set()
