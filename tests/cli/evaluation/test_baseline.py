"""Constancy tests: whatever the baseline leads one to expect is compared, or is named on the first page."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from pydicom import dcmread
from scipy import ndimage

from needs import shared
from quietscan.cli.terminal import CommandError
from rig.catalogue import nm_layout, write_all
from rig.phantoms import RODS, Scanner, body, commissioning_scans, planar

SCANNER, TASK = Scanner(pixel_mm=1, side=160), ["5:-25"]


def phantom(rods=RODS, scanner=SCANNER, seed=1, uniform_hu=0, name="Rods", **attributes):
    attributes = {"DeviceSerialNumber": "1"} | attributes
    return scanner.modules(name, [(6, rods, 50), (5, (), uniform_hu)], seed, **attributes)


@pytest.fixture(scope="module")
def baseline(evaluated, no_ct_filter, tmp_path_factory):
    scans = phantom(seed=0) + body("Liver", 20, range(6))
    return evaluated(write_all(scans, tmp_path_factory.mktemp("baseline")), task=TASK).json


@pytest.fixture
def again(run, baseline, tmp_path):
    return lambda scans, task=TASK: run(write_all(scans, tmp_path / "in"), task=task, baseline=baseline)


def changes(done):
    return {row["what"]: row["change"].get("input") for row in done.figures["ct"][0]["baseline"]["rows"]}


def test_a_phantom_that_was_turned_end_for_end_and_about_its_axis_passes_with_its_numbers(again):
    done = again(phantom([(y, x, *rest) for x, y, *rest in RODS])[::-1])
    (series,) = done.figures["ct"]
    assert series["baseline"]["match"] == "the same protocol"
    assert done.figures["result"]["medium"] == "pass"
    contrasts = {insert["insert"]: insert["contrast_hu"] for insert in series["phantom"]["inserts"]}
    assert [contrasts[number] for number in (1, 2, 3, 4)] == pytest.approx([rod[3] for rod in RODS], abs=5)
    assert "Its CT 2 had no match here" in done.first_page  # a patient is not expected again


def test_rods_that_moved_fail_by_as_much_as_they_moved_and_the_scanner_is_blamed(again):
    moves = 10, -60, 0, 80  # the last from darker than its surroundings to brighter
    done = again(phantom([(*rod[:3], rod[3] + move) for rod, move in zip(RODS, moves, strict=True)]))
    assert [changes(done)[f"Insert {number} (HU)"] for number in (1, 2, 3, 4)] == pytest.approx(moves, abs=1.5)
    assert set(done.figures["result"].values()) == set(done.figures["constancy"]["result"].values()) == {"fail"}
    assert set(done.figures["commissioning"]["result"].values()) == {"pass"}
    assert f"{changes(done)['Insert 4 (HU)']:+.1f} HU (" in done.first_page
    assert "The scanner is what changed" in done.first_page
    assert "Insert 4 (HU); Insert 2 (HU); Insert 1 (HU)." in done.first_page


def water(levels=(0,) * 5, tilt_hu=0, axis=1, seed=1, **attributes):
    scans = SCANNER.modules("Water", [(1, (), level) for level in levels], seed, **attributes)
    for scan in scans:
        shading = np.rint(tilt_hu * (np.indices((160, 160))[axis] - 80) / 55)
        scan.PixelData = (scan.pixel_array + shading).astype(np.int16).tobytes()
    return scans


@pytest.fixture(scope="module")
def water_baseline(evaluated, no_ct_filter, tmp_path_factory):
    scans = water(tilt_hu=5, seed=0, CTDIvol=10)
    return evaluated(write_all(scans, tmp_path_factory.mktemp("water")), task=TASK).json


@pytest.mark.parametrize(
    ("scan", "result", "named"),
    [
        (
            {"levels": (0, 0, 12, 12, 12)},
            "incomplete",
            r"Plain material in slices \d to \d \(HU\), at medium: \+1[12]\.\d HU",
        ),
        ({"levels": (0, 0, 10, 0, 0)}, "incomplete", r"Plain material in slice 3 \(HU\), at medium: \+(9|10)\."),
        ({"tilt_hu": 13}, "fail", r"scanner is what changed.*Uniformity: \w+ region"),
        ({"axis": 0, "CTDIvol": 11.8}, "pass", r"dose differs by \+18%"),
        ({"levels": (0,)}, "pass", r"Weak evidence. These constancy figures pass.*\(no interval\)"),
    ],
    ids=["most slices", "one slice", "shading", "turned, at another dose", "a single slice"],
)
def test_water_is_judged_in_every_slice_and_region(run, water_baseline, tmp_path, scan, result, named):
    done = run(write_all(water(**{"tilt_hu": 5} | scan), tmp_path / "in"), task=TASK, baseline=water_baseline)
    assert done.figures["constancy"]["result"]["medium"] == result
    assert re.search(named, done.first_page)


def test_a_scan_that_also_covers_a_module_nearer_to_water_does_not_fail(run, no_ct_filter, tmp_path):
    first = run(write_all(water((12,) * 4), tmp_path / "then"), "then", task=TASK)
    done = run(write_all(water((12,) * 4 + (0,) * 4, seed=2), tmp_path / "now"), task=TASK, baseline=first.json)
    assert set(done.figures["constancy"]["result"].values()) == {"incomplete"}
    assert "another material (-12 HU)" in done.first_page


def test_more_noise_is_the_scanners_change(again):
    done = again(phantom(scanner=Scanner(noise_hu=12.5, pixel_mm=1, side=160)))
    assert changes(done)["SD in squares (HU)"] == pytest.approx(25, abs=4)
    assert "SD in squares (HU)" in done.figures["ct"][0]["baseline"]["scanner_changed"]


def test_a_changed_filter_is_not_blamed_on_the_scanner(again, ct_filter):
    ct_filter(0.6)
    done = again(phantom())
    assert done.figures["result"]["medium"] == "fail"
    assert "The filter's effect changed" in done.first_page
    assert "The scanner is what changed" not in done.words


@pytest.mark.parametrize(
    ("scans", "task", "named"),
    [
        (lambda: phantom(RODS[2:]), TASK, "CT 1: the baseline's inserts 1 and 2 could not be found"),
        (lambda: phantom(()), TASK, "Nothing here is like the baseline's CT 1"),
        (lambda: phantom(uniform_hu=90), TASK, "the uniform regions are of another material (+90 HU)"),
        (lambda: phantom()[:6], TASK, "it was measured among the inserts, and the baseline's in a plain module"),
        (phantom, ["8:-10"], "could not be compared: d′: 5 mm disc of -25 HU"),
        (lambda: phantom() + SCANNER.series("New", 2, KVP=80), TASK, "the baseline's CT 1, its kV is 80, not"),
        (lambda: phantom(DeviceSerialNumber="2", uniform_hu=6), TASK, "it is from another scanner"),
        (lambda: phantom(scanner=Scanner(pixel_mm=1.25, side=160)), TASK, "pixel size in mm is 1.25, not 1"),
        (lambda: body("Other", 20, range(6), seed=1, KVP=80), TASK, "nothing was compared"),
        (lambda: phantom(seed=0), TASK, "Nothing here is like the baseline's CT 2"),
    ],
    ids=[
        "two rods",
        "every rod",
        "another module",
        "no plain module",
        "a task",
        "another protocol",
        "another scanner",
        "another field of view",
        "no match",
        "some of the same files",
    ],
)
def test_what_could_not_be_compared_leaves_the_record_incomplete_and_is_named(again, scans, task, named):
    done = again(scans(), task)
    assert set(done.figures["result"].values()) == {"incomplete"}
    assert named in done.first_page
    assert named in done.out
    assert "changed." not in done.first_page


def test_an_unchanged_phantom_is_constant_though_the_filter_is_not_accepted(run, baseline, tmp_path):
    (tmp_path / "site.yaml").write_text("min_ct_finding_kept: 1.5")
    done = run(write_all(phantom(), tmp_path / "in"), task=TASK, baseline=baseline, tolerances=tmp_path / "site.yaml")
    assert re.search("CT commissioning.*?FAILFAILFAIL CT constancy.*?passpasspass", done.first_page)
    assert "Constancy. Result by strength: low pass, medium pass, high pass" in done.out


def test_noise_that_varies_between_two_slices_is_not_the_scanners_change(again):
    louder = [Scanner(noise_hu, pixel_mm=1, side=160).modules("Rods", [(1, (), 0)], 5)[0] for noise_hu in (11, 13)]
    scans = phantom()[:8]
    for scan, other in zip(scans[6:], louder, strict=True):
        scan.PixelData = other.PixelData
    for number, scan in enumerate(scans):
        scan.ImagePositionPatient = [0, 0, 4 * number]
    done = again(scans)
    assert changes(done)["SD in squares (HU)"] == pytest.approx(20, abs=5)
    assert done.figures["constancy"]["result"]["medium"] == "incomplete"
    (row,) = (row for row in done.figures["ct"][0]["baseline"]["rows"] if row["what"] == "SD in squares (HU)")
    low, high = (1 + end / 100 for end in row["intervals"]["input"])
    assert low > 0 and low * high == pytest.approx((1 + row["change"]["input"] / 100) ** 2)
    assert "The scanner is what changed" not in done.words
    assert re.search(r"SD in squares \(HU\), at medium: \+\d.*To settle it, scan more slices", done.first_page)


def test_real_rods_that_moved_fail_since_their_slices_are_paired(run, no_ct_filter, tmp_path):
    """Along this air rod the CT number changes by 7 HU in three slices."""
    scans = [dcmread(path) for path in sorted(shared("data/ct/phantoms/catphan_rods").iterdir())]
    first = run(write_all(scans, tmp_path / "then"), "then", task=TASK)
    for scan in scans:
        stored = scan.pixel_array
        is_air = ndimage.binary_fill_holes(stored > 500) & (stored < 500)
        scan.set_pixel_data(stored + np.array(10 * is_air, stored.dtype), "MONOCHROME2", scan.BitsStored)
    done = run(write_all(scans, tmp_path / "now"), task=TASK, baseline=first.json)
    assert "Insert 1 (HU)" in done.figures["ct"][0]["baseline"]["scanner_changed"]
    assert "±4 HU +10.0 HU (+8." in done.first_page


@pytest.mark.parametrize(
    ("number", "figures"),
    [
        (1, {"Node's noise estimate (HU)", "Error by count splitting", "Kept: 3 mm, +100 HU in soft tissue"}),
        (2, {"SD in squares (HU)", "Insert 4 (HU)", "Insert 3 f50 (/mm)", "d′: 8 mm disc of -10 HU", "Kept: spot"}),
        (3, {"Mean frequency (/mm)", "Insert 4 (HU)", "Insert 3 f50 (/mm)", "Kept: calcification", "Kept: spot"}),
    ],
)
def test_the_json_of_an_earlier_release_opens_whole(run, no_ct_filter, nm_filter, tmp_path, number, figures):
    path = Path(__file__).with_name(f"format_{number}.json")
    done, then = run(write_all(commissioning_scans(), tmp_path / "in"), baseline=path), json.loads(path.read_text())
    assert done.figures["baseline"]["compared"] == ["CT 1", "CT 2", "NM 1"]
    assert figures <= {
        row["what"] for one in done.figures["ct"] + done.figures["nm"] for row in one["baseline"]["rows"]
    }
    assert set(done.figures["result"].values()) == {"pass"}
    assert ("the older baseline lacks uniformity" in done.first_page) == (number > 1)
    assert lost_keys(then, done.figures) == ["ct.technique.kernel"] * (number < 3)  # which was "None"


def test_a_baseline_that_took_faint_spheres_for_noise_is_compared_like_with_like(run, no_ct_filter, tmp_path):
    scans = Scanner(4, pixel_mm=1, side=160).series("Rods", 4, rods=[*RODS, (8, 5, 7, 18), (-20, 14, 7, 18)])
    then = run(write_all(scans, tmp_path / "in"), "then", task=TASK)
    (series,) = then.figures["ct"]
    for name, sd_hu in series["phantom"].pop("sd_over_faint_objects_hu").items():
        assert sd_hu > 1.1 * series["versions"][name]["spectrum"]["sd_hu"]
        series["versions"][name]["spectrum"] |= {"sd_hu": sd_hu, "mean_frequency_per_mm": 0.1}
    series["phantom"] |= {"levels": [], "uniformity": {}}
    then.json.write_text(json.dumps(then.figures))
    done = run(tmp_path / "in", task=TASK, baseline=then.json)
    assert set(done.figures["constancy"]["result"].values()) == {"pass"}
    assert "lacks uniformity, and a mean frequency and d′" in done.first_page


def test_a_new_nm_scan_is_said_not_to_be_judged(run, nm_filter, tmp_path):
    then = run(write_all([nm_layout("STATIC", planar(1, 15, 128))], tmp_path / "then"), "then")
    done = run(write_all([nm_layout("STATIC", planar(1, 16, 128))], tmp_path / "now"), baseline=then.json)
    assert re.search("new scan is for CT phantoms.*nothing was judged.*Judged: 0 of 1", done.first_page)


def lost_keys(then, now, path=""):
    if isinstance(then, list) and then and now:
        return lost_keys(then[0], now[0], path)
    if not isinstance(then, dict):
        return []
    inner = (lost_keys(value, now[key], f"{path}{key}.") if key in now else [path + key] for key, value in then.items())
    return [key for keys in inner for key in keys]


@pytest.mark.parametrize(
    ("content", "message"),
    [(text, "not the figures of an earlier run") for text in ("", "[]", '{"ct": [{}], "nm": []}', '{"ct": 3}', "<p>")]
    + [('{"format": 5}', "written by a later release")],
)
def test_a_baseline_that_cannot_be_read_is_refused_before_the_work(run, tmp_path, content, message):
    (tmp_path / "old.json").write_text(content)
    with pytest.raises(CommandError, match=message):
        run(tmp_path / "no scans", baseline=tmp_path / "old.json")
