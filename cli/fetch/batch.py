"""One run of `quietscan fetch`: from the names given to an account of each study."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from rich.progress import Progress

from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.dicom.fingerprint import hashed
from quietscan.daemon.dicom.values import text
from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.inbox import MustWait, Target
from quietscan.daemon.fetch.selection import Series
from quietscan.daemon.fetch.source import FetchError, Unavailable
from quietscan.daemon.fetch.studies import Period, Study
from quietscan.daemon.fetch.transfer import Transfer
from quietscan.daemon.spool.history.coverage import Coverage

from ..terminal import warn
from .account import Account
from .folder import Folder
from .study_list import ACCESSION, SERIES_UID, STUDY_UID, Wanted

_ALARMING = 3  # failures in a row, which may be the archive's own
_WAIT_S, _SAY_WAITING_AFTER_S = 0.2, 2
_MOST_NAMED = 3  # of the instances that did not come


class ArchiveDown(Exception):
    """The archive fails in a way that concerns no one study."""


class Batch:
    """With no target, it only lists. Its methods raise ArchiveDown, or FetchError if a period cannot be searched."""

    def __init__(
        self,
        archive: Archive,
        target: Target | None,
        folder: Folder | None,
        only_missing: bool,
        period: Period | None,
        series: Collection[str],
    ) -> None:
        self.accounts: list[Account] = []
        self.doubted = 0  # as in `Transfer`
        self._archive, self._target, self._folder, self._only_missing = archive, target, folder, only_missing
        self._period, self._chosen, self._unseen = period, series, dict.fromkeys(series)
        self._failures: list[FetchError] = []  # since the last success
        self._has_waited, self._has_warned = False, False

    def find(self, names: list[Wanted], progress: Progress) -> None:
        """Open an account for each study that is named, or holds a chosen series, or else is in the period."""
        if names or self._chosen:
            self._find_named(names or [Wanted(SERIES_UID, uid) for uid in self._chosen], progress)
        elif self._period:
            self.accounts += (Account.of(study, is_named=False) for study in self._archive.search.within(self._period))
            for part in self._archive.search.unlisted:
                self.accounts.append(Account(part.days, failures=[f"{part.reason}, or use --list"], is_finished=True))

    def _find_named(self, names: list[Wanted], progress: Progress) -> None:
        """Until it has been looked up, each name has an unfinished account of its own."""
        self.accounts = [Account(name.value) for name in names]
        found: set[Study] = set()
        for name, account in progress.track(list(zip(names, self.accounts, strict=True)), description="Searching"):
            with self._noting_failure(account):
                studies = self._studies(name)
                self._failures.clear()
                if not studies:
                    account.fail("not found")
                else:
                    self.accounts.remove(account)
                    self.accounts += (self._account(study) for study in studies if study not in found)
                    found.update(studies)
            if account.failures and name.keyword == SERIES_UID:
                del self._unseen[name.value]
            account.is_finished = True

    def _studies(self, name: Wanted) -> list[Study]:
        search = self._archive.search
        if name.keyword == SERIES_UID:
            name = Wanted(STUDY_UID, search.study_of(name.value, self._archive.selector.coverage(name.value).studies))
        studies = sorted(search.named(name.keyword, name.value), key=lambda study: study.uid)
        patients = {text(study.attributes, "PatientID") for study in studies if self._is_in_period(study)} - {""}
        if name.keyword == ACCESSION and len(patients) > 1:
            fix = "all their studies are taken; to choose one, use --study"
            warn(f"WARNING: accession number {name.value} belongs to {len(patients)} patients, and {fix}")
        return studies

    def _is_in_period(self, study: Study) -> bool:
        return not (self._period and study.day) or self._period.holds(study)

    def _account(self, study: Study) -> Account:
        account = Account.of(study)
        if not self._is_in_period(study):
            account.note, account.is_finished = "outside --since and --before", True
        elif self._chosen:
            account.note = "it has none of the series named"
        return account

    def take(self, account: Account, progress: Progress) -> None:
        assert account.study
        with self._noting_failure(account):
            contents = self._archive.selector.contents(account.study, self._counts, self._chosen)
            if contents.doubt:
                account.fail(contents.doubt)
            for series in contents.series:
                self._unseen.pop(series.uid, None)
                if self._chosen and series.skipped in (SkipReason.NO_RULE, SkipReason.NO_FILTER):
                    fix = "if it was denoised on demand, send it to that title again"
                    account.fail(f"series {series.uid} is left, since {series.skipped.explanation}; {fix}")
                elif reason := self._reason_to_leave(series):
                    account.left[reason] += 1
                elif self._period and not account.study.day:
                    account.fail("it has no usable Study Date; to fetch it, use --study without --since and --before")
                else:
                    if self._target and not self._folder:
                        self._archive.selector.note_lost(series.uid, contents)
                    self._bring(account, series, progress)
        if not account.failures:
            self._failures.clear()
        account.is_finished = True

    def finish(self) -> None:
        """Account for each chosen series that no study had."""
        reason = "not found among the CT and NM series of the studies searched"
        self.accounts += (Account(uid, failures=[reason], is_finished=True) for uid in self._unseen)

    def _counts(self, coverage: Coverage) -> bool:
        """Whether what the history has of a series is to be left out."""
        return self._only_missing and not coverage.was_never_denoised

    def _reason_to_leave(self, series: Series) -> str:
        if series.skipped:
            return series.skipped.explanation
        if series.is_in_history:
            return "the history has it"
        return "the folder has it" if self._folder and self._folder.has(series) else ""

    def _bring(self, account: Account, series: Series, progress: Progress) -> None:
        if self._target is None:
            account.taken.append((series, series.size))
            return
        if self._folder:
            had, is_whole = frozenset(map(hashed, self._folder.begin(series))), False
        else:
            coverage = self._archive.selector.coverage(series.uid)
            is_whole = not (coverage.received and self._counts(coverage))
            had = frozenset() if is_whole else coverage.instances
        task = progress.add_task("Images", total=max(series.size - len(had), 0) or None)
        transfer = Transfer(self._archive, series, self._target, had, is_whole, lambda: progress.advance(task))
        try:
            self._run(transfer)
        except FetchError as error:
            named = sorted(transfer.lacking) if transfer.lacking != series.wanted else []
            more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
            lacking = f", which lacks {', '.join(named[:_MOST_NAMED])}{more}" if named else ""
            self._note_failure(account, error, f" (series {series.uid}{lacking})")
            return
        finally:
            progress.remove_task(task)
            self.doubted += transfer.doubted
        self._failures.clear()
        if self._folder and (reason := self._folder.end(series)):
            account.left[reason.explanation] += 1
        else:
            account.taken.append((series, self._folder.saved if self._folder else len(transfer.arrived)))

    def _run(self, transfer: Transfer) -> None:
        say_at = time.monotonic() + _SAY_WAITING_AFTER_S
        while True:
            try:
                return transfer.run()
            except MustWait:
                if time.monotonic() > say_at and not self._has_waited:
                    self._has_waited = True
                    warn("Waiting for the node to deliver what it has so far. If this lasts, see its status page.")
                time.sleep(_WAIT_S)

    @contextmanager
    def _noting_failure(self, account: Account) -> Iterator[None]:
        try:
            yield
        except FetchError as error:
            self._note_failure(account, error)

    def _note_failure(self, account: Account, error: FetchError, detail: str = "") -> None:
        """The run goes on unless the archive is Unavailable, or fails a query that concerns no study."""
        account.fail(f"{error}{detail}")
        self._failures.append(error)
        if isinstance(error, Unavailable) and error.retry_after_s:
            raise ArchiveDown(str(error))
        if len(self._failures) < _ALARMING:
            return
        failures, self._failures = self._failures, []
        if all(isinstance(failure, Unavailable) for failure in failures):
            raise ArchiveDown(str(error))
        try:
            self._archive.queries.probe()
        except FetchError as failure:
            raise ArchiveDown(str(failure)) from None
        if not self._has_warned:
            self._has_warned = True
            warn(f"Going on after {_ALARMING} failures in a row. The last: {error}")
