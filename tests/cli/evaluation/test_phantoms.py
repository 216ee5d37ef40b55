"""Phantoms, dose and the baseline, on simulations whose true figures are known."""

import json

import numpy as np
import pytest
from pydicom import dcmread

from quietscan.cli.evaluation import ct_jobs
from quietscan.cli.terminal import CommandError
from rig.catalogue import write_all
from rig.phantoms import RODS, Scanner


def at_doses(folder, noise_by_dose, **attributes):
    scans = [
        Scanner(noise_hu).series(f"{dose} mGy", 3, seed, CTDIvol=dose, Exposure=10 * dose, **attributes)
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
    assert series["subject"] == "phantom" and "Brain window" not in done.words
    assert "CTDIvol 12.50 mGy · 180 mAs" in done.words
    assert done.page.count("<circle") == 2 * len(RODS) and "<rect" in done.page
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
    assert series["result"]["medium"] == "fail" and "the data supports no dose saving" in done.words


def test_a_filter_that_changes_nothing_supports_no_dose_saving(run, ct_filter, tmp_path):
    done = run(at_doses(tmp_path / "in", {8: 10, 2: 20, 4: 14.1}))
    (study,) = done.figures["dose_studies"]
    assert (study["series"], study["doses"]) == (["CT 2", "CT 3", "CT 1"], [2, 4, 8])
    assert all(task["saving"]["medium"]["exponent"] == pytest.approx(0.5, abs=0.08) for task in study["tasks"])
    assert set(study["supported_saving_pct"].values()) == {0} and done.figures["result"]["medium"] == "pass"
    assert "The data supports no dose saving, at any strength" in done.words and "curve bar" in done.page


def test_a_filter_that_only_lowers_contrast_and_noise_alike_gains_nothing(run, monkeypatch, tmp_path):
    """Strong edges pass whole, so a rod's TTF and the noise spectrum suggest that d′ has doubled."""
    monkeypatch.setattr(ct_jobs, "lc_nlm", lambda hu, **_: hu - np.clip(hu - 50, -150, 150) / 2)
    done = run(at_doses(tmp_path / "in", {8: 10, 2: 20}))
    by_formula = done.figures["ct"][0]["phantom"]["inserts"][2]["versions"]
    assert by_formula["medium"]["d_prime"] > 1.8 * by_formula["input"]["d_prime"]
    assert set(done.figures["dose_studies"][0]["supported_saving_pct"].values()) == {0}


def test_a_real_gain_in_detectability_is_stated_as_a_saving(run, monkeypatch, tmp_path):
    """The filter cheats: it knows each slice's noise, and takes 30% of it off. That is worth 51% of the dose."""
    folder, clean = at_doses(tmp_path / "in", {8: 10, 2: 20}), Scanner(0).scan(np.random.default_rng(0))
    noises = {
        (hu := dcmread(path).pixel_array)[0].astype(np.float32).tobytes(): hu - clean for path in folder.iterdir()
    }
    monkeypatch.setattr(ct_jobs, "lc_nlm", lambda hu, **_: hu - 0.3 * noises[hu[0].tobytes()])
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


def test_a_constancy_test_passes_a_new_scan_and_fails_a_changed_scanner(run, ct_filter, tmp_path):
    def scan(name, scanner, seed, rods=RODS, **options):
        return run(write_all(scanner.series(name, 6, seed, rods), tmp_path / name), name, task=["5:-25"], **options)

    first = scan("first", Scanner(), 0)
    turned = scan("turned", Scanner(), 1, [(-y, x, *rest) for x, y, *rest in RODS], baseline=first.json)
    assert turned.figures["ct"][0]["baseline"]["match"] == "the same protocol"
    assert turned.figures["result"]["medium"] == "pass" and "Insert 4 (HU)" in turned.words
    drifted = scan("drifted", Scanner(noise_hu=12), 2, [(*RODS[0][:3], -890), *RODS[1:]], baseline=first.json)
    outside = {row["what"] for row in drifted.figures["ct"][0]["baseline"]["rows"] if row["outside"]}
    assert {"SD in squares (HU)", "Insert 1 (HU)"} <= outside and "Insert 2 (HU)" not in outside
    assert drifted.figures["result"]["medium"] == "fail"
    other = scan("other", Scanner(pixel_mm=0.9), 3, baseline=first.json)
    assert other.figures["result"]["medium"] == "incomplete" and "nothing was compared" in other.words


def test_an_upgrade_is_compared_with_the_first_releases_figures(run, ct_filter, tmp_path):
    folder = write_all(Scanner().series("Rods", 2), tmp_path / "in")
    then = run(folder, task=["5:-25"]).figures
    kept = {key: then["ct"][0][key] for key in ("technique", "slices", "versions", "lesions")}
    (tmp_path / "old.json").write_text(json.dumps({"quietscan": "0.1.0", "ct": [kept], "nm": [], "left_out": {}}))
    ct_filter(0.7)
    found = run(folder, task=["5:-25"], baseline=tmp_path / "old.json").figures["ct"][0]["baseline"]
    noise = next(row for row in found["rows"] if row["what"] == "Node's noise estimate (HU)")
    assert found["match"] == "the same images" and noise["change"]["input"] == 0 and "medium" in noise["outside"]


@pytest.mark.parametrize("content", ["", "[]", '{"ct": [{}], "nm": []}', '{"ct": 3}', "<html>"])
def test_a_baseline_that_is_no_earlier_run_is_refused_before_the_work(run, tmp_path, content):
    (tmp_path / "old.json").write_text(content)
    with pytest.raises(CommandError, match="not the figures of an earlier run"):
        run(tmp_path / "no scans", baseline=tmp_path / "old.json")
