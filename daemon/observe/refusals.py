"""Whom the node has turned away, and why. The list is bounded, and through `refusals.json` it outlasts a restart."""

import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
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
_MAX_KEPT, _MAX_AWAITED = 64, 10_000
_UNKNOWN = ""  # awaited for what cannot be recognised when it gets through


@dataclass(frozen=True)
class Refused:
    reason: str  # one of `metrics.REFUSALS`, or "unlisted"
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


_Key = tuple[str, str, str, str]  # address, calling title, reason, and the called title if that is the reason
_UNLISTED = "another sender", "", "unlisted", ""


class Refusals:
    """A refusal ends when all that it awaits has got through: objects by their hashed UIDs, and ways of sending."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: dict[_Key, tuple[Refused, set[int | str]]] = {}  # each with what it awaits; the latest last
        self.ended: deque[str] = deque(maxlen=_MAX_KEPT)  # in words, until they are noted as events
        self.is_saved = True

    def note(self, key: _Key, detail: str, instance: str = "", ways: Iterable[str] = ()) -> None:
        """`detail` is shown on the status page, so it must quote no header. `instance` is a refused object's UID."""
        with self._lock:
            self._add(key, detail, {hashed(instance)} if instance else {*ways} or {_UNKNOWN})
            while len(self._kept) > _MAX_KEPT:
                if not self._kept.pop(self._least_needed())[0].is_port_scan:
                    self._add(_UNLISTED, "there are too many to list, and the log names them", {_UNKNOWN})

    def _add(self, key: _Key, detail: str, more: set[int | str]) -> None:
        (address, calling, reason, called), now = key, time.time()
        old, awaited = self._kept.pop(key, (Refused(reason, detail, address, calling, 0, now, now, called), set()))
        awaited |= more if len(awaited) < _MAX_AWAITED or more <= awaited else {_UNKNOWN}
        self._kept[key] = replace(old, detail=detail, count=old.count + 1, last_at=now), awaited
        self.is_saved &= old.is_port_scan

    def _least_needed(self) -> _Key:
        """A port scan, or else the latest of the address that has the most, so that a flood hides nobody else."""
        crowds = Counter(address for address, *_ in self._kept)
        listed = (key for key in reversed(self._kept) if key != _UNLISTED)
        return max(listed, key=lambda key: (self._kept[key][0].is_port_scan, crowds[key[0]]))

    def note_stored(self, instance: str, ways: Iterable[str]) -> None:
        with self._lock:
            through = {hashed(instance), *ways} if self._kept else ()
            for key, (_, awaited) in list(self._kept.items()):
                if not awaited.isdisjoint(through):
                    awaited.difference_update(through)
                    self.is_saved = False
                    if not awaited:
                        self._end(key, "it has since got through")

    def standing(self, config: Config) -> list[Refused]:
        """The latest first. This ends those that the configuration now admits, and those of a day ago."""
        with self._lock:
            for key, (refused, _) in list(self._kept.items()):
                if refused.is_mended_by(config):
                    self._end(key, "the configuration now admits it")
                elif abs(time.time() - refused.last_at) > REMEMBER_S:
                    self._end(key, "nothing has been sent again for a day")
            kept = reversed(self._kept.values())
            return [replace(one, instances=sum(isinstance(each, int) for each in awaited)) for one, awaited in kept]

    def _end(self, key: _Key, how: str) -> None:
        refused, _ = self._kept.pop(key)
        if not refused.is_port_scan:
            times = "once" if refused.count == 1 else f"{refused.count:,} times"
            last = time.strftime("%Y-%m-%d %H:%M", time.localtime(refused.last_at))
            self.ended.append(f"{refused.who} was refused {times} ({refused.reason}), last at {last}; {how}")
            self.is_saved = False

    def load(self, spool_root: Path) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):  # the log still has them
            for fields, awaited in read_saved(spool_root / _FILE, FORMAT_VERSION)["refusals"]:
                refused = Refused(**fields)
                self._kept[refused.address, refused.calling, refused.reason, refused.called] = refused, set(awaited)

    def save(self, spool_root: Path) -> None:
        """Raises OSError, and then is not due again until the next change."""
        with self._lock:
            kept = [(asdict(refused), list(awaited)) for refused, awaited in self._kept.values()]
            self.is_saved = True
        write_saved(spool_root / _FILE, FORMAT_VERSION, refusals=kept)
