"""The water-equivalent diameter and SSDE of shapes whose true values are known."""

import numpy as np
import pytest

from quietscan.cli.demo.simulated import ct_image
from quietscan.daemon.denoise.ct_dose import Dosimeter, ssde_mgy
from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.spool.history.scans import MOST_CUT_OFF
from rig.catalogue import changed, phantom_code

SIZE = 256


def dose_of(*ellipses, field_mm=500, outside=None, air_noise=10, **attributes):
    """Each ellipse is its centre, its width and height in mm, and its HU. Later ones cover earlier ones."""
    y, x = (np.indices((SIZE, SIZE)) - (SIZE - 1) / 2) * field_mm / SIZE
    hu = np.full(x.shape, -1000.0)
    for across, down, width, height, value in ellipses:
        hu[np.hypot((x - across) / width, (y - down) / height) < 0.5] = value
    hu += np.random.default_rng(0).normal(0, 1, hu.shape) * np.where(hu > -1000, 20, air_noise)
    if outside:
        hu[np.hypot(x, y) > field_mm / 2] = outside
    attributes = {"PixelSpacing": [field_mm / SIZE] * 2, "CTDIvol": 10.0, **phantom_code(32)} | attributes
    dosimeter = Dosimeter(dataset := changed(ct_image(hu.astype(np.int16), "Axial", 1), **attributes))
    dosimeter.add(next(slices(dataset)))
    return dosimeter.dose


@pytest.mark.parametrize(
    ("ellipses", "diameter_mm"),
    [
        ([(0, 0, 300, 300, 0)], 300),
        ([(30, -20, 100, 100, 0)], 100),
        ([(0, 0, 400, 250, 0), (0, 150, 420, 14, 300)], 316.2),  # above a table
        ([(0, 0, 360, 250, 0), (-80, 0, 120, 180, -800), (80, 0, 120, 180, -800)], 235.5),  # with lungs
        ([(-90, 0, 140, 140, 0), (90, 0, 140, 140, 0)], 198),  # legs
        ([(0, 0, 150, 190, 1000), (0, 0, 136, 176, 0)], 181.8),  # a skull
    ],
)
@pytest.mark.parametrize(("outside", "air_noise"), [(None, 10), (-3024, 10), (None, 0)])
def test_the_diameter_is_that_of_as_much_water(ellipses, diameter_mm, outside, air_noise):
    dose = dose_of(*ellipses, outside=outside, air_noise=air_noise)
    assert dose.diameter_mm == pytest.approx(diameter_mm, rel=0.015) and dose.cut_off == 0


@pytest.mark.parametrize("outside", [None, -1000, -3024])
def test_a_body_that_the_field_cuts_off_is_known_for_that_even_if_lung_is_at_the_edge(outside):
    assert dose_of((0, 0, 420, 300, 0), field_mm=340, outside=outside).cut_off > MOST_CUT_OFF
    heart = (0, 0, 360, 280, 0), (0, 0, 320, 250, -850), (0, 0, 120, 110, 40)
    assert dose_of(*heart, field_mm=180, outside=outside).cut_off > MOST_CUT_OFF


@pytest.mark.parametrize("outside", [None, -3024])
def test_a_chest_in_any_field_is_unknown_or_nearly_right(outside):
    chest = (0, 0, 340, 240, 0), (-80, 0, 120, 170, -850), (80, 0, 120, 170, -850)
    doses = [dose_of(*chest, field_mm=mm, outside=outside) for mm in range(230, 360, 10)]
    known = [dose.diameter_mm for dose in doses if dose.cut_off <= MOST_CUT_OFF]
    assert len(known) >= 3 and known == pytest.approx([216] * len(known), rel=0.06)


def test_the_factors_are_those_in_the_tables_of_report_204():
    tables = {32: {100: 2.57, 200: 1.78, 300: 1.23, 400: 0.85}, 16: {100: 1.27, 200: 0.86, 300: 0.59}}
    for phantom, factors in tables.items():
        assert {mm: round(ssde_mgy(1, mm, phantom, False), 2) for mm in factors} == factors


@pytest.mark.parametrize(
    ("attributes", "factor"),
    [
        ({}, 1.91),
        (phantom_code(16), 0.934),  # a child's chest
        (phantom_code(16) | {"BodyPartExamined": "HEAD"}, 0.828),
        (phantom_code(16) | {"BodyPartExamined": None, "ProtocolName": "HeadSeq"}, 0.828),
        ({"BodyPartExamined": "HEAD"}, None),
        ({"CTDIPhantomTypeCodeSequence": None}, None),
        ({"CTDIvol": 0.0}, None),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.95, -0.31]}, 1.91),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.95, -0.31], "ImageType": ["DERIVED", "SECONDARY", "MPR"]}, None),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, None),
        ({"PixelSpacing": None}, None),
        (
            dict.fromkeys(("CTDIvol", "CTDIPhantomTypeCodeSequence"))
            | {
                "SharedFunctionalGroupsSequence": [
                    new_item(CTExposureSequence=[new_item(CTDIvol=5, **phantom_code(32))])
                ]
            },
            1.91 / 2,
        ),
    ],
)
def test_ssde_goes_by_the_phantom_and_the_part_and_is_never_guessed(attributes, factor):
    assert dose_of((0, 0, 180, 180, 0), **attributes).ssde_mgy == (factor and pytest.approx(10 * factor, rel=0.01))
