"""`fetch --into`: the folder, and a stand-in that receives when no node does."""

import hashlib
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from quietscan.daemon.config.peers import DicomDestination
from quietscan.daemon.config.schema import Config, SpoolSection
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.table import FILTERS, filter_for
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.values import text
from quietscan.daemon.fetch.control import Control
from quietscan.daemon.fetch.forecast import skip_reason
from quietscan.daemon.fetch.selection import Series
from quietscan.daemon.observe.metrics import Metrics
from quietscan.daemon.receive.listener import CannotListen, Listener
from quietscan.daemon.spool.spool import Spool
from quietscan.daemon.stage import Shared, Stage

from ..terminal import CommandError


class Folder:
    """Holds STUDY/SERIES/INSTANCE.dcm, by UID."""

    def __init__(self, root: Path, config: Config, source: str) -> None:
        self._root, self._config, self._source = root, config, source
        self.passed_over: list[SkipReason] = []  # of the images that proved to be for no filter

    def has(self, series: Series) -> bool:
        saved = {path.stem for path in self._path(series.study, series.uid).glob("*.dcm")}
        return set(map(_file_name, series.wanted)) <= saved if series.is_listed else 0 < series.size <= len(saved)

    def save(self, file: Path) -> None:
        """A file appears whole or not at all, so that an interrupted run leaves none that passes for an image."""
        header = read_header(file)
        attributes, name = header.attributes, filter_for(header.attributes)
        unfit = FILTERS[name].skip_reason(header) if name else SkipReason.OTHER_CLASS
        if reason := unfit or skip_reason(self._config, self._source, attributes):
            self.passed_over.append(reason)
            return
        study, series, instance = (text(attributes, f"{level}InstanceUID") for level in ("Study", "Series", "SOP"))
        folder = self._path(study, series)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = folder / f".{_file_name(instance)}.part"
        try:
            shutil.copy(file, unfinished)
            unfinished.replace(folder / f"{_file_name(instance)}.dcm")
        finally:
            unfinished.unlink(missing_ok=True)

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
        stages: list[Stage] = [Control(shared)]
        if isinstance(config.destinations[source], DicomDestination):
            try:
                stages.append(listener := Listener(shared))
            except CannotListen as error:
                raise CommandError(f"no node runs on {config.spool.path}, and its port is not free: {error}") from None
            stack.callback(lambda: listener.drain(time.monotonic()))
        for stage in stages:
            stage.start()
            stack.callback(stage.join)
        for stage in stages:
            stack.callback(stage.stop)
        yield root
