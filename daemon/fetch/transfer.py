"""Bringing one series to the node. What has arrived there counts, and not what the archive reports."""

import random
import secrets
from collections.abc import Callable, Sequence, Set

from ..dicom.fingerprint import hashed
from .archive import Archive
from .inbox import NodeInbox, Target
from .selection import Series
from .source import IF_STUDIES_ONLY, Declined, FetchError, Silent, Unavailable, Unsupported

_MAX_LISTED = 500  # UIDs in one request, which must fit in a 16-bit length
_MOST_FAILURES, _MOST_FAILURES_IF_NONE_CAME = 10, 3  # of single images in a row, before the rest are given up
_SHORT = "it reported success, but not every image came"
_DAMAGED = "it is damaged, or is not DICOM; restore or delete it in the archive"


class Transfer:
    """One fetch of a series, through as many requests as it takes.

    `had` are the instances that need not come, each as `hashed` gives it. `is_whole` makes it a new decision about the
    series, which only completing it is not.
    """

    def __init__(
        self,
        archive: Archive,
        series: Series,
        target: Target,
        had: frozenset[int],
        is_whole: bool,
        on_arrival: Callable[[], None] = lambda: None,
    ) -> None:
        self.arrived: set[str] = set()  # leaving out what it had
        self.doubted = 0  # images for a folder that may have been routed, and so were not kept from the rules
        self._archive, self._series, self._target, self._had = archive, series, target, had
        self._on_arrival, self._whole_fetch = on_arrival, secrets.randbits(63) | 1 if is_whole else 0
        self._seen: set[str] = set()  # all that the archive has sent of the series
        self._needed = {uid for uid in series.wanted if hashed(uid) not in had}
        self._is_done = series.is_listed and not self._needed
        self._was_fruitless = False  # the last request brought nothing new
        self._heard = 0  # the images that it brought, new or not
        self._refusal, self._turned_away = "", ""

    @property
    def lacking(self) -> set[str]:
        """The instances that are known to be still missing."""
        return self._needed - self._seen

    def run(self) -> None:
        """Raises FetchError, NodeDown, or MustWait, after which another call goes on."""
        try:
            self._archive.retries.call(self._round, progress=lambda: len(self._seen))
        except Declined as error:
            raise self._explained(error) from None
        except Unavailable as error:  # some archives call a destination unknown when it has rejected them
            if self._turned_away and not self._archive.has_reached_node:
                error.fix = self._turned_away
            raise

    def _round(self) -> None:
        """Ask for what is missing, more narrowly after each failure. Raises the failure that tells the most."""
        series, failure, self._refusal = self._series, None, ""
        if not series.is_listed or self.lacking == series.wanted:
            failure = self._try([])
            while not (series.is_listed or self._is_done or self._was_fruitless):
                failure = self._try([])
        if self.lacking and series.is_listed:
            narrower = self._ask_by_instance()
            failure = failure if failure and not self._seen else narrower
        elif failure and self._heard:
            failure.tries = 1  # each try would move the whole series again
        if not self._is_done:
            raise failure or Declined(_SHORT)

    def _ask_by_instance(self) -> Declined | None:
        """Many at once, and then one by one, since an archive may stop at an image that it cannot read."""
        failure, before = None, len(self._seen)
        while self.lacking:
            asked = self._shuffled()[:_MAX_LISTED]
            failure = self._try(asked)
            if self._was_fruitless:
                break
        # One status may mean a damaged image, a level that it lacks, or a wrong address. A sound image tells which.
        is_unclear = isinstance(failure, Unsupported) or not self._archive.has_reached_node
        if is_unclear and len(self._seen) == before and (sound := self._series.wanted - self.lacking):
            trial = self._try([min(sound)])
            if isinstance(trial, Unsupported):
                return self._try([])  # the node leaves out what it has
        failures = 0
        for instance in self._shuffled() if len(asked) > 1 else ():
            if instance not in self._seen:
                failure = self._try([instance]) or failure
                failures = failures + 1 if self._was_fruitless else 0
            if failures >= (_MOST_FAILURES if self._seen or self._had else _MOST_FAILURES_IF_NONE_CAME):
                break
        return failure

    def _shuffled(self) -> list[str]:
        """So that a run of bad images cannot always stand before the good ones."""
        return random.sample(sorted(self.lacking), len(self.lacking))

    def _try(self, instances: Sequence[str]) -> Declined | None:
        """The request's failure, if a narrower one is worth making. Any other is raised."""
        before, failure = len(self._seen), None
        try:
            self._request(instances)
        except Declined as error:
            failure = error
        self._was_fruitless = len(self._seen) == before
        count, size = len(self._seen), self._series.size
        if self._series.is_listed:  # what else failed would not be filtered, unless the list has proved to be short
            self._is_done = not self.lacking and not (failure and count > size)
        else:
            self._is_done = not self.lacking and (count == size > 0 if failure else count >= max(size, 1))
        if isinstance(failure, Silent) and self._was_fruitless and not self._is_done:
            raise failure
        return failure

    def _request(self, instances: Sequence[str]) -> None:
        series, is_finished = self._series, False
        inbox = NodeInbox(self._target, series.uid, self._note)
        try:
            inbox.begin(self._whole_fetch, self._had.union(map(hashed, self._seen)))
            try:
                sent = self._archive.source.retrieve(series.study, series.uid, instances, inbox)
            except FetchError:
                inbox.collect()
                raise
            is_finished = sent is None or self._await(inbox, sent, set(instances) or series.wanted)
        finally:
            self._note_report(inbox)
            inbox.close(is_finished)
        if not (is_finished or inbox.report.heard):
            # With instances named, that is also how an archive answers that cannot match at their level.
            raise (Unsupported if instances else Silent)("it reported success, but nothing came")
        if not is_finished or inbox.damaged or inbox.report.refusal:
            raise Declined(_SHORT)

    def _await(self, inbox: NodeInbox, sent: int, asked: Set[str]) -> bool:
        """Whether all comes that the archive has promised. One that queues a move reports success with none sent."""
        if sent or (self._series.size and not self._series.is_listed):
            return inbox.expect(lambda: inbox.report.heard >= (sent or self._series.size))
        if self._series.is_listed:
            return inbox.expect(
                lambda: inbox.report.heard >= len(asked) and bool(inbox.report.refusal or asked <= self._seen)
            )
        inbox.collect()
        if not inbox.report.heard:
            inbox.expect(lambda: False)  # with no number to go by, until it falls silent
        return inbox.report.heard > 0

    def _note(self, instance: str) -> None:
        if instance not in self._seen and hashed(instance) not in self._had:
            self.arrived.add(instance)
            self._on_arrival()
        self._seen.add(instance)

    def _note_report(self, inbox: NodeInbox) -> None:
        report = inbox.report
        self.doubted, self._heard = self.doubted + report.doubted, report.heard
        self._refusal = report.refusal or (_DAMAGED if inbox.damaged else self._refusal)
        self._turned_away = report.turned_away or self._turned_away
        self._archive.has_reached_node |= report.has_called or report.heard > 0

    def _explained(self, error: Declined) -> Declined:
        """With a fix that goes by what the node saw. The address is suspect only if the archive never reached it."""
        size, count = self._series.size, len(self._had.union(map(hashed, self._seen)))
        if self._series.is_listed:
            size, count = len(self._series.wanted), len(self._series.wanted - self.lacking)
        reason, fix = error.reason, error.fix
        if self._refusal:
            reason, fix = f"the node refused an image: {self._refusal}", ""
        elif not fix and count and self._archive.has_reached_node:
            fix = "check that it can still read the others, and restore or delete those that it cannot"
        elif not fix:
            unreached = "it has not called the node, so check that it has the node's AE title, address and port"
            fix = (
                "check that it can read the series"
                if self._archive.has_reached_node
                else self._turned_away or unreached
            )
            fix += f"; {IF_STUDIES_ONLY}" * (isinstance(error, Unsupported) and not self._turned_away)
        total = f" of {size:,}" if size else ""
        return Declined(f"only {count:,}{total} images came: {reason}" if count else reason, fix)
