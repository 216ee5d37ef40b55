"""The data set of a commitment request or report, encoded and decoded."""

from dataclasses import dataclass, field
from io import BytesIO

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom.dsutils import decode, encode

from .. import MB
from ..dicom.values import integer, items, new_item, text
from ..dimse.association import Association, Context, Message
from ..dimse.connection import DimseError, Oversized
from ..dimse.negotiate import Peer, associate
from ..spool.records import Reference

STORAGE_COMMITMENT = "1.2.840.10008.1.20.1"
WELL_KNOWN_INSTANCE = "1.2.840.10008.1.20.1.1"
UNCOMPRESSED = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
INVALID_ARGUMENT = 0x0115
MAX_INSTANCES = 50_000
_ITEM_TAG = b"\xfe\xff\x00\xe0"


@dataclass(frozen=True)
class Transaction:
    uid: str
    references: list[Reference]
    failed: dict[Reference, int] = field(default_factory=dict)


def open_association(peer: Peer, as_scp: bool) -> tuple[Association, Context]:
    pairs = [(STORAGE_COMMITMENT, syntax) for syntax in UNCOMPRESSED]
    association = associate(peer, pairs, STORAGE_COMMITMENT if as_scp else None)
    if context := association.context(STORAGE_COMMITMENT, *UNCOMPRESSED):
        return association, context
    association.release()
    raise DimseError("it does not accept storage commitment")


def read_transaction(association: Association, message: Message) -> Transaction | None:
    """None if the data set is malformed."""
    encoded = b"".join(association.data(16 * MB))
    if encoded.count(_ITEM_TAG) > MAX_INSTANCES:
        raise Oversized(f"a commitment transaction is past the limit of {MAX_INSTANCES:,} instances")
    try:
        dataset = decode(BytesIO(encoded), message.context.syntax == ImplicitVRLittleEndian, True)
        references = [_reference(item) for item in items(dataset, "ReferencedSOPSequence")]
        failed = {_reference(item): integer(item, "FailureReason") for item in items(dataset, "FailedSOPSequence")}
    except Exception:  # pydicom has a different exception for each way that bytes can be malformed
        return None
    uid = text(dataset, "TransactionUID")
    return Transaction(uid, references, failed) if uid and (references or failed) else None


def encoded(transaction: Transaction, context: Context) -> BytesIO:
    dataset = new_item(TransactionUID=transaction.uid)
    if transaction.references:
        dataset.ReferencedSOPSequence = [_item(reference) for reference in transaction.references]
    if transaction.failed:
        dataset.FailedSOPSequence = [_item(entry, FailureReason=code) for entry, code in transaction.failed.items()]
    return BytesIO(encode(dataset, context.syntax == ImplicitVRLittleEndian, True) or b"")


def _reference(item: Dataset) -> Reference:
    return Reference(text(item, "ReferencedSOPClassUID"), text(item, "ReferencedSOPInstanceUID"))


def _item(reference: Reference, **more: int) -> Dataset:
    return new_item(ReferencedSOPClassUID=reference.sop_class, ReferencedSOPInstanceUID=reference.sop_instance, **more)
