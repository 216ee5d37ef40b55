"""One run of `quietscan fetch`: from the names given to an account of each study."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from rich.progress import Progress

from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.retrieve import MustWait, Target, retrieve
from quietscan.daemon.fetch.search import Period, Study
from quietscan.daemon.fetch.selection import Series
from quietscan.daemon.fetch.source import FetchError, Unavailable

from ..terminal import warn
from .account import Account
from .folder import Folder
from .study_list import Wanted

_GIVE_UP_AFTER = 3  # failures in a row that are the archive's own, and no study's
_WAIT_S, _SAY_WAITING_AFTER_S = 0.2, 2


class Batch:
    """With no target, it only lists. Raises Unavailable once the archive seems to be out of reach."""

    def __init__(self, archive: Archive, target: Target | None, folder: Folder | None, only_missing: bool) -> None:
        self.accounts: list[Account] = []
        self._archive, self._target, self._folder, self._only_missing = archive, target, folder, only_missing
        self._outages, self._has_waited = 0, False

    def find_period(self, period: Period) -> None:
        self.accounts += map(Account.of, self._archive.search.within(period))
        for day in self._archive.search.capped_days:
            reason = "the archive will not list all the studies of that day; raise its limit, or use --list"
            self.accounts.append(Account(str(day), failures=[reason], is_finished=True))

    def find_named(self, names: list[Wanted], period: Period | None, progress: Progress) -> None:
        """Until it has been looked up, each name has an unfinished account of its own."""
        self.accounts = [Account(name.value) for name in names]
        found: set[Study] = set()
        for name, account in progress.track(list(zip(names, self.accounts, strict=True)), description="Searching"):
            with self._noting_failure(account):
                studies = self._archive.search.named(name.keyword, name.value)
                self._outages = 0
                if not studies:
                    account.fail("not found")
                else:
                    self.accounts.remove(account)
                    self.accounts += (self._account(study, period) for study in studies if study not in found)
                    found.update(studies)
            account.is_finished = True

    @staticmethod
    def _account(study: Study, period: Period | None) -> Account:
        account = Account.of(study)
        if period and not period.holds(study):
            account.note, account.is_finished = "outside --since and --before", True
        return account

    def take(self, account: Account, progress: Progress) -> None:
        assert account.study
        with self._noting_failure(account):
            contents = self._archive.selector.contents(account.study, self._only_missing)
            if contents.is_cut:
                account.fail("the archive will not list all its series; raise its limit on query results")
            for series in contents.series:
                if reason := self._reason_to_leave(series):
                    account.left[reason] += 1
                    continue
                with self._noting_failure(account):
                    self._note(account, series, self._retrieve(series, progress))
        account.is_finished = True

    def _note(self, account: Account, series: Series, images: int) -> None:
        passed_over = self._folder.passed_over if self._folder else []
        if passed_over and len(passed_over) >= images:
            account.left[passed_over[0].explanation] += 1
        else:
            account.taken.append((series, images - len(passed_over)))
        self._outages = 0

    def _reason_to_leave(self, series: Series) -> str:
        if series.skipped:
            return series.skipped.explanation
        if self._only_missing and series.is_in_history:
            return "the history has it"
        return "the folder has it" if self._folder and self._folder.has(series) else ""

    def _retrieve(self, series: Series, progress: Progress) -> int:
        if self._target is None:
            return series.size
        task = progress.add_task("Images", total=series.size or None)
        target = replace(self._target, on_arrival=lambda: progress.advance(task))
        if self._folder:
            self._folder.passed_over.clear()
        arrived: set[str] = set()
        say_at = time.monotonic() + _SAY_WAITING_AFTER_S
        try:
            while True:
                try:
                    retrieve(self._archive.source, series, target, arrived)
                    return len(arrived)
                except MustWait:
                    if time.monotonic() > say_at and not self._has_waited:
                        self._has_waited = True
                        warn("Waiting for the node to deliver what it has so far. If this lasts, see its status page.")
                    time.sleep(_WAIT_S)
        finally:
            progress.remove_task(task)

    @contextmanager
    def _noting_failure(self, account: Account) -> Iterator[None]:
        try:
            yield
        except FetchError as error:
            account.fail(str(error))
            self._outages = self._outages + 1 if isinstance(error, Unavailable) else 0
            if self._outages >= _GIVE_UP_AFTER:
                raise
