"""What the header tells the CT filter: the pixel spacing, wherever it is written, and whether this is a head."""

import numpy as np
import pydicom
import pytest

from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.library import NotEligible, denoise_dataset
from rig.catalogue import FIELD, changed, ct, ct_series, enhanced_ct, hounsfield
from rig.scripted import send


def test_each_frame_takes_its_own_spacing_and_then_the_shared_one():
    image = changed(enhanced_ct([(1, 0)] * 2), PixelSpacing=None)
    image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [new_item(PixelSpacing=[5, 0.7])]
    image.PerFrameFunctionalGroupsSequence[1].PixelMeasuresSequence = [new_item(PixelSpacing=[0.4, 0.5])]
    assert [frame.pixel_mm for frame in slices(image)] == [(5, 0.7), (0.4, 0.5)]


def with_frame_spacings(*spacings):
    image = changed(enhanced_ct([(1, 0)] * len(spacings)), PixelSpacing=None)
    for groups, spacing in zip(image.PerFrameFunctionalGroupsSequence, spacings, strict=True):
        groups.PixelMeasuresSequence = [new_item(PixelSpacing=spacing)]
    return image


TOO_COARSE = {
    "no spacing": ct(size=256, PixelSpacing=None),
    "unusable spacing": ct(PixelSpacing=[0, 0]),
    "large pixels": ct(PixelSpacing=[1.8, 1.8]),
    "a thick reformat of large pixels": ct(PixelSpacing=[5, 1.5]),
    "a few pixels": ct(size=12),
    "every frame": with_frame_spacings([3, 3], [2, 2]),
    "from the field": pydicom.dcmread(FIELD / "other_images/ct_coarse_128.dcm"),
}


@pytest.mark.parametrize("source", TOO_COARSE.values(), ids=TOO_COARSE)
def test_what_the_header_shows_would_not_change_is_passed_through(source):
    with pytest.raises(NotEligible) as raised:
        denoise_dataset(source)
    assert raised.value.reason == "too_coarse"
    assert not np.array_equal(denoise_dataset(source, method="paper").pixel_array, source.pixel_array)


@pytest.mark.parametrize(
    "source",
    [ct(size=384, PixelSpacing=None), ct(PixelSpacing=[1.6, 1.6]), with_frame_spacings([3, 3], [0.7, 0.7])],
    ids=["no spacing", "large pixels", "one frame"],
)
def test_what_is_just_fine_enough_is_filtered_gently_and_says_so(source):
    result = denoise_dataset(source)
    assert not np.array_equal(result.pixel_array, source.pixel_array)
    assert any(
        "Pixel Spacing" in str(each.value) for each in result.iterall() if each.keyword == "DerivationDescription"
    )


def test_burned_in_lines_are_not_taken_for_noise():
    source = pydicom.dcmread(FIELD / "other_images/ct_plan_lines.dcm")
    assert abs(hounsfield(denoise_dataset(source)) - hounsfield(source)).max() <= 1


@pytest.mark.parametrize(
    ("attributes", "is_head"),
    [
        ({"BodyPartExamined": "BRAIN"}, True),
        ({"BodyPartExamined": None, "SeriesDescription": "Head_5.0 H31s"}, True),
        ({"BodyPartExamined": None, "AnatomicRegionSequence": [new_item(CodeMeaning="Head")]}, True),
        ({"BodyPartExamined": "CHEST", "SeriesDescription": "Chest, head first"}, False),
        ({"BodyPartExamined": None, "ProtocolName": "Head to thigh"}, False),
    ],
)
def test_the_body_part_or_else_the_description_names_a_head(attributes, is_head):
    assert next(slices(ct(**attributes))).named_head == is_head


def test_the_node_delivers_only_the_originals_of_a_series_that_is_too_coarse(stand):
    pacs, images = stand.pacs().start(), ct_series(3, PixelSpacing=[3, 3])
    node = stand.node(pacs).start()
    send(node, images)
    assert node.settle() == []
    assert {image.SOPInstanceUID for image in pacs.datasets()} == {image.SOPInstanceUID for image in images}
    assert "too_coarse" in node.run("history", "--json").stdout


def test_an_image_whose_noise_is_left_says_so():
    rng = np.random.default_rng(0)
    streaks = rng.normal(1064, 20, (128, 1)) + rng.normal(0, 1, (128, 128))
    source = ct(size=128, PixelSpacing=[0.7, 0.7], PixelData=streaks.astype("<i2").tobytes(), RescaleIntercept=-1024)
    derived = denoise_dataset(source)
    assert np.array_equal(derived.pixel_array, source.pixel_array)
    assert "left unchanged" in derived.DerivationDescription
