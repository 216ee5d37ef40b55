"""The catalogue of DICOM objects that the tests share, plain and awkward."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.tag import Tag

from quietscan.cli.demo.simulated import ct_image, tomo_image
from quietscan.daemon.dicom.pixels import set_frames, stored_frames
from quietscan.daemon.dicom.values import new_item

FIELD = Path(__file__).resolve().parent.parent / "field"
FIELD_CT = [
    path for path in sorted(FIELD.glob("ct_*.dcm")) if "private_syntax" not in path.name
]  # those to be filtered

NAMES = {
    "ISO_IR 100": "Buc^Jérôme",
    "ISO_IR 101": "Wałęsa^Łucja",
    "ISO_IR 109": "Ħal^Ġużè",
    "ISO_IR 110": "Ķēniņš^Ūdris",
    "ISO_IR 144": "Люксембург^Роза",
    "ISO_IR 127": "قباني^لنزار",
    "ISO_IR 126": "Διονυσιος",
    "ISO_IR 138": "שרון^דבורה",
    "ISO_IR 148": "Çavuşoğlu^Işıl",
    "ISO_IR 166": "นามสกุล^ชื่อ",
    "ISO_IR 13": "ﾔﾏﾀﾞ^ﾀﾛｳ",
    "ISO_IR 192": "Wang^XiaoDong=王^小東",
    "GB18030": "Wang^XiaoDong=王^小东",
    "GBK": "Wang^XiaoDong=王^小东",
    "\\ISO 2022 IR 87": "Yamada^Tarou=山田^太郎=やまだ^たろう",
    "\\ISO 2022 IR 87\\ISO 2022 IR 159": "Mori^Ogai=森^鷗外",
    "\\ISO 2022 IR 149": "Hong^Gildong=洪^吉洞=홍^길동",
    "\\ISO 2022 IR 58": "Zhang^XiaoDong=\x1b$)A张^\x1b$)A小东",  # pydicom does not write this escape itself
    "ISO 2022 IR 100\\ISO 2022 IR 144": "Jérôme^Роза",
}


def noisy_hu(size=64, seed=0, noise_hu=25):
    """A water disc in air."""
    rows, columns = np.indices((size, size)) - size / 2
    clean = np.where(np.hypot(rows, columns) < 0.42 * size, 40, -940)
    return np.rint(clean + np.random.default_rng(seed).normal(0, noise_hu, clean.shape)).clip(-1024).astype(np.int16)


def hounsfield(dataset):
    return dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)


def changed(dataset, **attributes):
    """None removes an attribute."""
    for keyword, value in attributes.items():
        if value is None:
            dataset.pop(keyword, None)
        else:
            setattr(dataset, keyword, value)
    return dataset


def ct(number=1, series="Chest", size=64, **attributes):
    return changed(ct_image(noisy_hu(size, number), series, number), **attributes)


def ct_series(count, series="Chest", size=64, **attributes):
    return [ct(number, series, size, **attributes) for number in range(1, count + 1)]


def phantom_code(diameter_cm):
    code = new_item(CodeValue={16: "113690", 32: "113691"}[diameter_cm], CodingSchemeDesignator="DCM")
    return {"CTDIPhantomTypeCodeSequence": [code]}


def other(number=1, **attributes):
    """An object that no rule matches."""
    return ct(number, "Other", SOPClassUID=uid.SecondaryCaptureImageStorage, Modality="OT", **attributes)


def tomo(views=8, size=32, dtype=np.uint16, mean=20, **attributes):
    counts = np.random.default_rng(0).poisson(mean, (views, size, size)).astype(dtype)
    return changed(tomo_image(counts, "Tomo"), **attributes)


def nm_layout(kind, counts, **axes):
    """`axes` gives each frame vector's length, slowest first, as in `Detector=2, AngularView=6`."""
    dataset = changed(tomo_image(counts, kind), RotationVector=None, AngularViewVector=None, NumberOfRotations=None)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", kind, "EMISSION"]
    positions = list(itertools.product(*(range(1, length + 1) for length in axes.values())))
    for index, (axis, length) in enumerate(axes.items()):
        setattr(dataset, f"{axis}Vector", [position[index] for position in positions])
        if axis not in ("AngularView", "TimeSlice"):
            setattr(dataset, f"NumberOf{axis}s", length)
    dataset.FrameIncrementPointer = [Tag(f"{axis}Vector") for axis in axes]
    return dataset


def enhanced_ct(rescales, sop_class=uid.EnhancedCTImageStorage):
    """The same slice in HU in every frame, stored under each frame's own slope and intercept."""
    stored = np.stack([np.rint((noisy_hu() - intercept) / slope) for slope, intercept in rescales]).astype(np.int16)
    kind = ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]
    traits = {
        "PixelPresentation": "MONOCHROME",
        "VolumetricProperties": "VOLUME",
        "VolumeBasedCalculationTechnique": "NONE",
    }
    per_frame = [
        new_item(PixelValueTransformationSequence=[new_item(RescaleSlope=m, RescaleIntercept=b, RescaleType="HU")])
        for m, b in rescales
    ]
    return changed(
        ct_image(stored, "Enhanced", 1),
        **dict.fromkeys(("RescaleSlope", "RescaleIntercept")),
        **traits,
        SOPClassUID=sop_class,
        ImageType=kind,
        NumberOfFrames=len(rescales),
        SharedFunctionalGroupsSequence=[new_item(CTImageFrameTypeSequence=[new_item(FrameType=kind, **traits)])],
        PerFrameFunctionalGroupsSequence=per_frame,
    )


def compressed(dataset, syntax):
    """A greyscale image in a lossless syntax, by our own encoders."""
    set_frames(dataset, stored_frames(dataset), uid.UID(syntax))
    return dataset


def write(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_all(datasets, folder):
    for index, dataset in enumerate(datasets):
        write(dataset, folder / f"{index:05}.dcm")
    return folder


def source_of(dataset):
    """The UID that one of our derived images was made from; None for any other object."""
    ours = "quietscan" in str(dataset.get("DerivationDescription"))
    return dataset.SourceImageSequence[0].ReferencedSOPInstanceUID if ours else None


def assert_one_derived_series(arrived, sent_uids):
    """Every image is there with its derived image, and each series has exactly one derived series."""
    originals = {dataset.SOPInstanceUID: dataset for dataset in arrived if not source_of(dataset)}
    derived = {dataset.SOPInstanceUID: dataset for dataset in arrived if source_of(dataset)}
    assert set(originals) == set(sent_uids)
    assert sorted(map(source_of, derived.values())) == sorted(sent_uids)
    series = defaultdict(set)
    for dataset in derived.values():
        series[originals[source_of(dataset)].SeriesInstanceUID].add(dataset.SeriesInstanceUID)
    assert all(len(derived_series) == 1 and not derived_series & set(series) for derived_series in series.values())
