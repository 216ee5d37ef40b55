"""The record fails a filter that erases findings, and passes one that does not."""

import numpy as np
import pytest
from scipy import ndimage

from quietscan.cli.demo.simulated import ct_image, tomo_image
from quietscan.cli.evaluation.tolerances import Tolerances
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.nm.phantom import simulated_spect
from rig.catalogue import changed, nm_layout, write, write_all
from rig.phantoms import Scanner, limb, planar


def kept(series, strength="medium"):
    return {row["finding"]: row["contrast_kept"][strength] for row in series["findings"]}


def test_ct_findings_are_judged_against_tolerances_that_a_site_can_change(run, ct_filter, tmp_path):
    hu = np.rint(simulated_chest(noise_hu=10)[::2, ::2]).astype(np.int16)
    scan = write(changed(ct_image(hu, "Chest", 1), PixelSpacing=[0.7, 0.7]), tmp_path / "a.dcm")
    (series,) = run(scan).figures["ct"]
    assert kept(series) == pytest.approx(dict.fromkeys(("micronodule", "fissure", "small nodule", "calcification"), 1))
    assert series["phantom"] is None
    assert series["result"]["medium"] == "pass"
    ct_filter(1)
    blurred = run(scan)
    assert max(kept(blurred.figures["ct"][0]).values()) < 0.8
    assert blurred.figures["result"]["medium"] == "fail"
    assert "Result by strength: low fail" in blurred.out
    assert "FAIL" in blurred.words
    assert "Fine anatomy was not judged" in blurred.first_page
    (tmp_path / "site.yaml").write_bytes(
        "# lenient\r\nmin_ct_finding_kept: .3\r\nmax_ct_shift_hu: 99\r\n".encode("utf-8-sig")
    )
    lenient = run(scan, tolerances=tmp_path / "site.yaml")
    assert lenient.figures["result"]["medium"] == "pass"
    assert "≥ 30% (the site" in lenient.words


@pytest.mark.parametrize(
    ("key", "value", "interval", "result"),
    [
        ("min_ct_found", 0.978, (0.9, 1.05), "pass"),
        ("min_ct_found", 0.94, (0.9, 0.96), "incomplete"),
        ("min_nm_found", 0.92, (0.9, 0.94), "fail"),
        ("max_baseline_hu", 4, (-9, 17), "pass"),
        ("max_baseline_hu", 10, (-5, 25), "incomplete"),
        ("max_baseline_hu", -10, (-15, -5), "fail"),
        ("max_baseline_hu", 60, None, "incomplete"),
        ("max_baseline_kept_fall_pct", 30, (29, 31), "pass"),
        ("max_nm_hottest_spot_sd", -2, (-2.1, -1.9), "pass"),
        ("min_ct_f50_kept", None, None, "incomplete"),
    ],
)
def test_a_figure_passes_as_measured_and_fails_only_with_its_whole_interval(key, value, interval, result):
    assert Tolerances().judge(key, value, interval) == result


@pytest.mark.parametrize(("share", "result"), [(1, "pass"), (0.45, "fail")])
def test_fine_anatomy_is_measured_in_the_scans_own_thin_slices(run, ct_filter, tmp_path, share, result):
    """The trabeculae are the same in every slice, and the noise is not."""
    bone, rng = limb(0, 0.7, np.random.default_rng(0))[0], np.random.default_rng(1)
    bone[:, :30] = -1000  # so that it is no phantom
    slices = [np.rint(bone + rng.normal(0, 30, bone.shape)).astype(np.int16) for _ in range(29)]
    scans = [changed(ct_image(hu, "Knee", n), PixelSpacing=[0.7, 0.7]) for n, hu in enumerate(slices)]
    ct_filter(lambda hu: hu - (1 - share) * (hu - ndimage.gaussian_filter(hu, 8)) * (abs(bone - 50) < 250) * inner)
    inner = np.hypot(*(np.indices(bone.shape) - len(bone) / 2)) < 37
    done = run(write_all(scans, tmp_path / "in"), slices=25)
    (tissue,) = done.figures["ct"][0]["structure"]
    assert tissue["tissue"] == "spongy bone"
    assert tissue["median_kept"]["medium"] == pytest.approx(share, abs=0.08)
    assert {c["results"]["medium"] for c in done.figures["ct"][0]["checks"] if "anatomy" in c["tolerance"]} == {result}
    assert "Fine anatomy was not judged" not in done.first_page


def test_a_finding_that_the_noise_hides_is_reported_and_a_visible_one_is_judged(run, ct_filter, tmp_path):
    """In white noise a speck's d′ is its contrast over the noise, times √π SDs of its profile in pixels."""
    hu = np.rint(np.random.default_rng(0).normal(90, 160, (128, 128))).astype(np.int16)
    (series,) = run(write(changed(ct_image(hu, "Noise", 1), PixelSpacing=[0.4, 0.4]), tmp_path / "a.dcm")).figures["ct"]
    hidden, denser = series["findings"]
    assert (hidden["contrast_hu"], hidden["is_visible"]) == (170, False)
    assert denser["contrast_hu"] == pytest.approx(5 * 160 / (np.sqrt(np.pi) * 2 / 2.355 / 0.4), abs=20)
    assert [check["what"] for check in series["checks"] if "finding" in check["tolerance"]] == ["denser calcification"]


@pytest.mark.parametrize(
    ("study", "names"),
    [
        (nm_layout("STATIC", planar(1, 15, 128)), 1),
        (nm_layout("GATED", planar(8, 10), TimeSlot=8), 1),
        (nm_layout("DYNAMIC", planar(12, 3), Phase=1, TimeSlice=12), 2),
        (tomo_image(simulated_spect(views=24, size=48, counts_per_view=60_000), "SPECT"), 3),
    ],
    ids=["static", "gated", "dynamic", "tomo"],
)
def test_findings_are_whole_without_a_filter_and_lost_to_a_blur(run, nm_filter, tmp_path, study, names):
    scan = write(study, tmp_path / "a.dcm")
    (entry,) = run(scan).figures["nm"]
    assert list(kept(entry).values()) == pytest.approx([1] * names)
    assert entry["result"]["medium"] == "pass"
    nm_filter(lambda counts: ndimage.gaussian_filter(counts, 1.5, axes=(-2, -1)))
    (entry,) = run(scan).figures["nm"]
    assert max(kept(entry).values()) < 0.7
    assert entry["result"]["medium"] == "fail"


def test_a_filter_that_smears_spect_views_loses_most_far_from_the_axis(run, nm_filter, tmp_path):
    nm_filter(lambda counts: ndimage.uniform_filter1d(counts, 3, axis=-3, mode="wrap"))
    done = run(
        write(tomo_image(simulated_spect(views=24, size=48, counts_per_view=60_000), "SPECT"), tmp_path / "a.dcm")
    )
    near, _, far = done.figures["nm"][0]["findings"]
    assert near["radius_mm"] < far["radius_mm"]
    assert near["contrast_kept"]["medium"] > far["contrast_kept"]["medium"] + 0.15
    assert "after reconstruction" in done.words


def test_a_changed_curve_and_lost_counts_fail_and_have_their_sign(run, nm_filter, tmp_path):
    nm_filter(lambda counts: counts * np.repeat([1, 0.9], 5)[:, None, None])
    done = run(write(nm_layout("DYNAMIC", planar(10, 50), Phase=1, TimeSlice=10), tmp_path / "a.dcm"))
    (entry,) = done.figures["nm"]
    assert [curve["worst_change_pct"]["medium"] for curve in entry["curves"]] == pytest.approx([-10, -10], abs=0.2)
    assert entry["methods"]["adaptive"]["worst_frame_change_pct"] == pytest.approx(-10, abs=0.2)
    failed = {check["tolerance"] for check in entry["checks"] if not check["passed"]["medium"]}
    assert {"max_nm_curve_change_pct", "max_nm_frame_change_pct"} <= failed
    assert "10 frames summed" in done.words
    assert done.page.rindex('polyline class="curve paper"') < done.page.rindex('polyline class="curve adaptive"')


def test_every_view_of_a_whole_body_scan_is_shown(run, nm_filter, tmp_path):
    done = run(write(nm_layout("WHOLE BODY", planar(4, 10), EnergyWindow=2, Detector=2), tmp_path / "a.dcm"))
    assert all(f"detector {head}, energy window {window}" in done.words for head in (1, 2) for window in (1, 2))


def test_counts_that_are_not_poisson_are_said_to_be_and_get_no_error(run, nm_filter, tmp_path):
    counts, rng = planar(1, 40, 160), np.random.default_rng(1)
    evened = counts.copy()
    evened[:, :, :50] = rng.binomial(3, 0.6, (1, 160, 50))  # a variance of 0.4 times the mean, in a faint part only
    done = run(write_all([nm_layout("STATIC", pixels) for pixels in (counts, evened, 4 * counts)], tmp_path / "in"))
    raw, rebinned = done.figures["nm"]
    assert raw["poisson"]["is_poisson"]
    assert raw["methods"]["adaptive"]["splitting_error"] == pytest.approx(1, abs=0.1)
    assert rebinned["methods"]["adaptive"]["splitting_error"] is None
    assert "NM 2 are not Poisson" in done.words
    assert f"NM 2: {tmp_path}/in/00001.dcm" in done.out  # they share a series
    assert "pass 1 of the NM objects through unfiltered, because their counts are not Poisson" in done.words


def test_a_scan_with_no_room_for_findings_does_not_pass(run, nm_filter, tmp_path):
    done = run(write(nm_layout("STATIC", planar(1, 0)), tmp_path / "a.dcm"))
    assert set(done.figures["result"].values()) == {"incomplete"}


def test_ct_and_nm_are_judged_apart(run, ct_filter, nm_filter, tmp_path):
    nm_filter(lambda counts: counts / 2)
    scans = [*Scanner().series("Water", 1, rods=()), nm_layout("STATIC", planar(1, 15))]
    done = run(write_all(scans, tmp_path / "in"), task=["5:-25"])
    assert {name: one["medium"] for name, one in done.figures["result_by_modality"].items()} == {
        "ct": "pass",
        "nm": "fail",
    }
    assert done.figures["result"]["medium"] == "fail"
    assert "CT: low pass, medium pass, high pass" in done.out
