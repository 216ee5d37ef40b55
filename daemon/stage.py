"""What every stage is: a thread that repeats one step, survives its errors, and shows that it is alive."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .config.schema import Config
from .denoise.eligibility import SkipReason
from .dicom.header import Damaged, NotDicom, read_header
from .dicom.values import without_identifiers
from .observe import logs
from .observe.contact import Contact
from .observe.metrics import Metrics
from .observe.refusals import Refusals
from .observe.snapshot import CatchUp, Scanners
from .retrievals import Retrievals
from .spool.records import Cause, Item, Scan, Stored
from .spool.spool import Spool

POLL_S = 0.25
STUCK_AFTER_S = 60


@dataclass
class Shared:
    """What the stages have in common. A reload replaces `config` whole."""

    config: Config
    spool: Spool
    metrics: Metrics
    refusals: Refusals = field(default_factory=Refusals)
    commitment_contacts: defaultdict[str, Contact] = field(default_factory=lambda: defaultdict(Contact))
    # Senders that are no destination and yet bring our own output: by AE title, the address and when it last did.
    unknown_returns: dict[str, tuple[str, float]] = field(default_factory=dict)
    catch_up: dict[str, CatchUp] = field(default_factory=dict)  # for each destination that has `catch_up: true`
    scans: dict[object, Scan] = field(default_factory=dict)  # those of the series that are arriving
    scanners: Scanners | None = None  # None until they have first been reviewed
    retrievals: Retrievals = field(default_factory=Retrievals)

    def spare_bytes(self, share_of_reserve: float = 1) -> float:
        """Free space beyond the reserve, or beyond a share of it. Negative once the disk is that full."""
        free, reserve = self.spool.files.space(self.config.spool.min_free_mb)
        return free - share_of_reserve * reserve

    def is_over_its_share(self, destination: str) -> bool:
        """Whether images for it are refused, to keep room for the others. A sole destination may use it all."""
        return len(self.config.destinations) > 1 and self.spool.room.destination_has_its_share(
            destination, self.spare_bytes()
        )

    def has_room_for_background(self) -> bool:
        return self.spool.room.takes_background(self.spare_bytes())

    def redact(self, words: str, item: Item) -> str:
        """A peer's or a library's words about an item, without the identifiers of its patient."""
        if not words:
            return ""
        try:
            attributes = read_header(self.spool.files.path(item.stored.file)).attributes
        except (Damaged, NotDicom, OSError):
            return "its file in the spool cannot be read"
        return without_identifiers(words, attributes)[:300]

    def hold(self, item: Item, cause: Cause, reason: str, remark: str = "") -> None:
        self.spool.queues.hold(item, cause, reason, self.redact(remark, item))
        self.note_held(cause, reason, item=item.id, queue=item.queue)

    def note_held(self, cause: Cause, reason: str, count: int = 1, **fields: object) -> None:
        self.metrics.held.labels(cause).inc(count)
        logs.warning("held", **fields, cause=cause, reason=reason)

    def note_passed(self, stored: Stored, reason: SkipReason) -> None:
        self.metrics.note_passed(stored, reason)

    def note_error(self, stage: str, error: Exception) -> None:
        self.metrics.errors.inc()
        logs.unexpected(stage, error)


class Stage(threading.Thread):
    def __init__(self, name: str, shared: Shared) -> None:
        super().__init__(name=name, daemon=True)
        self.shared = shared
        self.stopping = threading.Event()
        self._stuck_at = math.inf

    @property
    def is_healthy(self) -> bool:
        return self.is_alive() and time.monotonic() < self._stuck_at

    def step(self) -> None:
        """Do one piece of work, or wait briefly for one."""
        raise NotImplementedError

    def close(self) -> None:
        """Runs in the stage's thread as it ends."""

    def stop(self) -> None:
        self.stopping.set()

    @contextmanager
    def waiting_on_another(self) -> Iterator[None]:
        """A peer or a worker has its own timeout. Its slowness is not ours, and must not restart the node."""
        self._stuck_at = math.inf
        try:
            yield
        finally:
            self._stuck_at = time.monotonic() + STUCK_AFTER_S

    def run(self) -> None:
        while not self.stopping.is_set():
            self._stuck_at = time.monotonic() + STUCK_AFTER_S
            try:
                self.step()
            except Exception as error:  # a bug or a failing disk; the item in hand stays in the spool
                if not self.stopping.is_set():
                    self.shared.note_error(self.name, error)
                self.stopping.wait(1)
        self.close()
