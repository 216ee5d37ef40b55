"""What the report says of how a scan was made. It takes no descriptions: people type names into those."""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from statistics import fmean

from pydicom import Dataset

from quietscan.daemon.dicom.technique import names_patient
from quietscan.daemon.dicom.values import as_number, frame_macros, number, text

from .records import Dose, Span

_PLACEHOLDER = re.compile(r"none|null|unknown|n/?a|anonymi[sz]ed|\W*", re.IGNORECASE)
_MEASURES = ("thickness_mm", "kv", "pixel_mm")
IDENTITY = {"serial_digest": "DeviceSerialNumber", "station_digest": "StationName"}  # the more telling first


def named(item: Dataset, dataset: Dataset, **keywords: str) -> dict[str, str]:
    """An item's text attributes by their labels. One that may name the patient is withheld whole."""
    written = {label: text(item, keyword) for label, keyword in keywords.items()}
    found = {label: "withheld" if names_patient(value, dataset) else value for label, value in written.items()}
    return {label: value[:64] for label, value in found.items() if not _PLACEHOLDER.fullmatch(value)}


def numbered(dataset: Dataset, **keywords: str) -> dict[str, str]:
    """Numeric attributes by their labels. Zero and what is not a number are left out, so these can hold no name."""
    found = {label: number(dataset, keyword) for label, keyword in keywords.items()}
    forms = {label: ".3g" if label in _MEASURES else ".10g" for label in found}
    return {label: format(value, forms[label]) for label, value in found.items() if value}


def agree(ours: dict[str, str], theirs: dict[str, str], labels: Iterable[str]) -> bool:
    """Whether two techniques are the same in these. An earlier release wrote more digits, zeros and placeholders."""

    def same(label: str) -> bool:
        one, other = (
            "" if _PLACEHOLDER.fullmatch(v) or v == "0" else v for v in (t.get(label, "") for t in (ours, theirs))
        )
        first, second = as_number(one), as_number(other)
        return math.isclose(first, second, rel_tol=0.006) if label in _MEASURES and first and second else one == other

    return all(map(same, labels))


def is_same_scanner(ours: dict[str, str], theirs: dict[str, str]) -> bool | None:
    """By serial number, or else by station name. None if the two techniques have neither in common."""
    return next((ours[key] == theirs[key] for key in IDENTITY if key in ours and key in theirs), None)


def listed(entries: Iterable[object]) -> str:
    *others, last = map(str, entries)
    return f"{', '.join(others)} and {last}" if others else last


def runs(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"slice {numbers[0]}"
    is_unbroken = numbers[-1] - numbers[0] + 1 == len(numbers)
    return f"{'' if is_unbroken else f'{len(numbers)} of '}slices {numbers[0]} to {numbers[-1]}"


def equipment(dataset: Dataset) -> dict[str, str]:
    words = named(
        dataset, dataset, manufacturer="Manufacturer", model="ManufacturerModelName", software="SoftwareVersions"
    )
    names = {label: text(dataset, keyword).casefold() for label, keyword in IDENTITY.items()}
    known = {label: name.encode() for label, name in names.items() if not _PLACEHOLDER.fullmatch(name)}
    digests = {label: hashlib.sha256(name).hexdigest()[:8] for label, name in known.items()}
    return numbered(dataset, series="SeriesNumber") | words | digests


def ct_techniques(dataset: Dataset) -> list[dict[str, str]]:
    """For each frame. An enhanced object keeps these in its functional groups."""
    common = equipment(dataset)
    macros = ("CTReconstructionSequence", "PixelMeasuresSequence", "CTXRayDetailsSequence")
    return [
        common
        | named(reconstruction, dataset, kernel="ConvolutionKernel")
        | numbered(measures, thickness_mm="SliceThickness")
        | numbered(x_ray, kv="KVP")
        for reconstruction, measures, x_ray in zip(*(frame_macros(dataset, macro) for macro in macros), strict=True)
    ]


def exposure(item: Dataset) -> dict[str, float]:
    """One frame's CTDIvol and mAs, as far as it gives them."""
    current = number(item, "XRayTubeCurrentInmA") or number(item, "XRayTubeCurrent") or 0
    product = current * (number(item, "ExposureTimeInms") or number(item, "ExposureTime") or 0) / 1000
    stated = number(item, "ExposureInmAs") or (number(item, "ExposureInuAs") or 0) / 1000 or number(item, "Exposure")
    # The stated value may be divided by the pitch. Far from current × time, as some GE scanners give, it is not mAs.
    least_pitch = min(number(item, "SpiralPitchFactor") or 1, 0.3) / 2
    mas = stated if stated and (not product or least_pitch < product / stated < 5) else product
    found = {"ctdi_vol_mgy": number(item, "CTDIvol"), "mas": mas}
    return {name: value for name, value in found.items() if value and value > 0}


def dose(exposures: Sequence[dict[str, float]]) -> Dose:
    """The mean and the range over the frames that give each."""
    found = {name: [entry[name] for entry in exposures if name in entry] for name in ("ctdi_vol_mgy", "mas")}
    return Dose(**{name: Span(mean=fmean(of), min=min(of), max=max(of)) for name, of in found.items() if of})
