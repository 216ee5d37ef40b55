"""`catch_up: true`: comparing a destination's recent series with the history, and fetching what is missing."""

import itertools
import time
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from datetime import time as clock_time
from typing import Any

from ..config.schema import Config
from ..observe import logs
from ..observe.snapshot import CatchUp
from ..process.worker import JobFailed, Worker, WorkerLost
from ..stage import POLL_S, Shared, Stage
from .search import Study, period_between
from .selection import Series

RECENT_DAYS, MAX_DAYS = 3, 30
INTERVAL_S = 60
SETTLE_S = 120  # the PACS may still be receiving a series, or be about to route it
_MAX_RETRY_S = 3600
_REST = 10  # times as long as a comparison took, so that the archive spends at most a tenth of its time on us
_BATCH = 20  # studies to an association
_JOB_TIMEOUT_S = 3600  # the last resort: each request has its own timeout
_CAPPED = "it will not list all its recent studies or series; raise its limit on query results"


@dataclass
class _Gap:
    series: Series
    due_at: float  # on the monotonic clock
    is_settled: bool = False  # it has been due, so it is no series that is merely on its way
    failures: int = 0
    cause: str = ""


class CatchUpStage(Stage):
    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(f"catch-up-{name}", shared)
        self._destination, self._worker = name, Worker()
        self._config: Config = shared.config
        self._gaps: dict[str, _Gap] = {}  # by series
        self._whole: dict[str, int] = {}  # by study: its size when it last had no gap
        self._fetched: dict[str, int] = {}  # by series: its size when it came whole, whatever the history counts
        self._state, self._query_failure = CatchUp(), ""
        self._compare_at = 0.0
        latest = shared.spool.history.recent(1)
        self._idle_since = date.fromtimestamp(latest[0].last_at) if latest else date.max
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
            for gap in self._gaps.values():
                gap.due_at = now
        due = [gap for gap in self._gaps.values() if gap.due_at <= now]
        if self.stopping.is_set() or self._destination not in config.destinations or self._is_paused:
            self.stopping.wait(POLL_S)
        elif now >= self._compare_at:
            self._compare()
        elif due:
            self._fetch(min(due, key=lambda gap: gap.failures))
        else:
            self.stopping.wait(POLL_S)
        self._publish()

    @property
    def _is_paused(self) -> bool:
        return self._config.destinations[self._destination].paused

    def _compare(self) -> None:
        began = time.monotonic()
        try:
            studies, is_capped = self._job("recent_studies", period_between(self._since(), None))
            self._query_failure = self._find_gaps(studies) or (_CAPPED if is_capped else "")
        except (JobFailed, WorkerLost) as error:
            self._query_failure = str(error)
            self._compare_at = time.monotonic() + self._config.destinations[self._destination].retry_max_s
        else:
            self._state = replace(self._state, checked_at=time.time())
            self._compare_at = time.monotonic() + max(INTERVAL_S, _REST * (time.monotonic() - began))
            if not self._gaps:
                self._idle_since = date.max

    def _since(self) -> float:
        """Further back after a long stop, but never to where the history has forgotten what came."""
        today, limit = date.today(), min(MAX_DAYS, self._config.history.keep_days - 1)
        days = min(max(RECENT_DAYS, (today - self._idle_since).days), limit)
        return datetime.combine(today - timedelta(days), clock_time()).timestamp()

    def _find_gaps(self, studies: list[Study]) -> str:
        """Returns why some study could not be looked into, if any could not."""
        whole = {study.uid: study.size for study in studies if self._whole.get(study.uid) == study.size > 0}
        changed = iter([study for study in studies if study.uid not in whole])
        gaps: dict[str, _Gap] = {}
        failure = ""
        while batch := list(itertools.islice(changed, _BATCH)):
            for study, contents in zip(batch, self._job("contents", batch), strict=True):
                if isinstance(contents, str):
                    failure = contents
                    continue
                lacking = [series for series in contents.series if self._is_lacking(series)]
                gaps |= {series.uid: self._gap(series) for series in lacking}
                if contents.is_cut:
                    failure = _CAPPED
                elif not lacking:
                    whole[study.uid] = study.size
        self._gaps, self._whole = gaps, whole
        return failure

    def _is_lacking(self, series: Series) -> bool:
        return not (series.skipped or series.is_in_history or self._fetched.get(series.uid) == series.size)

    def _gap(self, series: Series) -> _Gap:
        """What is missing at the start is fetched at once. Later, a series must first stop changing."""
        known = self._gaps.get(series.uid)
        if known and (known.is_settled or known.series == series):
            return replace(known, series=series)
        return _Gap(series, time.monotonic() + (SETTLE_S if self._state.checked_at else 0))

    def _fetch(self, gap: _Gap) -> None:
        series = gap.series
        try:
            if not (self.shared.has_room_for_background() and self._job("fetch", series)):
                self.stopping.wait(1)
                return
        except (JobFailed, WorkerLost) as error:
            gap.due_at = time.monotonic() + min(INTERVAL_S / 4 * 2 ** min(gap.failures, 16), _MAX_RETRY_S)
            gap.failures, gap.cause = gap.failures + 1, str(error)
        else:
            del self._gaps[series.uid]
            if not series.is_listed:
                self._fetched[series.uid] = series.size
            self.shared.metrics.caught_up.labels(self._destination).inc()
            logs.info("caught up", destination=self._destination, images=series.size, had=series.received)

    def _job(self, function: str, argument: object) -> Any:
        with self.waiting_on_another():
            return self._worker.call(
                "fetch.jobs", function, (self._config, self._destination, argument), _JOB_TIMEOUT_S
            )

    def _publish(self) -> None:
        if self.stopping.is_set():
            return
        for gap in self._gaps.values():
            gap.is_settled |= gap.due_at <= time.monotonic()
        old, now, missing = self._state, time.time(), sum(gap.is_settled for gap in self._gaps.values())
        cause = self._query_failure or next((gap.cause for gap in self._gaps.values() if gap.cause), "")
        if cause and cause != old.cause:
            logs.warning("catch-up failed", destination=self._destination, reason=cause)
        self._state = self.shared.catch_up[self._destination] = replace(
            old,
            missing=len(self._gaps),
            waiting=len(self._gaps) - missing,
            missing_since=(old.missing_since or now) if missing else None,
            cause=cause,
            failing_since=(old.failing_since or now) if cause else None,
        )
