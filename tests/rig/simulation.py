"""The node's own admission, spool and delivery stages, fed with real files, on a simulated clock. A day takes minutes.

Only the filter's arithmetic and the network are left out. Each connection's job runs in a thread, but only one thread
runs at a time, so every run is the same.
"""

import hashlib
import heapq
import itertools
import json
import sys
import threading
import time
import zlib
from collections import defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from io import BytesIO
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pydicom
from pydicom import uid

from quietscan.daemon.config.schema import Config
from quietscan.daemon.deliver.channel import Unavailable, Unreachable
from quietscan.daemon.deliver.connection import Connection
from quietscan.daemon.deliver.delivery import Delivery, Doing
from quietscan.daemon.denoise.eligibility import MARKER
from quietscan.daemon.denoise.job import Derived
from quietscan.daemon.dicom.encoding import file_opening
from quietscan.daemon.dicom.fingerprint import fingerprint
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.rejection import new_note, subject_of
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.dicom.writer import encoded
from quietscan.daemon.observe.metrics import Metrics
from quietscan.daemon.receive.admit import Incoming, admit
from quietscan.daemon.route import Origin
from quietscan.daemon.spool.queue.scheduler import Capacity
from quietscan.daemon.spool.records import FILTER_QUEUE, Selection
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.stage import Shared
from rig.catalogue import ct
from rig.scripted import without_meta

SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
)
_FIELDS = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "PatientID", "SeriesDescription", "ProtocolName")


class Clock:
    def __init__(self):
        self.now, self.wrong_by_s = 1000.0, 0

    def monotonic(self):
        return self.now

    def time(self):
        return 1_800_000_000 + self.now + self.wrong_by_s

    def __getattr__(self, name):
        return getattr(time, name)


@dataclass(frozen=True)
class Image:
    series: str
    number: int = 1
    content: str = "first"  # its Patient ID, which a correction changes
    syntax: str = SYNTAXES[0]
    derived: bool = False
    strength: str = ""  # of a derived image, unless it is medium
    name: str = ""  # its Series Description, which an archive may edit
    protocol: str = ""  # for rules to tell a series' images apart

    @property
    def uid(self):
        return f"{self.series}.{self.number}{self._suffix}"

    @property
    def series_uid(self):
        return self.series + self._suffix

    @property
    def _suffix(self):
        return f".derived{self.strength}" if self.derived else ""

    @property
    def study(self):
        return self.series.partition("/")[0]

    def data_set(self):
        is_deflated = self.syntax == uid.DeflatedExplicitVRLittleEndian
        data = _template(SYNTAXES[0] if is_deflated else self.syntax, self.derived)
        values = self.uid, self.series_uid, self.study, self.content, self.name, self.protocol
        for keyword, value in zip(_FIELDS, values, strict=True):
            data = data.replace(keyword.ljust(40, "#").encode(), value.ljust(40).encode())
        return zlib.compress(data, 1, -zlib.MAX_WBITS) if is_deflated else data


@dataclass(frozen=True)
class Note:
    """A rejection note."""

    uid: str
    cites: frozenset
    reason: str
    content: str
    encoded: bytes = field(repr=False)
    series, number, syntax, derived = "notes", 0, SYNTAXES[0], False

    @classmethod
    def of(cls, images, reason="113038"):
        subject = subject_of(new_item(PatientID=images[0].content, StudyInstanceUID=images[0].study))
        note = new_note(reason, subject, images[0].series_uid, {one.uid: uid.CTImageStorage for one in images}, 0)
        note.Manufacturer = "Scanner"
        return cls.read(b"".join(encoded(note, implicit=False)))

    @classmethod
    def read(cls, data):
        note = pydicom.filereader.read_dataset(BytesIO(data), False, True)
        cites = frozenset(one.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for one in note.ContentSequence)
        return cls(note.SOPInstanceUID, cites, note.ConceptNameCodeSequence[0].CodeValue, note.PatientID, data)

    def data_set(self):
        return self.encoded


@cache
def _template(syntax, derived):
    dataset = ct(size=8, **{keyword: keyword.ljust(40, "#") for keyword in _FIELDS})
    dataset.DerivationDescription = MARKER if derived else ""
    return in_syntax(dataset, syntax)


def in_syntax(dataset, syntax):
    """A 16-bit image's data set, written by pydicom in an uncompressed syntax."""
    dataset, buffer = pydicom.Dataset(dataset).copy(), BytesIO()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID, pixels = syntax, dataset.PixelData
    if not syntax.is_little_endian:
        dataset.add_new("PixelData", "OW", np.frombuffer(pixels, "u2").byteswap().tobytes())
    pydicom.dcmwrite(buffer, dataset, enforce_file_format=True)
    dataset.add_new("PixelData", "OW", pixels)
    return without_meta(buffer.getvalue())


def series(name, count, **more):
    return [Image(name, number, **more) for number in range(1, count + 1)]


class AnswerLost(Unavailable):
    """The destination has stored the image all the same."""


class _Crash(BaseException):
    pass


class _Channel:
    def __init__(self, simulation, name):
        self.simulation, self.name, self.is_open = simulation, name, False

    def is_ready_for(self, instance):
        return not self.simulation.is_unreachable(self.name)

    def prepare(self, instance):
        self.probe()

    def probe(self):
        if self.simulation.is_unreachable(self.name):
            self.close()
            raise Unreachable("connection refused")

    def send(self, instance):
        self.probe()
        day, self.is_open = self.simulation, True
        image = day.images.get(instance.path.name) or Note.read(instance.path.read_bytes()[instance.offset :])
        day.tries.append((day.clock.now, image))
        error = day.answers[self.name](image)
        if is_stored := error is None or isinstance(error, AnswerLost):
            day.on_store(self.name, image)
            day.has[self.name][image.uid] = image
        day.sleep(day.store_s / (1 if is_stored else 10))
        if error:
            raise error
        day.stored.append((day.clock.now, image))
        return 0

    def close(self):
        self.is_open = False


class Simulation:
    """Scanners, workers and destinations on one timeline. `answers[name](image)` gives an error, or None."""

    def __init__(
        self, folder, connections=4, workers=2, store_s=0.1, filter_s=lambda item: 0.03, names=("pacs",), committing=()
    ):
        self.folder, self.clock, self.store_s, self.filter_s, self.workers = folder, Clock(), store_s, filter_s, workers
        self.entries = {
            name: {"ae_title": name, "host": "127.0.0.1", "port": 1, "connections": connections} for name in names
        }
        for name in committing:
            self.entries[name]["commitment"] = True
        self.answers, self.on_store = defaultdict(lambda: lambda image: None), lambda name, image: None
        self.is_off, self.off, self.images, self.has = False, set(), {}, defaultdict(dict)
        self.arrived, self.stored, self.filtered, self.tries = defaultdict(list), [], [], []
        self._events, self._order, self._sleepers = [], itertools.count(), set()
        self._paused, self._config, self._patches = threading.Semaphore(0), cache(self._config), ExitStack()
        for name, module in list(sys.modules.items()):
            if name.startswith(tuple(f"quietscan.daemon.{part}." for part in ("spool", "deliver", "receive"))):
                for attribute, stand_in in (("time", self.clock), ("sync", lambda path: None)):
                    if hasattr(module, attribute):
                        self._patches.enter_context(patch.object(module, attribute, stand_in))
        for target, stand_in in {
            "spool.store.files.Files.keep_ballast": lambda files: None,
            "deliver.delivery.logs": SimpleNamespace(**dict.fromkeys(("info", "warning"), lambda *_, **__: None)),
            "deliver.delivery.open_channel": lambda destination, _: _Channel(self, destination.ae_title),
        }.items():
            self._patches.enter_context(patch(f"quietscan.daemon.{target}", stand_in))
        self._open()

    def _config(self, to=None, filtered=False, rules=None, **settings):
        """`rules` is JSON. Without it there is one rule, which the other arguments describe."""
        rule = {"name": "rule", "match": {}, "to": list(to or self.entries)}
        rule |= {"filter": "lc-nlm", **settings} if filtered else {}
        rules = json.loads(rules) if rules else [rule]
        written = {"destinations": self.entries, "rules": rules, "spool": {"min_free_mb": 1}}
        return Config.model_validate(written, context={"folder": self.folder, "check_databases": False})

    def _open(self):
        self._config.cache_clear()
        self.spool, self._filtering, self._error = Spool.take(self.folder), 0, None
        self.queues, self.shared = self.spool.queues, Shared(self._config(), self.spool, Metrics())
        self.stages = {name: Delivery(name, self.shared) for name in self.entries}
        self._connections = {
            slot: Connection(one, slot, self.shared) for one in self.stages.values() for slot in one.slots
        }
        self.spool.database.transaction = partial(self._unsynced, self.spool.database.transaction)

    @staticmethod
    def _unsynced(transaction, wakes=None, synced=True):
        return transaction(wakes, synced=False)

    def _crash(self):
        self._error = _Crash()
        for sleeper in list(self._sleepers):
            self._resume(sleeper)
        self._events = sorted(event for event in self._events if not event[3])
        self.spool.close()

    def restart(self):
        """After a crash: the answers to the stores that are under way are lost."""
        self._crash()
        self._open()

    def close(self):
        self._crash()
        self._patches.close()

    def items(self, **selection):
        return self.spool.admin.find(Selection(**selection))

    def is_unreachable(self, name):
        return self.is_off or name in self.off

    def is_down(self, name="pacs"):
        return bool(self.stages[name].contact.state.cause)

    def _file(self, image):
        path, data = self.spool.files.new(), image.data_set()
        path.write_bytes(file_opening(uid.CTImageStorage, image.uid, image.syntax) + data)
        self.images[path.name] = image
        return path, hashlib.sha256(data).digest()[:16]

    def receive(
        self, *images, sender="CT1", comes_from=(), background=False, address="127.0.0.1", called="QUIETSCAN", **rule
    ):
        """On one association. `comes_from` names the destinations that the sender is known to be."""
        self.shared.config, origin = self._config(**rule), Origin(sender, called, frozenset(comes_from))
        association, whole_fetch = object(), (next(self._order) + 1) * (background is True)
        self.clock.now += 1e-4
        for image in images:
            path, digest = self._file(image)
            incoming = Incoming("", "", "", iter(()), origin, address, association)
            admit(self.shared, incoming, path, read_header(path), digest, bool(background), whole_fetch)
            self.arrived[image.series].append(self.clock.now)

    def scan(self, images, start_s=0, every_s=0, **how):
        for position, image in enumerate(images):
            self.after(start_s + position * every_s, partial(self.receive, image, **how))

    def after(self, delay_s, action, is_the_nodes=False):
        heapq.heappush(self._events, (self.clock.now + delay_s, next(self._order), action, is_the_nodes))

    def run(self, for_s=float("inf"), until=lambda: False):
        """Stops sooner if nothing is left to do. Returns what was stored meanwhile."""
        end, before = self.clock.now + for_s, len(self.stored)
        while self.clock.now < end and not until():
            if not self._is_due():
                self._start_work()
            if self._is_due():
                heapq.heappop(self._events)[2]()
                continue
            times = [event[0] for event in self._events[:1]]
            if not self._sleepers and (due := self._next_due()) is not None:
                times.append(max(due, self.clock.now + 0.25))  # as often as an idle stage looks
            if not times:
                break
            self.clock.now = min(*times, end)
        self.queues.sync()
        return [image for _, image in self.stored[before:]]

    def wait(self, seconds):
        end = self.clock.now + seconds
        stored, self.clock.now = self.run(seconds), end
        return stored

    def _is_due(self):
        return self._events and self._events[0][0] <= self.clock.now

    def _next_due(self):
        paused_s = min(stage.backoff.pause_s for stage in self.stages.values())
        with self.spool.database.reading() as sql:
            if sql.execute("SELECT 1 FROM items WHERE delay IN ('resend', 'proposed')").fetchone():
                return 0
            if paused_s:
                return self.clock.now + paused_s
            waiting = "state = 'waiting' AND queue IN (SELECT queue FROM holdings WHERE queue NOT LIKE '%:commitment')"
            return sql.execute(f"SELECT min(not_before) FROM items WHERE {waiting}").fetchone()[0]

    def _start_work(self):
        self.queues.settle_rounds()
        while self._filtering < self.workers and (item := self.queues.take(FILTER_QUEUE, Capacity)):
            self._filtering += 1
            self.after(self.filter_s(item), partial(self._filtered, item), True)
        for slot, connection in self._connections.items():
            if slot.doing is Doing.NOTHING and (job := connection.next_job()):
                self.after(0, partial(self._begin, job), True)

    def _filtered(self, item):
        self._filtering -= 1
        source = self.images[item.stored.file]
        self.filtered.append((self.clock.now, source))
        settings = item.filtering.settings
        strength, name = settings.strength.replace("medium", ""), settings.renamed or source.name
        image = replace(source, derived=True, syntax=SYNTAXES[0], strength=strength, name=name)
        header = read_header(path := self._file(image)[0])
        made = image.uid, image.syntax, path.stat().st_size, fingerprint(path, header), 20, 10, image.series_uid
        result = Derived(*made, name=name, subject=subject_of(header.attributes))
        with self.queues.holding(item):
            self.queues.filtered(item, result, path.name)

    def _begin(self, job):
        def run():
            try:
                with suppress(_Crash):
                    job()
            except Exception as error:
                self._error = error
            finally:
                self._paused.release()

        threading.Thread(target=run, daemon=True).start()
        self._await_pause()

    def sleep(self, seconds):
        """In a connection's thread."""
        self._sleepers.add(woken := threading.Semaphore(0))
        self.after(seconds, partial(self._resume, woken), True)
        self._paused.release()
        woken.acquire()
        if isinstance(self._error, _Crash):
            raise self._error

    def _resume(self, sleeper):
        self._sleepers.remove(sleeper)
        sleeper.release()
        self._await_pause()

    def _await_pause(self):
        self._paused.acquire()
        if isinstance(self._error, Exception):
            raise self._error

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
