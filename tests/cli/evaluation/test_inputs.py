"""Every file is accounted for, a false reference is refused, and bad options get a clear error."""

import os
import shutil
from functools import partial

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from quietscan.cli.evaluation.technique import exposure
from quietscan.cli.terminal import CommandError
from quietscan.cli.workers import Failure, Workers
from rig.catalogue import ct, other, write, write_all
from rig.phantoms import body

pytestmark = pytest.mark.usefixtures("ct_filter")


def test_every_file_is_accounted_for_by_kind_and_series_and_none_stops_the_report(run, tmp_path):
    folder = write_all([*body("Low", 30, range(6), SeriesNumber=7), other(SeriesNumber=9)], tmp_path / "in")
    shutil.copy(folder / "00000.dcm", folder / "again.dcm")
    os.truncate(folder / "00001.dcm", 3000)
    (corrupt,) = body("Low", 30, [9], SeriesNumber=7, PixelData=encapsulate([b"\xff\x4f\xff\x51 nonsense\xff\xd9"]))
    corrupt.file_meta.TransferSyntaxUID = uid.JPEG2000Lossless
    write(corrupt, folder / "corrupt.dcm")
    (folder / "notes.txt").write_text("hello")
    (folder / "stub.dcm").write_bytes(bytes(128) + b"DICM\x02\x00\x10")
    done = run(folder, slices=2)
    rows = {
        row.pop("label"): {k: v for k, v in row.items() if v and k != "left_out"}
        for row in done.figures["files"]["by_series"]
    }
    assert rows == {
        "CT 1": {"series": "7", "files": 8, "eligible": 5, "duplicate": 1, "damaged": 1, "undecodable": 1},
        "Other 1": {"series": "9", "files": 1, "passed_through": 1},
        "No series": {"files": 2, "damaged": 1, "not_dicom": 1},
    }
    assert done.figures["ct"][0]["slices"] == 5
    assert sum(done.figures["left_out"].values()) == 6
    assert "3 damaged or not measurable" in done.words
    assert "CT 1: 1 left out, because it is a duplicate" in done.words
    assert all(name in done.err for name in ("00001.dcm", "corrupt.dcm", "stub.dcm", "again.dcm"))
    assert f'CT 1: 8 files in {folder}, series 7 "Low" {corrupt.SeriesInstanceUID}' in done.out


def test_a_slice_on_which_the_filter_fails_is_reported_and_nothing_passes(run, tmp_path, ct_filter):
    ct_filter(lambda hu: hu if hu[32, 20] < 200 else 1 / 0)
    done = run(write_all(body("Low", 5, [1, 2, 50]), tmp_path / "in"))
    assert done.figures["files"]["not_measured"] == 1
    assert done.figures["ct"][0]["slices_measured"] == 2
    assert set(done.figures["result"].values()) == {"incomplete"}
    assert "ZeroDivisionError" in done.err


def test_a_job_that_crashes_its_process_costs_only_its_own_result():
    with Workers() as workers:
        first, (crashed, last) = workers.run("", [partial(abs, -1)], [partial(os._exit, 1), partial(abs, -2)])
    assert first == [1]
    assert isinstance(crashed, Failure)
    assert last == 2


def test_references_are_matched_before_slices_are_sampled_and_are_described(run, tmp_path):
    low = write_all([*body("Low", 30, range(20)), *body("Alone", 30, [40])], tmp_path / "low")
    full = write_all(body("Full", 0, [0, 30], CTDIvol=21.5, SeriesNumber=44), tmp_path / "full")
    done = run(low, reference=full, slices=1)
    assert [series["slices_with_reference"] for series in done.figures["ct"]] == [1, 0]
    inside = np.pi * 27**2 / 64**2
    assert done.figures["ct"][0]["versions"]["input"]["psnr_db"] == pytest.approx(
        10 * np.log10(400**2 / 30**2 / inside), abs=0.3
    )
    assert "Reference: series 44" in done.words
    assert "CTDIvol 21.50 mGy" in done.words
    assert done.words.count("This series has no reference") == 1
    assert "No reference for 19 slices of 20 in CT 1; 1 slice of 1 in CT 2." in done.first_page


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (body("Full", 5, [1], seed=1, PatientID="someone else"), "another patient's, by its patient ID"),
        (body("Full", 5, [1], seed=1, fat_at=-10), "other anatomy"),
        (body("Low", 30, [1]), "a copy of the input"),
        (body("New UIDs", 30, [1]), "a copy of the input"),
        (body("Requantised", 29, [1], RescaleIntercept=1), "a copy of the input"),
        (body("Full", 5, [2], seed=1), "no slice matches"),
        (body("A", 5, [1], seed=1) + body("B", 5, [1], seed=2), "are both at the position"),
    ],
)
def test_a_false_reference_is_refused(run, tmp_path, reference, message):
    with pytest.raises(CommandError, match=message):
        run(write_all(body("Low", 30, [1]), tmp_path / "low"), reference=write_all(reference, tmp_path / "full"))
    assert not (tmp_path / "report.html").exists()


def test_a_reference_refused_for_one_series_is_named_on_the_page(run, tmp_path):
    low = write_all(body("Low", 30, [1]) + body("Other", 30, [1], PatientID="someone else"), tmp_path / "low")
    done = run(low, reference=write_all(body("Noisier", 60, [1], seed=1), tmp_path / "full"))
    assert [series["slices_with_reference"] for series in done.figures["ct"]] == [1, 0]
    assert "was refused, because it is another patient" in done.words
    assert "may have been swapped" in done.words


@pytest.mark.parametrize(
    ("keyword", "label", "values"),
    [
        ("SliceThickness", "thickness_mm", ["4", "7"]),
        ("ConvolutionKernel", "kernel", ["B", "D"]),
        ("KVP", "kv", ["80", "140"]),
    ],
)
def test_a_series_of_two_techniques_is_recorded_as_two(run, tmp_path, keyword, label, values):
    scans = body("Head", 10, [1, 2], **{keyword: values[0]}) + body("Head", 10, [3], **{keyword: values[1]})
    done = run(write_all(scans, tmp_path / "in"))
    assert [(one["technique"][label], one["slices"]) for one in done.figures["ct"]] == [(values[0], 2), (values[1], 1)]
    assert f"CT 1: 2 files in {tmp_path}/in" in done.out


def test_the_page_shows_no_placeholder_and_no_long_fraction(run, tmp_path):
    scan = ct(SeriesNumber=0, ConvolutionKernel="None", SliceThickness="1.98849010467529", PixelSpacing=[1.5, 1.5])
    done = run(write(scan, tmp_path / "a.dcm"))
    assert "CT 1 phantom, 1.99 mm" in done.first_page
    assert "None" not in done.words
    assert "CT 1: filtered gently or not at all" in done.first_page


@pytest.mark.parametrize(
    ("stated", "pitch", "mas"),
    [(4684, None, 228), (10, None, 228), (285, 0.8, 285), (2533, 0.09, 2533), (None, None, 228)],
)
def test_a_stated_exposure_far_from_current_times_time_is_not_taken_for_mas(stated, pitch, mas):
    header = ct(XRayTubeCurrent=400, ExposureTime=570, Exposure=stated, SpiralPitchFactor=pitch)
    assert exposure(header)["mas"] == mas


def test_a_short_patient_id_blanks_no_figure(run, tmp_path):
    scan = ct(PatientID="3", SeriesNumber=3, SliceThickness=3, ManufacturerModelName="Scope 3")
    technique = run(write(scan, tmp_path / "a.dcm")).figures["ct"][0]["technique"]
    assert (technique["series"], technique["thickness_mm"], technique["model"]) == ("3", "3", "Scope 3")


@pytest.mark.parametrize(("part", "window"), [("ABDOMEN", "Soft-tissue"), (None, "Soft-tissue"), ("HEAD", "Brain")])
def test_a_narrow_window_does_not_make_a_head(run, tmp_path, part, window):
    done = run(write_all(body("Liver", 10, [1], BodyPartExamined=part, WindowWidth=150), tmp_path / "in"))
    assert f"{window} window" in done.words


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("max_ct_shift: 2", 'did you mean "max_ct_shift_hu"'),
        ("min_ct_finding_kept: 80", "write a share"),
        ("max_ct_shift_hu: 2 HU", "with no unit"),
        ("max_ct_shift_hu: nan", "with no unit"),
        ("max_ct_shift_hu: 2\nmax_ct_shift_hu: 20", 'line 2: "max_ct_shift_hu" is given twice'),
        ("max_ct_shift_hu:", "has no value"),
        ("- 2", "one tolerance a line"),
        ("a: [", "not YAML"),
    ],
)
def test_a_mistake_in_the_tolerances_is_named(run, tmp_path, content, message):
    (tmp_path / "site.yaml").write_text(content)
    with pytest.raises(CommandError, match=message):
        run(tmp_path / "no scans", tolerances=tmp_path / "site.yaml")


def test_nothing_is_overwritten_and_unusable_input_is_named(run, tmp_path):
    write(ct(), tmp_path / "scan.html")
    for options, message in (
        ({"name": "scan"}, "would be overwritten"),
        ({"baseline": tmp_path / "report.json"}, "named for both the baseline and the figures"),
        ({"task": ["5"]}, "--task 5: write a diameter"),
        ({}, "no CT or NM image that a filter takes; 1 left out"),
    ):
        with pytest.raises(CommandError, match=message):
            run(write_all([other()], tmp_path / "in"), **options)
