"""What an archive's answer means for the image (PS3.4 B.2.3, PS3.7 annex C, PS3.18 annex I)."""

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from .channel import AlreadyStored, NotDelivered, ProcessingFailure, Refused, Unavailable

_STORED = (0x0000, 0x0001, 0x0107, 0x0116)
_KINDS: dict[int, type[NotDelivered]] = {0x0110: ProcessingFailure, 0x0111: AlreadyStored, 0x0213: Unavailable}
# dcm4chee's StoreService gives these for one object, though they are in the range for being out of resources.
_DCM4CHEE_REFUSALS = range(0xA770, 0xA77A)
# Azure's FailureReasonCodes. In a C-STORE response the same numbers would be warnings.
_AZURE_REASONS: dict[int, tuple[type[NotDelivered], str]] = {
    45070: (AlreadyStored, "the instance already exists"),
    45071: (Unavailable, "the instance is being created by another request"),
}


def store_failure(status: int, remark: str = "") -> NotDelivered | None:
    """The failure that a C-STORE status means, or None if the image is stored, with or without a warning."""
    return None if status in _STORED or status >> 12 == 0xB else _failure(status, remark)


def stow_failure(reason: int) -> NotDelivered:
    """The failure that a Failure Reason in a STOW-RS receipt means. No number there is a success."""
    if reason in _AZURE_REASONS:
        kind, meaning = _AZURE_REASONS[reason]
        return kind(f"failure reason {reason}, {meaning}")
    return _failure(reason, "") if store_failure(reason) else Refused(f"failure reason {reason:04X}")


def _failure(status: int, remark: str) -> NotDelivered:
    if status in _DCM4CHEE_REFUSALS:
        return Refused(f"status {status:04X}, refused for a rejection note, its Patient ID or the like", remark)
    meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))[1] or "a failure"
    kind = Unavailable if status >> 8 == 0xA7 else _KINDS.get(status, Refused)
    return kind(f"status {status:04X}, {meaning}", remark)
