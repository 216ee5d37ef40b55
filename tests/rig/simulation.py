"""A real spool and the real back-off, with the clock, the filter and the PACS simulated. A day takes a minute."""

import hashlib
import heapq
import itertools
import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, replace
from unittest.mock import patch

from quietscan.daemon.deliver.backoff import Backoff
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Derived, Settings
from quietscan.daemon.dicom.fingerprint import Fingerprint, hashed
from quietscan.daemon.route import Filtering, Plan
from quietscan.daemon.spool.records import FILTER_QUEUE, Cause, Selection, Stored
from quietscan.daemon.spool.scheduler import Capacity
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.spool.versions import Arrival

SYNTAX = "1.2.840.10008.1.2.1"
_FILE = bytes(200)


class Clock:
    def __init__(self):
        self.now = 1000.0

    def monotonic(self):
        return self.now

    def time(self):
        return 1_800_000_000 + self.now

    def __getattr__(self, name):
        return getattr(time, name)


@dataclass(frozen=True)
class Image:
    series: str
    number: int = 1
    content: str = "first"  # what a correction changes
    encoding: str = ""  # what an archive changes
    derived: bool = False

    @property
    def uid(self):
        return f"{self.series}.{self.number}{'.derived' if self.derived else ''}"

    @property
    def study(self):
        return self.series.partition("/")[0]


def series(name, count, **more):
    return [Image(name, number, **more) for number in range(1, count + 1)]


class SimulatedSpool:
    """The spool alone, one step at a time. Nothing is synced."""

    def __init__(self, folder):
        self.folder, self.clock, self._images, self._patches = folder, Clock(), {}, ExitStack()
        for name, module in list(sys.modules.items()):
            if name.startswith(("quietscan.daemon.spool.", "quietscan.daemon.deliver.backoff")):
                for attribute, stand_in in (("time", self.clock), ("sync", lambda path: None)):
                    if hasattr(module, attribute):
                        self._patches.enter_context(patch.object(module, attribute, stand_in))
        self._patches.enter_context(patch("quietscan.daemon.spool.files.Files.keep_ballast"))
        self._open()

    def _open(self):
        self.spool = Spool.take(self.folder)
        self.queues = self.spool.queues
        with self.spool.database.reading() as sql:
            sql.execute("PRAGMA synchronous = OFF")

    def restart(self):
        self.spool.close()
        self._open()

    def close(self):
        self.spool.close()
        self._patches.close()

    def image_of(self, item):
        return self._images[item.stored.file]

    def items(self, **selection):
        return self.spool.admin.find(Selection(**selection))

    def _file(self, image):
        path = self.spool.files.new()
        path.write_bytes(_FILE)
        self._images[path.name] = image
        return path.name

    def receive(self, image, sender="CT1", to=("pacs",), filtered=False, comes_from=(), method="adaptive"):
        """`comes_from` names the destinations that the sender is known to be."""
        digest = hashlib.sha256(repr(image).encode()).digest()[:16]
        names = ("CT", image.uid, SYNTAX, image.study, image.series, "", "CT", sender)
        stored = Stored(self._file(image), *names, 2**19, self.clock.time(), digest)
        treatment = SkipReason.OWN_OUTPUT if image.derived else SkipReason.NO_RULE
        if filtered and not image.derived:
            treatment = Filtering(Settings("lc-nlm", method), tuple(to), ())
        plan = Plan("rule", tuple(name for name in to if name not in comes_from), treatment)
        arrival = Arrival(_fingerprint(image), comes_from, bool(comes_from), image.derived)
        return self.queues.admit(stored, plan, arrival)

    def take(self, queue, capacity=None):
        return self.queues.take(queue, 0, lambda: capacity or Capacity())

    def finish_filtering(self, item):
        image = replace(self.image_of(item), derived=True, encoding="")
        derived = replace(item.stored, file=self._file(image), sop_instance=image.uid, derived=True)
        with (
            self.queues.holding(item),
            patch("quietscan.daemon.spool.queues.fingerprint", lambda *_: _fingerprint(image)),
        ):
            self.queues.filtered(item, derived, Derived(image.uid, SYNTAX, 20, 10))

    def filter_all(self):
        count = 0
        while item := self.take(FILTER_QUEUE):
            self.finish_filtering(item)
            count += 1
        return count

    def deliver_all(self, queue="pacs"):
        """Filter whatever waits, and return what the destination is then sent."""
        self.filter_all()
        sent = []
        while item := self.take(queue):
            sent.append(self.image_of(item))
            with self.queues.holding(item):
                self.queues.delivered(item, archived=False)
        return sent


def _fingerprint(image):
    return Fingerprint(hashed(image.uid, image.content), 0, 0)


class Simulation(SimulatedSpool):
    """Scanners, workers and one PACS on a timeline. `answer(image)` gives the PACS's error, or None to store it."""

    def __init__(self, folder, connections=4, workers=2, store_s=0.1, filter_s=lambda item: 0.03):
        super().__init__(folder)
        self.answer, self.store_s, self.filter_s, self.workers = lambda image: None, store_s, filter_s, workers
        self.backoff, self.is_paused = Backoff(connections, retry_max_s=15), False
        self.arrived, self.stored, self.filtered, self.tries = defaultdict(list), [], [], []
        self._events, self._order, self._sending, self._filtering = [], itertools.count(), 0, 0

    def after(self, delay_s, action):
        heapq.heappush(self._events, (self.clock.now + delay_s, next(self._order), action))

    def scan(self, images, start_s=0, every_s=0, **how):
        def arrive(image):
            self.receive(image, **how)
            self.arrived[image.series].append(self.clock.now)

        for place, image in enumerate(images):
            self.after(start_s + place * every_s, lambda image=image: arrive(image))

    def run(self, for_s=float("inf"), until=lambda: False):
        """Stops sooner if nothing is left to do."""
        end = self.clock.now + for_s
        while self.clock.now < end and not until():
            if self._events and self._events[0][0] <= self.clock.now:
                heapq.heappop(self._events)[2]()
                continue
            self._start_work()
            is_waiting = not self.is_paused and not self._sending and self.queues.has_waiting("pacs")
            times = [event[0] for event in self._events[:1]]
            times += [self.clock.now + (self.backoff.pause_s or 0.25) + 1e-6] if is_waiting else []
            if not times:
                break
            self.clock.now = min(*times, end)

    def _start_work(self):
        while self._filtering < self.workers and (item := self.take(FILTER_QUEUE, Capacity(self.workers))):
            self._filtering += 1
            self.after(self.filter_s(item), lambda item=item: self._filtered(item))
        while not self.is_paused and (item := self.queues.take("pacs", 0, self.backoff.capacity)):
            self._sending += 1
            self.tries.append((self.clock.now, self.image_of(item)))
            answered = (item, self.clock.now, self._sending - 1, self.answer(self.image_of(item)))
            self.after(self.store_s / (10 if answered[-1] else 1), lambda answered=answered: self._answered(*answered))

    def _filtered(self, item):
        self._filtering -= 1
        self.filtered.append((self.clock.now, self.image_of(item)))
        self.finish_filtering(item)

    def _answered(self, item, began, company, error):
        self._sending -= 1
        with self.queues.holding(item):
            if error is None:
                self.stored.append((self.clock.now, self.image_of(item)))
                self.queues.delivered(item, archived=False)
                if resumption := self.backoff.succeeded(item, began):
                    self.queues.resume("pacs", resumption.known_bad, resumption.after_outage)
            elif retry := self.backoff.failed(item, error, company or self._sending):
                self.queues.defer(item, retry.delay_s, str(error), transient_failures=retry.blames_image)
                self.queues.keep_turn(item, was_tried=not retry.delay_s)
            else:
                self.queues.hold(item, Cause.REFUSED, str(error), "")

    def times(self, derived=False):
        """When each image was stored, by series."""
        found = defaultdict(list)
        for at, image in self.stored:
            if image.derived == derived:
                found[image.series].append(at)
        return found

    def is_in_order(self):
        numbers = defaultdict(list)
        for _, image in self.stored:
            numbers[image.series, image.derived].append(image.number)
        return all(found == sorted(found) for found in numbers.values())
