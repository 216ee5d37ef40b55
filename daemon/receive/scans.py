"""What the history notes of an arriving image for the report. All but its exposure is read once for a series."""

import re
from dataclasses import replace
from statistics import fmean

from pydicom import Dataset

from ..denoise.ct_measurements import measurement_sign
from ..denoise.eligibility import SkipReason
from ..denoise.signs import sign_of
from ..dicom.ct_slices import ENHANCED_CT
from ..dicom.header import Header
from ..dicom.nm_layout import nm_type
from ..dicom.technique import Technique, frame_doses, with_first_items
from ..dicom.values import number, text
from ..route import Plan
from ..spool.history.scans import shown_name
from ..spool.records import Protocol, Rank, Scan, Stored
from ..stage import Shared

_MOST_SERIES = 256
_EXPOSURE = {"CT": "CTDIvol", "NM": "CountsAccumulated"}
_DERIVED = re.compile(r"^DERIVED|\bMPR\b|REFORMAT")
_ENERGY = re.compile(r"(?<![\d.])(\d{2,3})(?:\.\d+)? ?KEV")  # it sets the noise as much as a kernel does


def scan_of(shared: Shared, header: Header, stored: Stored, plan: Plan, is_own_output: bool) -> Scan:
    reason = plan.treatment if isinstance(plan.treatment, SkipReason) else None
    station = text(header.attributes, "StationName")
    key = stored.series, stored.party, stored.modality, station, plan.is_eligible, reason, is_own_output
    if (scan := shared.scans.get(key)) is None:
        if len(shared.scans) >= _MOST_SERIES:
            shared.scans.clear()
        scan = shared.scans[key] = _read(shared, with_first_items(header), stored, plan, reason, is_own_output)
    exposure = scan.protocol and number(header.attributes, _EXPOSURE[stored.modality])
    if doses := frame_doses(header, shared.spool.files.path(stored.file)) if stored.sop_class in ENHANCED_CT else None:
        exposure = fmean(doses) if all(0 < dose < 1e6 for dose in doses) else None
    return replace(scan, exposure=exposure) if exposure and exposure > 0 else scan


def _read(
    shared: Shared, dataset: Dataset, stored: Stored, plan: Plan, reason: SkipReason | None, is_own_output: bool
) -> Scan:
    technique = Technique(dataset)

    def name(keyword: str, words: str = "") -> str:
        return shown_name(shared.spool.database, keyword, words or technique.text(keyword), dataset)

    # Unless the PACS has brought it, the sender's title is the scanner's own.
    station = name("StationName") or (name("ManufacturerModelName") if stored.senders else "") or stored.sender
    sign = sign_of(dataset, reason)
    if is_own_output or stored.modality not in _EXPOSURE:
        return Scan(station, sign=sign)
    protocol = Protocol(station, stored.modality, name("ProtocolName"), name("DeviceSerialNumber"))
    if stored.modality == "NM":
        protocol = protocol._replace(kind=name("ImageType", nm_type(dataset)))
        return Scan(station, protocol, Rank.ACQUISITION if plan.is_eligible else Rank.OTHER, sign)
    part = "" if protocol.name else name("BodyPartExamined")
    energy = _ENERGY.search(technique.words("SeriesDescription", "ImageType", "ImageComments"))
    protocol = protocol._replace(
        kind=f"{part} {energy[1]} keV".lstrip() if energy else part,
        kernel=name("ConvolutionKernel"),
        thickness_mm=float(f"{max(technique.number('SliceThickness') or 0, 0):.3g}"),
        phantom_cm=technique.phantom_cm,
    )
    demerits = bool(_DERIVED.search(technique.words("ImageType"))) + bool(measurement_sign(technique))
    rank = Rank(Rank.ACQUISITION - demerits) if technique.is_cross_section else Rank.REFORMAT
    for_all = Technique(dataset, per_frame=False).number("CTDIvol")
    is_in_groups = for_all and for_all > 0 and "CTDIvol" not in dataset
    return Scan(station, protocol, rank if plan.is_eligible else Rank.OTHER, sign, for_all if is_in_groups else None)
