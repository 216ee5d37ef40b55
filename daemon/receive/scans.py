"""What the history notes of an arriving image for the report. All but its exposure is read once for a series."""

from dataclasses import replace

from pydicom import Dataset

from ..denoise.eligibility import SkipReason
from ..denoise.signs import sign_of
from ..dicom.header import Header
from ..dicom.nm_layout import nm_type
from ..dicom.technique import Technique, with_first_items, without_patient
from ..dicom.values import frame_count, number, text
from ..route import Plan
from ..spool.records import Protocol, Rank, Scan, Stored
from ..stage import Shared

_MOST_SERIES = 256
_EXPOSURE = {"CT": "CTDIvol", "NM": "CountsAccumulated"}


def scan_of(shared: Shared, header: Header, stored: Stored, plan: Plan, is_own_output: bool) -> Scan:
    reason = plan.treatment if isinstance(plan.treatment, SkipReason) else None
    station = text(header.attributes, "StationName")
    key = stored.series, stored.party, stored.modality, station, plan.is_eligible, reason, is_own_output
    if (scan := shared.scans.get(key)) is None:
        if len(shared.scans) >= _MOST_SERIES:
            shared.scans.clear()
        scan = shared.scans[key] = _read(with_first_items(header), stored, plan, reason, is_own_output)
    exposure = scan.protocol and number(header.attributes, _EXPOSURE[stored.modality])
    return replace(scan, exposure=exposure) if exposure and exposure > 0 else scan


def _read(dataset: Dataset, stored: Stored, plan: Plan, reason: SkipReason | None, is_own_output: bool) -> Scan:
    technique = Technique(dataset)

    def name(keyword: str) -> str:
        return without_patient(technique.text(keyword), dataset)

    # Unless the PACS has brought it, the sender's title is the scanner's own.
    station = name("StationName") or (name("ManufacturerModelName") if stored.senders else "") or stored.sender
    sign = sign_of(dataset, reason)
    if is_own_output or stored.modality not in _EXPOSURE:
        return Scan(station, sign=sign)
    protocol = Protocol(station, stored.modality, name("ProtocolName"), name("DeviceSerialNumber"))
    if stored.modality == "NM":
        protocol = protocol._replace(kind=without_patient(nm_type(dataset), dataset))
        return Scan(station, protocol, Rank.ACQUISITION if plan.is_eligible else Rank.OTHER, sign)
    protocol = protocol._replace(
        kind="" if protocol.name else name("BodyPartExamined"),
        kernel=name("ConvolutionKernel"),
        thickness_mm=float(f"{max(technique.number('SliceThickness') or 0, 0):.3g}"),
        phantom_cm=technique.phantom_cm,
    )
    rank = Rank.OTHER if not plan.is_eligible else Rank.ACQUISITION if technique.is_cross_section else Rank.REFORMAT
    # One frame's CTDIvol does not stand for the others'.
    shared = Technique(dataset, per_frame=frame_count(dataset) == 1).number("CTDIvol")
    is_in_groups = shared and shared > 0 and "CTDIvol" not in dataset
    return Scan(station, protocol, rank, sign, shared if is_in_groups else None)
