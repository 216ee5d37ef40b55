"""The UIDs that quietscan makes."""

import hashlib
import re
import uuid

from pydicom import uid


def hashed_uid(content: str) -> uid.UID:
    """A UID that follows from the content alone: a version 5 UUID, under the root 2.25."""
    return uid.UID(f"2.25.{uuid.UUID(bytes=hashlib.sha256(content.encode()).digest()[:16], version=5).int}")


def is_hashed_uid(candidate: str) -> bool:
    """Whether it has that form. Scanners make no such UID, but an anonymiser may."""
    number = re.fullmatch(r"2\.25\.([0-9]{1,39})", candidate)
    return number is not None and int(number[1]) < 1 << 128 and uuid.UUID(int=int(number[1])).version == 5
