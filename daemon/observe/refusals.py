"""Whom the node has turned away, and why. The list is bounded, and through `refusals.json` it outlasts a restart."""

import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..config.peers import is_loopback
from ..config.schema import Config
from ..dicom.fingerprint import hashed
from .saved import read_saved, write_saved

FORMAT_VERSION = 1
REMEMBER_S = 86400
_FILE = "refusals.json"
_LASTING = ("damaged", "oversized", "commitment")  # that its other images get through does not end these
_MAX_KEPT, _MAX_INSTANCES = 64, 2000


@dataclass(frozen=True)
class Refused:
    reason: str  # one of `metrics.REFUSALS`
    detail: str
    address: str
    calling: str  # empty if it did not get as far as naming itself
    count: int
    first_at: float
    last_at: float
    called: str = ""
    instances: int = 0  # the objects that it has yet to send again

    @property
    def who(self) -> str:
        return f"{self.calling} at {self.address}" if self.calling else self.address

    @property
    def is_port_scan(self) -> bool:
        return self.reason == "protocol" and not self.calling

    def is_mended_by(self, config: Config) -> bool:
        if self.reason == "unknown_sender":
            return bool(config.sender(self.calling, self.address)) if config.senders else is_loopback(self.address)
        if self.reason == "commitment":
            return bool(config.callback(self.calling, self.address))
        return self.reason == "called_ae_title" and config.answers_to(self.called)


_Key = tuple[str, str, str]


class Refusals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_Key, tuple[Refused, set[int]]] = {}  # each with its objects' hashed UIDs; the latest last
        self.ended: deque[str] = deque(maxlen=_MAX_KEPT)  # in words, until they are noted as events
        self.is_saved = True

    def note(
        self, reason: str, detail: str, address: str, calling: str = "", instance: str = "", called: str = ""
    ) -> None:
        """`detail` is shown on the status page, so it must quote no header. `instance` is a refused object's UID."""
        key, now = (address, calling, reason), time.time()
        with self._lock:
            old, instances = self._kept.pop(key, (Refused(reason, detail, address, calling, 0, now, now), set()))
            if instance and len(instances) < _MAX_INSTANCES:
                instances.add(hashed(instance))
            self._kept[key] = replace(old, detail=detail, called=called, count=old.count + 1, last_at=now), instances
            self.is_saved &= old.is_port_scan
            if len(self._kept) > _MAX_KEPT:
                self._end(min(self._kept, key=lambda other: bool(other[1])), "too many others have been refused since")

    def note_stored(self, address: str, calling: str, instance: str) -> None:
        """A refusal ends when what was refused gets through: each of its objects, or else its sender."""
        with self._lock:
            for key, (_, instances) in list(self._kept.items()):
                if hashed(instance) in instances:
                    instances.remove(hashed(instance))
                    self.is_saved = False
                    if not instances:
                        self._end(key, "its images have since got through")
                elif not instances and key[:2] in ((address, calling), (address, "")) and key[2] not in _LASTING:
                    self._end(key, "it has since got through")

    def standing(self, config: Config) -> list[Refused]:
        """The latest first. This ends those that the configuration now admits, and those of a day ago."""
        with self._lock:
            for key, (refused, _) in list(self._kept.items()):
                if refused.is_mended_by(config):
                    self._end(key, "the configuration now admits it")
                elif abs(time.time() - refused.last_at) > REMEMBER_S:
                    self._end(key, "nothing has been sent again for a day")
            return [replace(refused, instances=len(instances)) for refused, instances in reversed(self._kept.values())]

    def _end(self, key: _Key, how: str) -> None:
        refused, _ = self._kept.pop(key)
        if not refused.is_port_scan:
            times = "once" if refused.count == 1 else f"{refused.count:,} times"
            last = time.strftime("%Y-%m-%d %H:%M", time.localtime(refused.last_at))
            self.ended.append(f"{refused.who} was refused {times} ({refused.reason}), last at {last}; {how}")
            self.is_saved = False

    def load(self, spool_root: Path) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # the log still has them
            for fields, instances in read_saved(spool_root / _FILE, FORMAT_VERSION)["refusals"]:
                refused = Refused(**fields)
                self._kept[refused.address, refused.calling, refused.reason] = refused, set(instances)

    def save(self, spool_root: Path) -> None:
        """Raises OSError, and then is not due again until the next change."""
        with self._lock:
            kept = [(asdict(refused), list(instances)) for refused, instances in self._kept.values()]
            self.is_saved = True
        write_saved(spool_root / _FILE, FORMAT_VERSION, refusals=kept)
