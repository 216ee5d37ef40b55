"""Rejection notes, by which IHE IOCM withdraws instances: Key Object Selection documents with one of four titles."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from io import BytesIO

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.charset import convert_encodings
from pydicom.filereader import read_dataset
from pydicom.tag import Tag

from .. import MAKER, VERSION
from .uids import hashed_uid
from .values import items, new_item, text, texts
from .writer import encoded

QUALITY = "113001"
REASONS = {  # of the scheme DCM, in CID 7010
    QUALITY: "Rejected for Quality Reasons",
    "113037": "Rejected for Patient Safety Reasons",
    "113038": "Incorrect Modality Worklist Entry",
    "113039": "Data Retention Policy Expired",
}
# What a note needs for an archive to file it with the right patient and study.
SUBJECT = (
    *("PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_SUBJECT_TAGS = tuple(map(Tag, ("SpecificCharacterSet", *SUBJECT)))
_SERIES_NUMBER = 9999


@dataclass(frozen=True)
class Note:
    reason: str  # a key of REASONS
    study: str
    subject: bytes
    cited: dict[str, set[str]]  # SOP Instance UIDs, by Series Instance UID
    studies: frozenset[str]  # its own, and those that it cites


def subject_of(dataset: Dataset) -> bytes:
    """The attributes of its patient and its study, encoded in its own character set."""
    subject = Dataset({tag: dataset.get_item(tag) for tag in _SUBJECT_TAGS if tag in dataset})
    encodings = convert_encodings(texts(dataset, "SpecificCharacterSet"))
    return b"".join(encoded(subject, implicit=True, encodings=encodings))


def read_note(document: Dataset) -> Note | None:
    """What a whole Key Object Selection document rejects. None if it is no rejection note, or is one of ours."""
    titles = items(document, "ConceptNameCodeSequence")
    reason = next((text(code, "CodeValue") for code in titles if text(code, "CodingSchemeDesignator") == "DCM"), "")
    if reason not in REASONS or text(document, "Manufacturer") == MAKER:
        return None
    cited: dict[str, set[str]] = {}
    evidence = items(document, "CurrentRequestedProcedureEvidenceSequence")
    for study in evidence:
        for series in items(study, "ReferencedSeriesSequence"):
            instances = {text(one, "ReferencedSOPInstanceUID") for one in items(series, "ReferencedSOPSequence")}
            cited.setdefault(text(series, "SeriesInstanceUID"), set()).update(instances)
    studies = frozenset(text(one, "StudyInstanceUID") for one in (document, *evidence))
    return Note(reason, text(document, "StudyInstanceUID"), subject_of(document), cited, studies)


def new_note(reason: str, subject: bytes, series: str, instances: Mapping[str, str], at: float) -> Dataset:
    """A note that rejects instances of one series, given with their SOP classes. Equal arguments give equal bytes."""
    note = read_dataset(BytesIO(subject), is_implicit_VR=True, is_little_endian=True)
    date, clock = time.strftime("%Y%m%d %H%M%S", time.localtime(at)).split()
    cited = [new_item(ReferencedSOPClassUID=instances[one], ReferencedSOPInstanceUID=one) for one in sorted(instances)]
    in_series = new_item(SeriesInstanceUID=series, ReferencedSOPSequence=cited)
    content = repr((reason, subject, series, sorted(instances), date, clock))
    own = new_item(
        SOPClassUID=uid.KeyObjectSelectionDocumentStorage,
        SOPInstanceUID=hashed_uid(content),
        SeriesInstanceUID=hashed_uid(f"series of {content}"),
        Modality="KO",
        SeriesNumber=_SERIES_NUMBER,
        SeriesDescription="Rejection note for a denoised series",
        ReferencedPerformedProcedureStepSequence=[],
        Manufacturer=MAKER,
        SoftwareVersions=VERSION,
        InstanceNumber=1,
        ContentDate=date,
        ContentTime=clock,
        CurrentRequestedProcedureEvidenceSequence=[
            new_item(StudyInstanceUID=text(note, "StudyInstanceUID"), ReferencedSeriesSequence=[in_series])
        ],
        ValueType="CONTAINER",
        ConceptNameCodeSequence=[new_item(CodeValue=reason, CodingSchemeDesignator="DCM", CodeMeaning=REASONS[reason])],
        ContinuityOfContent="SEPARATE",
        ContentTemplateSequence=[new_item(MappingResource="DCMR", TemplateIdentifier="2010")],
        ContentSequence=[
            new_item(RelationshipType="CONTAINS", ValueType="IMAGE", ReferencedSOPSequence=[one]) for one in cited
        ],
    )
    note.update(own)
    for keyword in SUBJECT:
        if keyword not in note and keyword != "IssuerOfPatientID":  # the others are of type 2
            setattr(note, keyword, None)
    note.file_meta = FileMetaDataset()
    note.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return note
