"""Valid CT and NM objects around simulated pixels, for the demo."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag

from quietscan.daemon.dicom.values import new_item
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.nm.phantom import simulated_spect

_FIELD_OF_VIEW_MM = 360
_LEFT_EMPTY = ("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "PositionReferenceIndicator")


def _image(sop_class: uid.UID, series: str, number: int, pixels: NDArray[Any], **attributes: Any) -> Dataset:
    """UIDs follow from `series` and `number`, so objects made with one `series` name form one series."""

    def named(*parts: str) -> uid.UID:
        return uid.generate_uid(entropy_srcs=["quietscan simulation", *parts])

    dataset = new_item(
        **dict.fromkeys(_LEFT_EMPTY, ""),
        SOPClassUID=sop_class,
        SOPInstanceUID=named(series, f"/{number}"),
        SeriesInstanceUID=named(series),
        StudyInstanceUID=named(),
        FrameOfReferenceUID=named("frame of reference"),
        PatientName="Phantom^Simulated",
        PatientID="SIM-0001",
        AccessionNumber="SIM-ORDER-1",
        StudyID="1",
        StudyDate="20000101",
        StudyTime="120000",
        Manufacturer="Simulation",
        BodyPartExamined="CHEST",
        SeriesDescription=series,
        InstanceNumber=number,
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        BitsAllocated=8 * pixels.itemsize,
        BitsStored=8 * pixels.itemsize,
        HighBit=8 * pixels.itemsize - 1,
        PixelRepresentation=int(pixels.dtype.kind == "i"),
        **attributes,
    )
    dataset.add_new("PixelData", "OW" if pixels.itemsize > 1 else "OB", pixels.tobytes())
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def ct_image(stored: NDArray[Any], series: str, number: int) -> Dataset:
    """`stored` is in HU, as 16-bit integers."""
    return _image(
        uid.CTImageStorage,
        series,
        number,
        stored,
        Modality="CT",
        SeriesNumber=1,
        ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
        PatientPosition="HFS",
        ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
        ImagePositionPatient=[-_FIELD_OF_VIEW_MM / 2, -_FIELD_OF_VIEW_MM / 2, -2 * number],
        PixelSpacing=[_FIELD_OF_VIEW_MM / 512] * 2,  # a smaller matrix is a smaller field
        SliceThickness=2,
        KVP=120,
        AcquisitionNumber=1,
        RescaleIntercept=0,
        RescaleSlope=1,
        WindowCenter=40,
        WindowWidth=400,
    )


def tomo_image(counts: NDArray[Any], series: str) -> Dataset:
    """`counts` holds the views of one detector over a full turn."""
    views = len(counts)
    vectors = {
        "EnergyWindowVector": [1] * views,
        "DetectorVector": [1] * views,
        "RotationVector": [1] * views,
        "AngularViewVector": list(range(1, views + 1)),
    }
    rotation = new_item(
        StartAngle=0,
        AngularStep=round(360 / views, 4),
        RotationDirection="CW",
        ScanArc=360,
        ActualFrameDuration=15000,
        NumberOfFramesInRotation=views,
    )
    detector = new_item(CollimatorType="PARA", FocalDistance="", ImagePositionPatient="", ImageOrientationPatient="")
    return _image(
        uid.NuclearMedicineImageStorage,
        series,
        1,
        counts,
        Modality="NM",
        SeriesNumber=2,
        ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        PixelSpacing=[round(_FIELD_OF_VIEW_MM / counts.shape[-1], 6)] * 2,
        NumberOfFrames=views,
        FrameIncrementPointer=[Tag(keyword) for keyword in vectors],
        **vectors,
        NumberOfEnergyWindows=1,
        NumberOfDetectors=1,
        NumberOfRotations=1,
        CountsAccumulated=int(counts.sum()),
        EnergyWindowInformationSequence=[new_item(EnergyWindowName="Tc-99m")],
        RadiopharmaceuticalInformationSequence=[],
        DetectorInformationSequence=[detector],
        RotationInformationSequence=[rotation],
        PatientOrientationCodeSequence=[],
        PatientGantryRelationshipCodeSequence=[],
    )


def simulated_study(slices: int) -> Iterator[Dataset]:
    for index, position in enumerate(np.linspace(0.3, 0.7, slices)):
        hu = simulated_chest(float(position), noise_hu=35, seed=index)
        yield ct_image(np.rint(np.maximum(hu, -1024)).astype(np.int16), "Low-dose chest", index + 1)
    yield tomo_image(simulated_spect(size=128, counts_per_view=40_000), "SPECT projections")
