"""Phantoms and dose, on simulations whose true figures are known."""

import re
from itertools import combinations

import numpy as np
import pytest
from pydicom import dcmread

from needs import shared
from quietscan.cli.evaluation import inventory, survey
from quietscan.cli.evaluation.ct_jobs import source_of
from quietscan.filters.ct.measures.layout import find_layout
from quietscan.filters.ct.measures.section import section_of
from rig.catalogue import write_all
from rig.phantoms import RODS, Scanner, body


def at_doses(folder, noise_by_dose, **attributes):
    scans = [
        Scanner(noise_hu, pixel_mm=1, side=160).series(
            f"{dose} mGy", 3, seed, CTDIvol=dose, Exposure=10 * dose, **attributes
        )
        for seed, (dose, noise_hu) in enumerate(noise_by_dose.items())
    ]
    return write_all([image for series in scans for image in series], folder)


def test_a_phantoms_figures_before_and_after_a_known_filter_are_those_of_theory(run, ct_filter, tmp_path):
    ct_filter(1)
    scanner = Scanner()
    done = run(
        write_all(scanner.series("Rods", 12, BodyPartExamined="HEAD", CTDIvol=12.5, Exposure=180), tmp_path / "in")
    )
    (series,) = done.figures["ct"]
    assert series["subject"] == "phantom"
    assert "Brain window" not in done.words
    assert "CTDIvol 12.50 mGy · 180 mAs" in done.words
    assert done.page.count("<circle") == 2 * len(RODS)
    assert "<rect" in done.page
    inserts = series["phantom"]["inserts"]
    for name, f50 in (("input", scanner.f50), ("medium", Scanner(blur_mm=np.hypot(0.7, 0.8)).f50)):
        assert [i["versions"][name]["hu"] for i in inserts] == pytest.approx([50 + rod[3] for rod in RODS], abs=1.5)
        assert [i["versions"][name]["f50_per_mm"] for i in inserts[:3]] == pytest.approx([f50] * 3, rel=0.04)
    assert len(series["phantom"]["tasks"]) == 3
    for task in series["phantom"]["tasks"]:
        before, after = (scanner.d_prime(task["diameter_mm"], task["contrast_hu"], blur) for blur in (0, 0.8))
        low, high = task["versions"]["input"]["d_prime_interval"]
        assert 0.98 * low < before < 1.02 * high < 1.2 * before
        assert task["versions"]["medium"]["gain"] == pytest.approx(after / before, rel=0.03)
    assert series["result"]["medium"] == "fail"
    assert "the data supports no dose saving" in done.words


@pytest.mark.parametrize(("erased_hu", "passes"), [(0, True), (30, False)])
def test_a_plain_task_is_judged_on_a_disc_that_is_in_doubt(run, ct_filter, tmp_path, erased_hu, passes):
    """The filter cheats: it knows the scan, and takes so much off whatever was added. The plain disc hardly notices."""
    scans = Scanner(pixel_mm=1, side=160).series("Water", 1, rods=())
    plain = scans[0].pixel_array
    ct_filter(lambda hu: hu - np.clip(hu - plain, 0, erased_hu))
    done = run(write_all(scans, tmp_path / "in"), task=["5:900"])
    (series,) = done.figures["ct"]
    (task,), (check,) = series["phantom"]["tasks"], [c for c in series["checks"] if "d_prime" in c["tolerance"]]
    assert task["versions"]["medium"]["gain"] > 0.9
    assert task["fainter"]["versions"]["input"]["d_prime"] == pytest.approx(3, abs=0.3)
    assert check["values"]["medium"] == task["fainter"]["versions"]["medium"]["gain"]
    assert check["intervals"]["medium"] == task["fainter"]["versions"]["medium"]["gain_interval"]
    assert f"{check['values']['medium']:.1%} (" in done.first_page
    assert check["passed"]["medium"] == passes
    assert "The fainter one, which is in doubt, is judged instead" in done.words


def test_a_filter_that_changes_nothing_supports_no_dose_saving(run, ct_filter, tmp_path):
    done = run(at_doses(tmp_path / "in", {8: 10, 2: 20, 4: 14.1}), task=["5:-25"])
    (study,) = done.figures["dose_studies"]
    assert (study["series"], study["doses"]) == (["CT 2", "CT 3", "CT 1"], [2, 4, 8])
    assert all(task["saving"]["medium"]["exponent"] == pytest.approx(0.5, abs=0.08) for task in study["tasks"])
    assert set(study["supported_saving_pct"].values()) == {0}
    assert done.figures["result"]["medium"] == "pass"
    assert "The data supports no dose saving, at any strength" in done.words
    assert "curve bar" in done.page


def test_a_filter_that_only_lowers_contrast_and_noise_alike_gains_nothing(run, ct_filter, tmp_path):
    """Strong edges pass whole, so a rod's TTF and the noise spectrum suggest that d′ has doubled."""
    ct_filter(lambda hu: hu - np.clip(hu - 50, -150, 150) / 2)
    done = run(at_doses(tmp_path / "in", {8: 10, 2: 20}), task=["5:-25"])
    by_formula = done.figures["ct"][0]["phantom"]["inserts"][2]["versions"]
    assert by_formula["medium"]["d_prime"] > 1.8 * by_formula["input"]["d_prime"]
    assert set(done.figures["dose_studies"][0]["supported_saving_pct"].values()) == {0}


def test_a_real_gain_in_detectability_is_stated_as_a_saving(run, ct_filter, tmp_path):
    """The filter cheats: it knows each slice's noise, and takes 30% of it off. That is worth 51% of the dose."""
    folder, clean = (
        at_doses(tmp_path / "in", {8: 10, 2: 20}),
        Scanner(0, pixel_mm=1, side=160).scan(np.random.default_rng(0)),
    )
    noises = {
        (hu := dcmread(path).pixel_array)[0].astype(np.float32).tobytes(): hu - clean for path in folder.iterdir()
    }
    ct_filter(lambda hu: hu - 0.3 * noises[hu[0].tobytes()])
    done = run(folder, task=["5:-25"])
    (study,) = done.figures["dose_studies"]
    low, high = study["tasks"][0]["saving"]["medium"]["interval_pct"]
    assert 40 < low < 51 < high
    assert f"a dose saving of {int(low)}% at medium strength" in done.words


def test_doses_are_compared_only_within_one_protocol_and_only_if_noise_follows_them(run, ct_filter, tmp_path):
    at_doses(tmp_path / "in/same noise", {8: 10, 2: 10})
    at_doses(tmp_path / "in/thin", {4: 30}, SliceThickness=0.5)
    done = run(tmp_path / "in", task=["5:-25"])
    assert [study["series"] for study in done.figures["dose_studies"]] == [["CT 2", "CT 1"]]
    assert "does not clearly rise" in done.words


def test_a_phantoms_figures_depend_neither_on_the_slices_asked_for_nor_on_where_the_scan_starts(
    run, ct_filter, tmp_path
):
    ends = [(*rod[:3], rod[3] / 4) for rod in RODS]
    modules = [(3, ((0, 0, 12, 900),), 50), (1, ends, 50), (8, RODS, 50), (1, ends, 50), (7, (), 0)]
    scans = Scanner(pixel_mm=1, side=160).modules("Whole", modules)
    whole, late = (
        run(write_all(scans[start:], tmp_path / f"{start}"), slices=slices, task=["5:-25"]).figures["ct"][0]
        for start, slices in ((0, 2), (5, 150))
    )
    for series in whole, late:
        inserts = series["phantom"]["inserts"]  # without the fastener's end in the first module
        assert [i["versions"]["input"]["hu"] for i in inserts] == pytest.approx([50 + rod[3] for rod in RODS], abs=1.5)
        assert series["versions"]["input"]["spectrum"]["mean_hu"] == pytest.approx(0, abs=0.5)
    for one, other in zip(whole["phantom"]["inserts"], late["phantom"]["inserts"], strict=True):
        difference = one["versions"]["input"]["hu"] - other["versions"]["input"]["hu"]
        assert abs(difference) < one["hu_margin"] + other["hu_margin"]


def test_faint_rods_are_listed_but_not_judged_and_no_two_labels_overprint(run, ct_filter, tmp_path):
    ct_filter(2)
    rods = [(30 * np.sin(turn), -30 * np.cos(turn), 10, 12) for turn in 0.53 * np.arange(6)]
    scans = Scanner(noise_hu=4).series("Faint", 6, rods=rods)
    done = run(write_all(scans, tmp_path / "in"), task=["5:-25"])
    (series,) = done.figures["ct"]
    places = [(insert["x_mm"], insert["y_mm"]) for insert in series["phantom"]["inserts"]]
    np.testing.assert_allclose(places, np.array(rods)[:, :2], atol=0.6)
    assert not [check for check in series["checks"] if check["what"].startswith("insert")]
    assert "may have been missed" in done.words
    size = float(re.search(r"font-size: ([\d.]+)px\" role", done.page)[1])
    labels = [complex(*map(float, at)) for at in re.findall(r'<text x="(\S+)" y="(\S+)"[^>]*central', done.page)]
    assert min(abs(one - other) for one, other in combinations(labels, 2)) > 1.3 * size


@pytest.mark.parametrize(("noise_hu", "wall_mm", "contrast_hu"), [(10, 0.5, 60), (20, 1, -100)])
def test_a_fasteners_ring_is_no_insert_wherever_the_scan_starts(noise_hu, wall_mm, contrast_hu):
    places, rng = ((35, 35), (-35, 35), (35, -35)), np.random.default_rng(1)
    rings = [(*at, *disc) for at in places for disc in ((12, contrast_hu), (12 - 2 * wall_mm, -contrast_hu))]
    scanner = Scanner(noise_hu, pixel_mm=1, side=160)
    images = [scanner.scan(rng, [*rods, *rings]) for rods in [RODS[:3]] * 6 + [()] * 6]
    sections = [section_of(hu, 1) for hu in images]
    for start in range(len(images) - 2):
        layout = find_layout(images[start:], sections[start:], 1, 3)
        assert [round(one.contrast_hu, -2) for one in layout.inserts] in ([-900, 100, 700], [] if start > 3 else None)
        assert min(layout.squares) + start >= 6


def test_a_task_that_cannot_be_measured_leaves_the_record_incomplete(run, ct_filter, tmp_path):
    done = run(write_all(Scanner(noise_hu=0).series("Drawn", 1, rods=()), tmp_path / "in"), task=["15:-10"])
    assert done.figures["result"]["medium"] == "incomplete"
    assert "to measure d′ for 15 mm of -10 HU" in done.first_page


def test_thin_slices_are_surveyed_in_slabs_and_keep_their_own_numbers(monkeypatch, tmp_path):
    monkeypatch.setattr(survey, "_MOST_SLABS", 10)
    scans = Scanner(pixel_mm=1, side=160).modules("Thin", [(9, (), 0), (12, RODS, 50)])
    frames = [inventory.examine(path, False).frames[0] for path in sorted(write_all(scans, tmp_path).iterdir())]
    layout = survey.survey(frames).layout
    assert {insert.slices for insert in layout.inserts} == {tuple(range(12, 21))}
    assert list(layout.squares) == list(range(6))


def test_a_cone_beam_scan_is_measured_only_if_it_is_of_a_phantom(run, ct_filter, tmp_path):
    maker = {"Manufacturer": "Varian Medical Systems", "ManufacturerModelName": "Halcyon"}
    scans = Scanner().series("Rods", 1, **maker) + body("Pelvis", 20, [1], **maker)
    done = run(write_all(scans, tmp_path / "in"), task=["5:-25"])
    assert [series["subject"] for series in done.figures["ct"]] == ["phantom"]
    assert done.figures["files"]["passed_through"] == 2
    assert sum(done.figures["left_out"].values()) == 1
    assert "CT 1: 1 left out" not in done.words
    assert "The node would pass CT 1 through" in done.first_page
    assert "Varian Medical Systems Halcyon" in done.first_page


def test_a_real_catphan_604_has_its_rods_and_its_uniform_module_found():
    paths = shared("data/ct/phantoms/catphan604").iterdir()
    (series,) = inventory.ct_series([inventory.examine(path, False) for path in paths])
    frames = series.frames[1:54]
    assert survey.subject_of(frames, "", 0) == "phantom"
    layout = survey.survey(frames).layout
    means = {one.slices: np.mean([source_of(frames[n]).hu for n in one.slices], axis=0) for one in layout.inserts}
    numbers = [means[one.slices][one.box][one.core((512, 512))].mean() for one in layout.inserts]
    assert numbers[:10] == pytest.approx([-999, 971, 363, 252, 118, -999, -39, -95, 735, -190], abs=3)
    widths_mm = sorted(2 * one.radius * frames[0].spacing_mm for one in layout.inserts[10:])
    assert widths_mm[-6:] == pytest.approx([9] * 3 + [15] * 3, abs=0.7)  # of 1%, 0.5% and 0.3% contrast
    assert all(abs(one.contrast_hu) < 15 and len(one.slices) > 10 for one in layout.inserts[10:])
    assert set(layout.squares) <= set(range(3, 11))
