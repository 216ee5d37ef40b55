"""What the report says of how a scan was made. It takes no descriptions: people type names into those."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydicom import Dataset

from quietscan.daemon.dicom.values import IDENTIFIERS, frame_macros, new_item, number, text, without_identifiers

Figures = dict[str, Any]  # a part of the JSON


def named(item: Dataset, dataset: Dataset, **keywords: str) -> dict[str, str]:
    """An item's text attributes by their labels, less any of the data set's identifiers.

    An ID such as "3" or "64" is left alone. In a model's name it is no ID, and a gap there would give it away.
    """
    values = {keyword: text(dataset, keyword) for keyword in (*IDENTIFIERS, "PatientBirthDate")}
    telling = new_item(**{key: value for key, value in values.items() if len(value) > 3 or not value.isdigit()})
    found = {label: without_identifiers(text(item, keyword), telling) for label, keyword in keywords.items()}
    return {label: value[:64] for label, value in found.items() if value}


def numbered(dataset: Dataset, **keywords: str) -> dict[str, str]:
    """Numeric attributes by their labels. What is not a number is left out, so these can hold no name."""
    found = {label: number(dataset, keyword) for label, keyword in keywords.items()}
    return {label: f"{value:.10g}" for label, value in found.items() if value is not None}


def equipment(dataset: Dataset) -> dict[str, str]:
    words = named(
        dataset, dataset, manufacturer="Manufacturer", model="ManufacturerModelName", software="SoftwareVersions"
    )
    return numbered(dataset, series="SeriesNumber") | words


def ct_technique(dataset: Dataset) -> dict[str, str]:
    """An enhanced object keeps these in its functional groups."""
    return (
        equipment(dataset)
        | named(frame_macros(dataset, "CTReconstructionSequence")[0], dataset, kernel="ConvolutionKernel")
        | numbered(frame_macros(dataset, "PixelMeasuresSequence")[0], thickness_mm="SliceThickness")
        | numbered(frame_macros(dataset, "CTXRayDetailsSequence")[0], kv="KVP")
    )


def exposure(item: Dataset) -> dict[str, float]:
    """One frame's CTDIvol and mAs, as far as it gives them."""
    current = number(item, "XRayTubeCurrentInmA") or number(item, "XRayTubeCurrent") or 0
    product = current * (number(item, "ExposureTimeInms") or number(item, "ExposureTime") or 0) / 1000
    stated = number(item, "ExposureInmAs") or (number(item, "ExposureInuAs") or 0) / 1000 or number(item, "Exposure")
    # The stated value may be divided by the pitch. Far below current × time, as some GE scanners give, it is not mAs.
    mas = stated if stated and stated > product / 5 else product
    found = {"ctdi_vol_mgy": number(item, "CTDIvol"), "mas": mas}
    return {name: value for name, value in found.items() if value and value > 0}


def dose(exposures: Sequence[dict[str, float]]) -> Figures:
    """The mean and the range over the frames that give each."""
    found = {name: [entry[name] for entry in exposures if name in entry] for name in ("ctdi_vol_mgy", "mas")}
    return {
        name: {"mean": float(np.mean(values)), "min": min(values), "max": max(values)} if values else None
        for name, values in found.items()
    }
