"""`catch_up: true`: comparing a destination's recent series with the history, and fetching what is missing."""

import sqlite3
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from datetime import time as clock_time
from typing import Any

from ..config.schema import Config
from ..denoise.eligibility import SkipReason
from ..observe import logs
from ..observe.snapshot import CatchUp
from ..process.worker import JobFailed, Worker, WorkerLost
from ..spool.history.scans import note_skipped
from ..spool.records import Protocol
from ..stage import POLL_S, Shared, Stage
from .search import Unlisted
from .selection import Contents, Series
from .source import Declined, FetchError, Unavailable
from .studies import Study, period_between
from .window import Window

INTERVAL_S = 60
SETTLE_S = 120  # the PACS may still be receiving a series, or be about to route it
_MAX_RETRY_S = 3600
_REST = 10  # times as long as a comparison took, so that the archive spends at most a tenth of its time on us
_BATCH = 20  # studies to an association
_JOB_TIMEOUT_S = 3600  # the last resort: each request has its own timeout
_UNDATED = "it gives no usable Study Date for a study that the node lacks; fetch that one with --study"


@dataclass
class _Retry:
    due_at: float = 0  # on the monotonic clock
    failures: int = 0
    cause: str = ""

    def fail(self, cause: str) -> None:
        self.due_at = time.monotonic() + min(INTERVAL_S / 4 * 2 ** min(self.failures, 16), _MAX_RETRY_S)
        self.failures, self.cause = self.failures + 1, cause


@dataclass
class _Gap:
    series: Series
    study: Study
    retry: _Retry
    is_settled: bool = False  # it has been due, so it is no series that is merely on its way


class CatchUpStage(Stage):
    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(f"catch-up-{name}", shared)
        self._destination, self._worker, self._window = name, Worker(), Window(shared.spool, name)
        self._config: Config = shared.config
        self._title = shared.config.destinations[name].ae_title or name
        self._gaps: dict[str, _Gap] = {}  # by series
        self._whole: dict[Study, int] = {}  # its size when it last had no gap
        self._doubtful: dict[Study, _Retry] = {}  # those whose series are not all known
        self._unlisted: list[Unlisted] = []
        self._series_of: dict[Study, set[str]] = {}  # as last listed
        self._compared_on: date | None = None  # None unless the last comparison went through every study
        self._state, self._outage = CatchUp(), ""
        self._compare_at, self._quiet_until = 0.0, 0.0
        shared.catch_up[name] = self._state

    def stop(self) -> None:
        super().stop()
        self._worker.kill()

    def close(self) -> None:
        self._worker.close()
        successor = self.shared.config.destinations.get(self._destination)
        if not (successor and successor.catch_up):
            self.shared.catch_up.pop(self._destination, None)

    def step(self) -> None:
        config, now = self.shared.config, time.monotonic()
        if config is not self._config:  # a reload, which may have changed the rules, or mended what failed
            self._config, self._whole, self._compare_at = config, {}, now
            for retry in self._retries():
                retry.due_at = now
        destination = config.destinations.get(self._destination)
        due = [gap for gap in self._gaps.values() if gap.retry.due_at <= now]
        try:
            if self.stopping.is_set() or not destination or destination.paused or now < self._quiet_until:
                self.stopping.wait(POLL_S)
            elif now >= self._compare_at:
                self._compare()
            elif due:
                self._fetch(min(due, key=lambda gap: gap.retry.failures))
            else:
                self.stopping.wait(POLL_S)
        except FetchError as error:
            self._outage = str(error)
            self._compare_at = time.monotonic() + config.destinations[self._destination].retry_max_s
        self._publish()

    def _compare(self) -> None:
        """Raises FetchError if the archive gives no list of studies, or becomes Unavailable."""
        today, began, self._compared_on = date.today(), time.monotonic(), None
        first = datetime.combine(self._window.open(today, self._config.history.keep_days), clock_time())
        listing = self._job("recent_studies", period_between(first.timestamp(), None))
        if isinstance(listing, FetchError):
            raise listing
        studies, self._unlisted = listing
        for retry in self._retries() if self._outage else ():  # the outage may have been their trouble too
            retry.due_at = 0 if retry.failures else retry.due_at
        self._forget_all_but(set(studies))
        spent_s, pending = time.monotonic() - began, deque(filter(self._needs_a_look, studies))
        while pending:
            spent_s += self._look_into(pending)
            self._publish()
        if not (self._unlisted or self._doubtful):
            listed = set[str]().union(*self._series_of.values())
            self._window.set_fetched({uid: n for uid, n in self._window.progress.fetched.items() if uid in listed})
        self._outage, self._compared_on, self._state = "", today, replace(self._state, checked_at=time.time())
        self._compare_at = time.monotonic() + max(INTERVAL_S, min(_REST * spent_s, _MAX_RETRY_S))
        self._save_progress()

    def _forget_all_but(self, studies: set[Study]) -> None:
        self._gaps = {uid: gap for uid, gap in self._gaps.items() if gap.study in studies}
        for known in (self._whole, self._doubtful, self._series_of):
            for study in known.keys() - studies:
                del known[study]

    def _needs_a_look(self, study: Study) -> bool:
        if study in self._doubtful:
            return self._doubtful[study].due_at <= time.monotonic()
        return not self._whole.get(study) == study.size > 0

    def _look_into(self, pending: deque[Study]) -> float:
        """Take the first studies off `pending`. Returns the time that the archive spent on them, if none failed."""
        began, batch = time.monotonic(), [pending[index] for index in range(min(len(pending), _BATCH))]
        results = self._job("contents", batch)
        if isinstance(results, FetchError):  # the worker was lost, over any one of them
            results = [self._job("contents", [study]) for study in batch]
            results = [result if isinstance(result, FetchError) else result[0] for result in results]
        for result in results:
            if isinstance(result, Unavailable):
                raise result
            self._note(pending.popleft(), result)
        return 0 if any(isinstance(result, FetchError) for result in results) else time.monotonic() - began

    def _note(self, study: Study, contents: Contents | FetchError) -> None:
        self._whole.pop(study, None)
        doubt = str(contents) if isinstance(contents, FetchError) else contents.doubt
        if isinstance(contents, Contents):
            self._series_of[study] = {series.uid for series in contents.series}
            self._note_skipped(contents.series)
            fetchable = [series for series in contents.series if not series.skipped]
            lacking = list(filter(self._is_lacking, fetchable))
            if lacking and not study.day:
                lacking, doubt = [], _UNDATED
            gaps = {series.uid: self._gap(study, series) for series in lacking}
            self._gaps = {uid: gap for uid, gap in self._gaps.items() if gap.study != study} | gaps
            if not (lacking or doubt):
                self._whole[study] = study.size
        retry = self._doubtful.pop(study, _Retry())
        if doubt:
            retry.fail(doubt)
            self._doubtful[study] = retry

    def _note_skipped(self, listed: list[Series]) -> None:
        """For the report, which is no reason to stop catching up when the disk is full."""
        skipped = [
            (one.uid, Protocol(one.station or self._title, one.modality, one.protocol), one.skipped)
            for one in listed
            if one.skipped and one.skipped is not SkipReason.OWN_OUTPUT and one.modality
        ]
        with suppress(sqlite3.OperationalError):
            note_skipped(self.shared.spool.database, skipped)

    def _is_lacking(self, series: Series) -> bool:
        return not (series.is_in_history or self._window.progress.fetched.get(series.uid) == series.size)

    def _gap(self, study: Study, series: Series) -> _Gap:
        """What is missing at the start is fetched at once. Later, a series must first stop changing."""
        known = self._gaps.get(series.uid)
        if known and (known.is_settled or known.series == series):
            return replace(known, series=series, study=study)
        return _Gap(series, study, _Retry(time.monotonic() + (SETTLE_S if self._state.checked_at else 0)))

    def _fetch(self, gap: _Gap) -> None:
        series = gap.series
        came = self._job("fetch", series) if self.shared.has_room_for_background() else None
        if came is None:
            self.stopping.wait(1)
        elif isinstance(came, FetchError):
            gap.retry.fail(str(came))
        else:
            del self._gaps[series.uid]
            if not series.is_listed:
                self._window.set_fetched(self._window.progress.fetched | {series.uid: series.size})
            if came:
                self.shared.metrics.caught_up.labels(self._destination).inc()
                logs.info("caught up", destination=self._destination, images=came, had=series.received)
            self._save_progress()

    def _save_progress(self) -> None:
        if self._compared_on:
            studies = [*self._doubtful, *(gap.study for gap in self._gaps.values())]
            days = [study.day or date.min for study in studies] + [part.first for part in self._unlisted]
            self._window.advance(self._compared_on, days)

    def _job(self, function: str, argument: object) -> Any:
        """Its result, or a FetchError. Raises Unavailable once the stage is stopping."""
        arguments = self._config, self._destination, argument
        try:
            with self.waiting_on_another():
                result = self._worker.call("fetch.jobs", function, arguments, _JOB_TIMEOUT_S)
        except (JobFailed, WorkerLost) as error:
            result = Declined(str(error), "report this if it lasts")
        if self.stopping.is_set():
            raise Unavailable("the node is stopping")
        last = result[-1] if isinstance(result, list) else result
        if isinstance(last, FetchError):
            self._quiet_until = time.monotonic() + last.retry_after_s
        return result

    def _retries(self) -> list[_Retry]:
        return [*self._doubtful.values(), *(gap.retry for gap in self._gaps.values())]

    def _publish(self) -> None:
        if self.stopping.is_set():
            return
        for gap in self._gaps.values():
            gap.is_settled |= gap.retry.due_at <= time.monotonic()
        old, now, settled = self._state, time.time(), sum(gap.is_settled for gap in self._gaps.values())
        unlisted = (f"of {part.days}, {part.reason}" for part in self._unlisted)
        cause = next(filter(None, (self._outage, *unlisted, *(retry.cause for retry in self._retries()))), "")
        if cause and cause != old.cause:
            logs.warning("catch-up failed", destination=self._destination, reason=cause)
        if (days := self._window.uncovered) and days != old.uncovered:
            fix = "fetch them with quietscan fetch --missing --since --before"
            logs.warning("days not covered", destination=self._destination, first=days[0], last=days[1], fix=fix)
        self._state = self.shared.catch_up[self._destination] = replace(
            old,
            first_day=self._window.progress.since,
            missing=len(self._gaps),
            waiting=len(self._gaps) - settled,
            missing_since=(old.missing_since or now) if settled else None,
            cause=cause,
            failing_since=(old.failing_since or now) if cause else None,
            uncovered=days,
        )
