"""What the header tells the CT filter: the pixel spacing, wherever it is written, and whether this is a head."""

import numpy as np
import pydicom
import pytest

from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.library import denoise_dataset
from rig.catalogue import FIELD, changed, ct, enhanced_ct, hounsfield


def test_each_frame_takes_its_own_spacing_and_then_the_shared_one():
    image = changed(enhanced_ct([(1, 0)] * 2), PixelSpacing=None)
    image.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence = [new_item(PixelSpacing=[5, 0.7])]
    image.PerFrameFunctionalGroupsSequence[1].PixelMeasuresSequence = [new_item(PixelSpacing=[0.4, 0.5])]
    assert [frame.pixel_mm for frame in slices(image)] == [(5, 0.7), (0.4, 0.5)]


@pytest.mark.parametrize("spacing", [None, [0, 0], [-1, 1], [3, 3]])
def test_a_small_matrix_of_large_or_unknown_pixels_is_left_as_it_is_and_says_so(spacing):
    source = ct(PixelSpacing=spacing)
    result = denoise_dataset(source)
    assert np.array_equal(result.pixel_array, source.pixel_array)
    assert "Pixel Spacing" in result.DerivationDescription


@pytest.mark.parametrize("name", ["ct_coarse_128", "ct_plan_lines"])
def test_anatomy_and_burned_in_lines_are_not_taken_for_noise(name):
    source = pydicom.dcmread(FIELD / "other_images" / f"{name}.dcm")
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
