"""How an NM object's frames belong together, and which may inform each other."""

import numpy as np
import pydicom
import pytest

from needs import shared
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.nm import caveat, filtered_counts
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.dicom.nm_layout import read_layout
from quietscan.daemon.dicom.nm_resolution import planar_resolution_mm
from quietscan.daemon.dicom.values import new_item
from quietscan.filters.nm import Unordered, aar, whole_counts
from rig.catalogue import changed, nm_layout, write
from rig.nm import studies
from rig.nm.camera import Camera

# Each with the axes along which frames may inform each other.
LAYOUTS = [
    ("STATIC", {"EnergyWindow": 2, "Detector": 2}, set()),
    ("WHOLE BODY", {"EnergyWindow": 1, "Detector": 2}, set()),
    ("DYNAMIC", {"EnergyWindow": 2, "Detector": 2, "Phase": 2, "TimeSlice": 3}, {"Phase", "TimeSlice"}),
    ("GATED", {"EnergyWindow": 2, "Detector": 1, "RRInterval": 2, "TimeSlot": 4}, {"TimeSlot"}),
    ("TOMO", {"EnergyWindow": 2, "Detector": 2, "Rotation": 1, "AngularView": 6}, {"Detector", "AngularView"}),
    ("TOMO", {"AngularView": 6, "EnergyWindow": 2, "Detector": 2}, {"Detector", "AngularView"}),  # interleaved
    (
        "GATED TOMO",
        {"EnergyWindow": 2, "Detector": 2, "TimeSlot": 2, "AngularView": 6},
        {"Detector", "TimeSlot", "AngularView"},
    ),
]


def with_orbit(dataset, views, step_deg, starts_deg, direction="CC"):
    rotation = new_item(StartAngle=starts_deg[0], AngularStep=step_deg, RotationDirection=direction)
    changed(rotation, ScanArc=views * step_deg, NumberOfFramesInRotation=views)
    detectors = [new_item(StartAngle=start, CollimatorType="PARA") for start in starts_deg]
    return changed(dataset, RotationInformationSequence=[rotation], DetectorInformationSequence=detectors)


def two_heads(counts=None):
    """Each takes 12 views over 90°, clockwise."""
    counts = np.zeros((24, 4, 4), np.uint16) if counts is None else counts.astype(np.uint16)
    dataset = nm_layout("TOMO", counts, EnergyWindow=1, Detector=2, Rotation=1, AngularView=12)
    return with_orbit(changed(dataset, PixelSpacing=[5, 5]), 12, 7.5, (45, 315), "CW")


def filtered(folder, dataset, **settings):
    denoise_file(write(dataset, folder / "in.dcm"), folder / "out.dcm", Settings("aar", **settings))
    result = pydicom.dcmread(folder / "out.dcm")
    assert result.NumberOfFrames == dataset.NumberOfFrames
    assert "RescaleSlope" not in result
    return result


def pixels(dataset):
    return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns).astype(int)


@pytest.mark.parametrize(("kind", "axes", "mixing"), LAYOUTS)
def test_a_marker_in_one_frame_reaches_no_other_window_and_only_frames_that_are_read_with_it(
    tmp_path, kind, axes, mixing
):
    shape, dtype = list(axes.values()), [np.uint8, np.uint16, np.int16][len(axes) % 3]
    counts = np.random.default_rng(1).poisson(30, (np.prod(shape), 25, 23)).astype(dtype)
    marked, frame = counts.copy(), len(counts) // 2
    marked[frame, 10:14, 10:14] += 25
    objects = (
        with_orbit(changed(nm_layout(kind, frames, **axes), PixelSpacing=[3, 3]), 6, 30, (0, 180))
        for frames in (counts, marked)
    )
    plain, with_marker = (pixels(filtered(tmp_path, dataset)) for dataset in objects)
    assert np.array_equal(with_marker.sum(axis=(1, 2)), marked.sum(axis=(1, 2)))
    assert plain.std() < (0.8 if kind == "GATED TOMO" else 0.6) * counts.std()
    touched = np.flatnonzero((plain != with_marker).any(axis=(1, 2)))
    positions = np.array(np.unravel_index(touched, shape))
    assert frame in touched
    assert {axis for axis, values in zip(axes, positions, strict=True) if len(set(values)) > 1} <= mixing


def test_saturated_8_bit_frames_keep_their_counts_and_empty_frames_stay_empty(tmp_path):
    counts = np.random.default_rng(2).poisson(250, (4, 32, 32)).clip(0, 255).astype(np.uint8)
    counts[2] = 0
    result = pixels(filtered(tmp_path, nm_layout("TOMO", counts, EnergyWindow=1, Detector=1, AngularView=4)))
    assert np.array_equal(result.sum(axis=(1, 2)), counts.sum(axis=(1, 2)))
    assert result[[0, 1, 3]].min() > 190


def test_each_strength_is_a_series_of_its_own_but_not_for_the_published_method(tmp_path):
    dataset = nm_layout("STATIC", np.random.default_rng(0).poisson(90, (1, 48, 48)).astype(np.uint16), Detector=1)
    results = [filtered(tmp_path, dataset, strength=strength) for strength in ("low", "medium", "high")]
    assert len({result.SeriesInstanceUID for result in results}) == len({result.PixelData for result in results}) == 3
    assert "strength high" in results[2].DerivationDescription
    low, high = (filtered(tmp_path, dataset, method="paper", strength=strength) for strength in ("low", "high"))
    assert (low.SOPInstanceUID, low.PixelData) == (high.SOPInstanceUID, high.PixelData)


def test_frames_are_ordered_by_their_vectors():
    dataset = nm_layout("GATED TOMO", np.zeros((12, 4, 4), np.uint16), AngularView=3, TimeSlot=2, Detector=2)
    (stack,) = read_layout(changed(dataset, AngularViewVector=[3] * 4 + [1] * 4 + [2] * 4))
    assert stack.frames.tolist() == [[4, 8, 0, 5, 9, 1], [6, 10, 2, 7, 11, 3]]
    assert (stack.kind, stack.heads) == ("tomo", (1, 2))


@pytest.mark.parametrize(
    "vectors",
    [
        {"AngularViewVector": [1, 1, 2, 1, 2, 3]},
        {"AngularViewVector": [1, 2, 3]},
        {"AngularViewVector": None},
        {"AngularViewVector": [1, 2, 3, 4, 5, 6], "DetectorVector": None},
        {"DetectorVector": [1, 2]},
        {"NumberOfEnergyWindows": 2, "EnergyWindowVector": None},
        {"TimeSlotVector": [1, 1, 1, 1, 1, 2]},
    ],
)
def test_frames_stand_alone_when_their_vectors_cannot_be_trusted(vectors):
    dataset = nm_layout("TOMO", np.zeros((6, 4, 4), np.uint16), EnergyWindow=1, Detector=2, AngularView=3)
    stacks = read_layout(changed(dataset, **vectors))
    assert sorted((stack.kind, stack.frames.item()) for stack in stacks) == [("unknown", frame) for frame in range(6)]
    assert caveat(dataset).startswith("filtered gently, because ")
    assert " Vector " in caveat(dataset)


def test_a_dynamic_study_is_timed_by_its_phases():
    dataset = nm_layout("DYNAMIC", np.zeros((5, 4, 4), np.uint16), EnergyWindow=1, Detector=1, TimeSlice=5)
    phases = [
        new_item(ActualFrameDuration=2000, PhaseDelay=0, PauseBetweenFrames=0),
        new_item(ActualFrameDuration=60000, PhaseDelay=4000, PauseBetweenFrames=1000),
    ]
    changed(dataset, PhaseVector=[1, 1, 1, 2, 2], TimeSliceVector=[1, 2, 3, 1, 2], PhaseInformationSequence=phases)
    (stack,) = read_layout(dataset)
    assert stack.phases.tolist() == [1, 1, 1, 2, 2]
    assert (stack.starts_s.tolist(), stack.durations_s.tolist()) == ([0, 2, 4, 10, 71], [2, 2, 2, 60, 60])
    assert read_layout(changed(dataset, PhaseInformationSequence=phases[:1]))[0].durations_s is None


def test_the_orbit_follows_the_step_the_direction_and_each_heads_start():
    np.testing.assert_allclose(read_layout(two_heads())[0].angles_deg, (45 - 7.5 * np.arange(24)) % 360)
    dataset = two_heads()
    changed(dataset.RotationInformationSequence[0], RotationDirection="CC", ScanArc=82.5)
    expected = np.r_[45 + 7.5 * np.arange(12), 315 + 7.5 * np.arange(12)] % 360
    np.testing.assert_allclose(read_layout(dataset)[0].angles_deg, expected)


@pytest.mark.parametrize("head_at_top", [True, False])
@pytest.mark.parametrize("position", ["HFS", "HFP", "HFDL", "HFDR", "FFS", "FFP", "FFDL", "FFDR"])
def test_heads_without_a_start_angle_are_placed_by_their_orientation_however_the_patient_lies(position, head_at_top):
    """The gantry always moves alike. The header describes that in the patient's frame, as the standard requires."""
    floor = np.array({"S": (0, 1, 0), "P": (0, -1, 0), "DL": (1, 0, 0), "DR": (-1, 0, 0)}[position[2:]])
    inwards = np.array([0, 0, 1 if position.startswith("HF") else -1])
    gantry = np.radians(30 + 7.5 * np.arange(24))[:, None]
    towards_camera = np.cos(gantry) * floor + np.sin(gantry) * np.cross(floor, inwards)
    column = np.array([0, 0, -1]) if head_at_top else -inwards  # or as the detector has it
    rows = np.cross(towards_camera, column)
    true_deg = np.degrees(np.arctan2(towards_camera[:, 0], towards_camera[:, 1])) % 360

    dataset = changed(two_heads(), PatientPosition=position)
    direction = "CC" if (true_deg[1] - true_deg[0]) % 360 < 180 else "CW"
    changed(dataset.RotationInformationSequence[0], StartAngle=round(true_deg[0]), RotationDirection=direction)
    for head, row in zip(dataset.DetectorInformationSequence, rows[::12], strict=True):
        changed(head, StartAngle=None, ImageOrientationPatient=[*row.round(6), *column.astype(float)])
    np.testing.assert_allclose(np.exp(1j * np.radians(read_layout(dataset)[0].angles_deg - true_deg)), 1, atol=1e-5)


def test_an_orientation_that_contradicts_the_rotations_start_angle_is_not_believed():
    dataset = two_heads()
    for head, row in zip(dataset.DetectorInformationSequence, [(1, 0, 0), (0, 1, 0)], strict=True):
        changed(head, StartAngle=None, ImageOrientationPatient=[*row, 0, 0, -1])
    assert "no head's Image Orientation (Patient) agrees" in caveat(dataset)


@pytest.mark.parametrize("name", ["counts/whole_body_bone", "variety/tomo_no_pixels"])
def test_real_heads_orientations_give_their_start_angles(name):
    heads, dataset = pydicom.dcmread(shared(f"data/nm/{name}.dcm")).DetectorInformationSequence, two_heads()
    dataset.RotationInformationSequence[0].StartAngle = heads[0].StartAngle
    dataset.DetectorInformationSequence = [new_item(ImageOrientationPatient=h.ImageOrientationPatient) for h in heads]
    turned_deg = read_layout(dataset)[0].angles_deg[::12] - [float(head.StartAngle) for head in heads]
    np.testing.assert_allclose(np.exp(1j * np.radians(turned_deg)), 1, atol=1e-4)


def test_an_empty_collimator_type_and_a_conventional_czt_camera_get_the_full_filter():
    dataset = changed(two_heads(), ManufacturerModelName="Tandem_870_CZT")
    changed(dataset.DetectorInformationSequence[0], CollimatorType="")
    changed(dataset.DetectorInformationSequence[1], CollimatorType=None)
    assert caveat(dataset) == ""


@pytest.mark.parametrize(
    ("place", "attributes", "named"),
    [
        ("object", {"RotationInformationSequence": None}, "Rotation Information Sequence"),
        ("object", {"DetectorInformationSequence": None}, "Detector Information Sequence"),
        ("object", {"NumberOfDetectors": 3}, "Number of Detectors"),
        ("object", {"NumberOfRotations": 2}, "Number of Rotations"),
        ("object", {"ManufacturerModelName": "D-SPECT"}, "Model Name"),
        ("object", {"ManufacturerModelName": "Discovery NM 530c"}, "Model Name"),
        ("object", {"PixelSpacing": None}, "Pixel Spacing"),
        ("object", {"PixelSpacing": [0, 0]}, "Pixel Spacing"),
        ("rotation", {"AngularStep": None}, "Angular Step"),
        ("rotation", {"AngularStep": 15}, "Scan Arc"),
        ("rotation", {"AngularStep": 45, "ScanArc": None}, "more than a turn"),
        ("rotation", {"AngularStep": 90 / 1e4, "ScanArc": None}, "fewer than 12 angles"),
        ("rotation", {"RotationDirection": ""}, "Rotation Direction"),
        ("rotation", {"NumberOfFramesInRotation": 24}, "Number of Frames in Rotation"),
        ("rotation", {"StartAngle": 100}, "the rotation's Start Angle"),
        ("head", {"StartAngle": None}, "neither Start Angle nor Image Orientation"),
        ("head", {"StartAngle": 45}, "Start Angle is the same"),
        ("head", {"CollimatorType": "FANB"}, "Collimator Type"),
        ("head", {"CollimatorType": "", "FocalDistance": 450}, "Focal Distance"),
        ("head", {"GantryDetectorTilt": 15}, "Tilt"),
        ("head", {"ZoomCenter": [40, 0]}, "Zoom Center"),
        ("head", {"CenterOfRotationOffset": 60}, "Center of Rotation Offset"),
        ("head", {"ImageOrientationPatient": [0, 0, 1, 1, 0, 0]}, "Image Orientation"),
    ],
)
def test_an_orbit_that_is_missing_contradictory_or_not_parallel_is_filtered_gently_and_says_why(
    place, attributes, named
):
    counts = np.random.default_rng(0).poisson(20, (24, 8, 8))
    dataset = two_heads(counts)
    places = {"rotation": dataset.RotationInformationSequence[0], "head": dataset.DetectorInformationSequence[1]}
    changed(places.get(place, dataset), **attributes)
    assert named in caveat(dataset)
    gentle = whole_counts(aar(counts, acquisition=Unordered()), maximum=65535)
    np.testing.assert_array_equal(filtered_counts(dataset, counts, "adaptive"), gentle)


@pytest.mark.parametrize(
    ("attributes", "head", "resolution_mm"),
    [
        ({"PatientAge": "045Y"}, {"CollimatorGridName": "LEGP", "ZoomFactor": [1.14, 1.14]}, None),
        ({}, {"CollimatorGridName": "lehr"}, 7),
        ({}, {"CollimatorGridName": "LEUHR"}, 5),
        ({}, {"CollimatorType": "PINH"}, 5),
        ({}, {"ZoomFactor": [2, 2]}, 6),
        ({"PatientAge": "004Y"}, {"CollimatorGridName": "LEHR"}, 6),
        ({"PatientAge": "018M"}, {}, 6),
        ({"PatientBirthDate": "20190301", "StudyDate": "20240101"}, {}, 6),
        ({"PatientBirthDate": "19590301", "StudyDate": "20240101", "ProtocolName": "Bone feet first"}, {}, None),
        ({"BodyPartExamined": "THYROID"}, {}, 6),
        ({"BodyPartExamined": "CHEST", "StudyDescription": "Parathyroid scan"}, {}, 6),
    ],
)
def test_a_header_that_suggests_fine_detail_widens_the_band(attributes, head, resolution_mm):
    counts = np.random.default_rng(0).poisson(20, (1, 32, 32)).astype(np.uint16)
    dataset = changed(nm_layout("STATIC", counts, Detector=1), PixelSpacing=[2, 2.4], **attributes)
    changed(dataset.DetectorInformationSequence[0], **head)
    assert planar_resolution_mm(dataset) == resolution_mm
    wanted = whole_counts(aar(counts, pixel_mm=2.4, resolution_mm=resolution_mm), maximum=65535)
    np.testing.assert_array_equal(filtered_counts(dataset, counts, "adaptive"), wanted)


def test_lesions_survive_the_node_when_two_heads_share_a_partial_arc(tmp_path):
    study = studies.spect(Camera(45 - 7.5 * np.arange(24), 48, 5, (80, 110)))
    before = study.acquire()
    after = [pixels(filtered(tmp_path, two_heads(counts))) for counts in before]
    assert min(study.kept(before, after).values()) > 0.9
    assert study.error(before[0], after[0]) < 0.65


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("counts/tomo_cardiac", True),
        ("counts/tomo_phantom_two_heads", False),  # two heads' views, all marked as the first's
        ("variety/gated_tomo_no_pixels", False),  # a converging collimator
    ],
)
def test_real_orbits_are_recognised(name, known):
    stacks = read_layout(pydicom.dcmread(shared(f"data/nm/{name}.dcm")))
    assert all((stack.angles_deg is not None) == known for stack in stacks)
