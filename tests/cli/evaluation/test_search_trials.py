"""The record fails a filter that picks peaks, and filters exactly as the node does."""

from itertools import count

import numpy as np
import pytest
from scipy import ndimage

from needs import shared
from quietscan.cli.demo.simulated import tomo_image
from quietscan.cli.evaluation import ct_jobs, inventory, search
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.dicom.encoding import load
from quietscan.filters import nm
from quietscan.filters.nm.phantom import simulated_spect
from rig.catalogue import changed, ct, hounsfield, nm_layout, write
from rig.phantoms import Scanner, planar


def peak_picker(noise_sd, threshold):
    """Flattens the image, except around each peak that stands out by so many SDs. It keeps plain findings whole."""

    def denoise(image):
        smooth, flat = (ndimage.gaussian_filter(image, sd, axes=(-2, -1)) for sd in (1, 4))
        is_peak = np.abs(smooth - flat) > threshold * noise_sd(flat)
        return np.where(ndimage.maximum_filter(is_peak, 5, axes=(-2, -1)), image, flat + 0.2 * (image - flat))

    return denoise


def failed(series):
    return {check["tolerance"] for check in series["checks"] if check["results"]["medium"] == "fail"}


def test_a_ct_filter_that_picks_peaks_fails_for_its_false_spots(run, ct_filter, tmp_path):
    ct_filter(peak_picker(lambda _: 5, 3.3))
    done = run(write(Scanner().series("Water", 1, rods=())[0], tmp_path / "a.dcm"), task=["2:100"], searching=True)
    assert "max_ct_false_spots" in failed(done.figures["ct"][0])
    assert "min_ct_finding_kept" not in failed(done.figures["ct"][0])  # mean contrast does not show the fault
    assert done.figures["result_by_modality"] == {"ct": dict.fromkeys(("low", "medium", "high"), "fail")}


@pytest.mark.parametrize(
    ("study", "threshold", "tolerance"),
    [
        (nm_layout("STATIC", planar(1, 15, 128)), 3.3, "max_nm_false_spots"),
        (nm_layout("DYNAMIC", planar(12, 6), Phase=1, TimeSlice=12), 3.3, "max_nm_false_spots"),
        (nm_layout("GATED", planar(8, 10), TimeSlot=8), 6, "min_nm_worst_tenth_kept"),
        (
            tomo_image(simulated_spect(views=16, size=32, counts_per_view=30_000), "SPECT"),
            12,
            "min_nm_worst_tenth_kept",
        ),
    ],
    ids=["static", "dynamic", "gated", "tomo"],
)
def test_an_nm_filter_that_picks_peaks_fails(run, nm_filter, tmp_path, study, threshold, tolerance):
    nm_filter(peak_picker(lambda flat: 0.26 * np.sqrt(flat), threshold))
    (entry,) = run(write(study, tmp_path / "a.dcm"), searching=True).figures["nm"]
    assert tolerance in failed(entry)
    assert ("max_spect_hottest_spot_sd" in {check["tolerance"] for check in entry["checks"]}) == (
        "TOMO" in study.ImageType
    )


def test_one_speck_in_a_whole_series_fails_though_false_spots_are_rare(run, ct_filter, tmp_path):
    calls = count()

    def denoise(hu):
        hu = hu.copy()
        hu[80:82, 80:82] += 80 * (next(calls) % 20 == 0 and hu.shape != (160, 160))  # in the simulated slices only
        return hu

    ct_filter(denoise)
    done = run(
        write(Scanner(pixel_mm=1, side=160).series("Water", 1, rods=())[0], tmp_path / "a.dcm"),
        task=["5:-25"],
        searching=True,
    )
    assert failed(done.figures["ct"][0]) == {"max_ct_hottest_spot_sd"}
    assert done.figures["result"]["medium"] == "fail"


def test_a_gated_spect_is_filtered_gate_by_gate_and_searched_in_their_sum(monkeypatch, tmp_path):
    shapes = set()
    monkeypatch.setattr(nm, "aar", lambda counts, **_: shapes.add(counts.shape[:2]) or counts)
    study = tomo_image(np.tile(simulated_spect(views=16, size=32, counts_per_view=30_000), (3, 1, 1)), "Gated")
    study.RotationInformationSequence[0].update({"NumberOfFramesInRotation": 16, "AngularStep": 22.5})
    study.update({"AngularViewVector": [*range(1, 17)] * 3, "TimeSlotVector": np.repeat([1, 2, 3], 16).tolist()})
    study.update({"NumberOfTimeSlots": 3, "ImageType": ["ORIGINAL", "PRIMARY", "GATED TOMO", "EMISSION"]})
    versions = search.search_nm(write(study, tmp_path / "a.dcm")).versions
    assert shapes == {(3, 16)}
    assert versions["medium"] == versions["input"]


def test_a_scan_with_no_noise_to_search_in_does_not_pass(run, ct_filter, tmp_path):
    done = run(write(Scanner(noise_hu=1).series("Water", 1, rods=())[0], tmp_path / "a.dcm"), searching=True)
    assert done.figures["result"]["medium"] == "incomplete"
    assert "No evidence. There is too little room, noise or counts in CT 1" in done.first_page


def test_the_nm_trial_is_filtered_with_the_objects_own_header(run, monkeypatch, tmp_path):
    told = set()
    monkeypatch.setattr(nm, "aar", lambda counts, **how: told.add((how["pixel_mm"], how["resolution_mm"])) or counts)
    thyroid = changed(nm_layout("STATIC", planar(1, 15)), PixelSpacing=[1.5, 1.5], BodyPartExamined="THYROID")
    (entry,) = run(write(thyroid, tmp_path / "a.dcm"), searching=True).figures["nm"]
    assert told == {(1.5, 6)}
    assert entry["search"]["versions"]["medium"] == entry["search"]["versions"]["input"]
    assert entry["result"]["medium"] == "pass"
    assert search.search_nm(tmp_path / "a.dcm") == search.search_nm(tmp_path / "a.dcm")


@pytest.mark.parametrize("name", ["ct/pairs/L192_B30f_3mm/low", "nm/counts/dmsa_p01_mediso_3.dcm"])
def test_the_default_strength_passes_on_real_scans(run, name):
    done = run(shared(f"data/{name}"), slices=1, searching=True)
    assert done.figures["result"]["medium"] == "pass"


@pytest.mark.parametrize("attributes", [{"PixelSpacing": [0.3, 0.3]}, {"BodyPartExamined": "HEAD"}])
def test_a_ct_slice_comes_out_as_from_the_node(tmp_path, attributes):
    path = write(ct(size=96, **attributes), tmp_path / "a.dcm")
    images = ct_jobs.filtered(ct_jobs.source_of(inventory.examine(path, False).frames[0]), Settings("lc-nlm"))
    denoise_file(path, tmp_path / "b.dcm", Settings("lc-nlm", strength="high"))
    np.testing.assert_array_equal(images["high"], hounsfield(load(tmp_path / "b.dcm")).squeeze())
