"""What the spool holds. An item is one thing still to do for an object: `waiting`, or `held` for a person."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Literal, NamedTuple

from ..denoise.eligibility import SkipReason
from ..dicom.fingerprint import Fingerprint
from ..dicom.header import Header
from ..dicom.rejection import Note
from ..route import Filtering

FILTER_QUEUE = "filter"
_COMMITMENT = ":commitment"

State = Literal["waiting", "held"]


def commitment_queue(destination: str) -> str:
    """Where an item waits between the destination's storing it and committing to it."""
    return destination + _COMMITMENT


def destination_of(queue: str) -> str:
    return queue.removesuffix(_COMMITMENT)


class SpoolError(Exception):
    """The spool cannot be used. The message says why, and what to do."""


class Cause(StrEnum):
    """Why an item is held. The values are stored, and are metric labels."""

    REFUSED = "refused"
    FILTER_FAILED = "filter_failed"
    NOT_COMMITTED = "not_committed"
    DESTINATION_REMOVED = "destination_removed"
    UNREADABLE = "unreadable"
    NO_ROOM = "no_room"
    SUPERSEDED = "superseded"


class Delay(StrEnum):
    """Why a new item is not due yet. The values are stored."""

    REPEAT = "repeat"
    RESEND = "resend"  # until its sender's round has ended
    PROPOSED = "proposed"  # the same, and it is then filtered only if its whole series has come again

    @property
    def reason(self) -> str:
        if self is Delay.REPEAT:
            return "its sender keeps repeating it, so it is delayed; if that sender is a destination, see sends_from"
        return "its study is being sent again, and it waits for the rest"


class Framing(IntEnum):
    """How well an object's lengths and delimiters follow the standard. The values are stored."""

    SOUND = 0
    FLAWED = 1  # some archives take it as it is, and others abort or hang
    HIDES_ELEMENTS = 2  # archives would store a part of it and report success


def framing_of(header: Header) -> Framing:
    return Framing.HIDES_ELEMENTS if header.hides_elements else Framing(header.flawed)


@dataclass(frozen=True)
class Stored:
    """A DICOM file in the spool."""

    file: str
    sop_class: str
    sop_instance: str
    syntax: str
    study: str
    series: str  # for a derived object, its source's
    accession: str
    modality: str
    sender: str
    decoded_bytes: int
    received_at: float
    digest: bytes  # of the data set as it arrived; for a derived object, its source's and one of its attributes
    derived: bool = False
    superseded: bool = False  # a later version has arrived
    size: int = 0  # of the file
    version: int = 0  # higher for each later content under one UID; for a derived object, its source's
    correction: bool = False  # an earlier version of it is known
    framing: int = Framing.SOUND
    address: str = ""  # the sender's
    party: str = ""  # the sender's title and address, or one name for all the identities of a destination
    background: bool = False  # it was fetched, and yields to live work
    recent: bool = False  # its study is of today or yesterday
    source: int = 0  # for a derived image that follows its source, the hash of the source's UID
    station: str = ""  # as in `Scan`
    entry: int = 0  # the row in the history that its item counts in. This one field is stored with the item.

    @property
    def senders(self) -> list[str]:
        """The destinations that its sender is."""
        return self.party.split("\\")[1:] if self.party.startswith("\\") else []

    @property
    def is_own_note(self) -> bool:
        """Whether it is a rejection note that the node has made."""
        return self.derived and self.modality == "KO"


class Protocol(NamedTuple):
    """What the series in one row of the report share. What is not known is empty or 0."""

    station: str
    modality: str
    name: str = ""
    serial: str = ""  # tells apart scanners that have one name
    kind: str = ""  # NM's type; in CT a spectral image's energy, and the body part if the protocol has no name
    kernel: str = ""
    thickness_mm: float = 0
    phantom_cm: int = 0


class Rank(IntEnum):
    """How well an image stands for its series, and a series for its protocol. The values are stored."""

    UNKNOWN = 0  # an earlier release received it, or catch-up skipped it
    OTHER = 1  # no filter could take it, as with a localizer
    REFORMAT = 2  # in another plane, or of a measurement
    SECONDARY = 3  # an axial slice that is derived, or else a measurement such as bolus tracking
    ACQUISITION = 4  # any other axial slice, or NM counts


@dataclass(frozen=True)
class Scan:
    """What the history notes of an image's header."""

    station: str  # its Station Name; failing that its model if a destination sent it, or else its sender's title
    protocol: Protocol | None = None  # None for our own output and other modalities, which the report leaves out
    rank: Rank = Rank.OTHER
    sign: tuple[SkipReason, str] | None = None  # from `sign_of`
    exposure: float | None = None  # CTDIvol in mGy, or Counts Accumulated


@dataclass(frozen=True)
class Arrival:
    """What is known of a received object besides its `Stored`."""

    fingerprint: Fingerprint
    called: str = ""
    rules: int = 0  # `Config.rules_hash`
    configured: Collection[str] = ()  # the destinations
    from_archive: bool = False
    is_own_output: bool = False
    association: object = None  # the same for all that came on one
    scan: Scan | None = None
    whole_fetch: int = 0  # if a fetch has asked for its whole series, a number that no other such request has
    name: str = ""  # of our own output, its Series Description
    subject: bytes = b""  # and `rejection.subject_of` it
    note: Note | None = None  # if it is a rejection note


class SeriesKey(NamedTuple):
    """Shared by the items of one series' originals, or of its derived images."""

    priority: int  # 0 for originals and 1 for derived images; 2 and 3 in the background
    flow: str  # the sender, and in the filter queue the filter and its method too
    entry: int


@dataclass(frozen=True)
class Item:
    id: int
    queue: str
    state: State
    attempts: int  # failures that were laid to the image; at a limit it is held
    failures: int  # those that may have been the destination's; each lengthens the wait for the next try
    cause: str | None
    reason: str
    remark: str  # a destination's own words, which may name any patient: never for logs or the status page
    position: int  # in the order of arrival; a derived image has its source's
    not_before: float  # on the monotonic clock
    delay: str | None
    asked_since: float | None  # for a destination's own resend, when its round began, on the steady clock
    has_copies: bool  # its queue has other items for the same instance
    series: SeriesKey
    filtering: Filtering | None
    stored: Stored


@dataclass(frozen=True)
class Selection:
    """Items that meet every condition given."""

    ids: tuple[int, ...] = ()
    queue: str | None = None
    state: State | None = None
    study: str | None = None
    accession: str | None = None
    rule: str | None = None
    sender: str | None = None


@dataclass(frozen=True)
class Tally:
    queue: str
    state: State
    count: int
    oldest_at: float | None  # among those that are neither background work nor delayed
    background: int
    delayed: int


@dataclass(frozen=True)
class Reference:
    sop_class: str
    sop_instance: str


@dataclass(frozen=True)
class CommitmentResult:
    """The answer that we owe to a sender's storage commitment request."""

    transaction: str
    ae_title: str
    address: str
    called: str  # the title under which it knows us
    committed: list[Reference]
    failed: dict[Reference, int]  # each with its Failure Reason
