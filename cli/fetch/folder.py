"""`fetch --into`: the folder, and a stand-in that receives when no node does."""

import hashlib
import logging
import re
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from quietscan.daemon.config.peers import DicomDestination
from quietscan.daemon.config.schema import Config, SpoolSection
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.table import FILTERS, filter_for
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.values import text
from quietscan.daemon.fetch.arrivals import Arrivals
from quietscan.daemon.fetch.forecast import origin_of, skip_reason
from quietscan.daemon.fetch.selection import Series
from quietscan.daemon.observe.control import Control
from quietscan.daemon.observe.metrics import Metrics
from quietscan.daemon.receive.listener import CannotListen, Listener
from quietscan.daemon.route import Filtering, route
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.stage import Shared

from ..terminal import CommandError


class Folder:
    """Holds STUDY/SERIES/INSTANCE.dcm, by UID. It takes one series at a time, from `begin` to `end`."""

    def __init__(self, root: Path, config: Config, source: str) -> None:
        self._root, self._config, self._source = root, config, source
        self._new: list[Path] = []
        self._reasons: list[SkipReason | None] = []  # for each image, why the rules or the filters would leave it

    @property
    def saved(self) -> int:
        return len(self._new)

    def has(self, series: Series) -> bool:
        saved = self._names(series)
        return set(map(_file_name, series.wanted)) <= saved if series.is_listed else 0 < series.size <= len(saved)

    def begin(self, series: Series) -> set[str]:
        """Returns the UIDs of the instances that are there."""
        saved = self._names(series)
        self._new, self._reasons = [], [None] * bool(saved)
        return saved

    def end(self, series: Series) -> SkipReason | None:
        """If no rule proved to be for any of its images, they are removed again, and this is why."""
        if None in self._reasons or not self._reasons:
            return None
        for path in self._new:
            path.unlink(missing_ok=True)
        with suppress(OSError):  # they hold other things
            self._path(series.study, series.uid).rmdir()
            self._path(series.study).rmdir()
        return self._reasons[0]

    def save(self, file: Path) -> None:
        """A file appears whole or not at all, so that an interrupted run leaves none that passes for an image."""
        header = read_header(file)
        attributes, name = header.attributes, filter_for(header.attributes)
        unfit = FILTERS[name].skip_reason(header) if name else SkipReason.OTHER_CLASS
        if unfit is SkipReason.MEASUREMENT:
            origin = origin_of(self._config, self._source)
            plan = route(header, origin, self._config.rules, self._config.destinations)
            unfit = None if isinstance(plan.treatment, Filtering) else unfit
        self._reasons.append(unfit or skip_reason(self._config, self._source, attributes))
        if unfit:
            return
        study, series, instance = (text(attributes, f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
        folder = self._path(study, series)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f".{_file_name(instance)}.part"
        try:
            shutil.copy(file, unfinished)
            self._new.append(unfinished.replace(folder / f"{_file_name(instance)}.dcm"))
        finally:
            unfinished.unlink(missing_ok=True)

    def _names(self, series: Series) -> set[str]:
        return {path.stem for path in self._path(series.study, series.uid).glob("*.dcm")}

    def _path(self, *uids: str) -> Path:
        return self._root.joinpath(*map(_file_name, uids))


def _file_name(uid: str) -> str:
    """Whatever else an archive calls a UID stays out of the path."""
    return uid if re.fullmatch(r"[0-9][0-9.]{0,63}", uid) else hashlib.sha256(uid.encode()).hexdigest()[:32]


@contextmanager
def stand_in(config: Config, source: str) -> Iterator[Path]:
    """The node's receiving side alone, on a spool of its own, whose path this gives. It takes only what is fetched."""
    logging.getLogger("quietscan").addHandler(logging.NullHandler())
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="quietscan-fetch-")))
        senders = config.senders and tuple(sender.model_copy(update={"commitment": None}) for sender in config.senders)
        own = config.model_copy(update={"spool": SpoolSection(path=root, min_free_mb=16), "senders": senders})
        shared = Shared(own, stack.enter_context(closing(Spool.take(root))), Metrics())
        shared.retrievals.are_all_we_take = True
        control, stopping = Control(root), threading.Event()
        control.handlers["fetch"] = Arrivals(shared, stopping).serve
        control.start()
        stack.callback(control.stop)
        if isinstance(config.destinations[source], DicomDestination):
            try:
                listener = Listener(shared)
            except CannotListen as error:
                raise CommandError(f"no node runs on {config.spool.path}, and its port is not free: {error}") from None
            stack.callback(lambda: listener.drain(time.monotonic()))
            listener.start()
            stack.callback(listener.join)
            stack.callback(listener.stop)
        stack.callback(stopping.set)
        yield root
