"""`quietscan evaluate`, on scans whose true figures are known."""

import base64
import json
import re

import numpy as np
import pytest

from quietscan.cli.demo.simulated import ct_image
from rig.catalogue import changed, noisy_hu, other, tomo, write_all
from rig.processes import quietscan

PATIENT = {"PatientName": "Zzyzx^Quentin", "PatientID": "MRN-77123", "ConvolutionKernel": "<B30f> Zzyzx"}


def phantom(series, noise_hu, positions):
    """Each position has its own density, so a slice matched to the wrong reference scores badly."""
    slices = [ct_image(noisy_hu(192, at, noise_hu) + np.int16(30 * at), series, at) for at in positions]
    return [changed(image, **PATIENT) for image in slices]


def test_the_report_holds_true_figures_and_pictures_and_names_no_patient(tmp_path):
    low = write_all([*phantom("Zzyzx low", 30, [1, 2, 3]), tomo(mean=40, **PATIENT), other()], tmp_path / "Zzyzx")
    full = write_all(phantom("full", 0, [4, 3, 1]), tmp_path / "full")
    done = quietscan(
        "evaluate", low, "--reference", full, "--report", tmp_path / "r.html", "--json", tmp_path / "r.json"
    )
    assert done.returncode == 0, done.stderr
    figures = json.loads((tmp_path / "r.json").read_text())
    (ct,), (nm,) = figures["ct"], figures["nm"]
    assert (ct["slices"], ct["slices_with_reference"], sum(figures["left_out"].values())) == (3, 2, 1)
    before, *after = ct["versions"].values()
    assert before["spectrum"]["sd_hu"] == pytest.approx(30, rel=0.05)
    assert before["psnr_db"] == pytest.approx(10 * np.log10(400**2 / (30**2 * np.pi * 0.42**2)), abs=0.2)
    noise = [version["spectrum"]["sd_hu"] for version in (before, *after)]
    assert noise == sorted(noise, reverse=True) and all(version["ssim"] > before["ssim"] for version in after)
    assert all(abs(version["shift_hu"]["soft tissue"]) < 0.5 for version in after)
    kept = {(cell["diameter_mm"], cell["contrast_hu"]): cell["contrast_kept"]["medium"] for cell in ct["lesions"]}
    assert len(kept) == 16 and 0 < kept[3, -10] < kept[12, 100] < 1.05
    adaptive = nm["methods"]["adaptive"]
    assert adaptive["counts"] == nm["counts"] == tomo(mean=40).CountsAccumulated and adaptive["splitting_error"] < 0.3

    page = (tmp_path / "r.html").read_text()
    assert json.loads(base64.b64decode(re.search('json;base64,(.*?)"', page)[1])) == figures
    assert page.count("<img") == 12 and page.count("<svg") == 3 and "&lt;B30f&gt;" in page
    assert {link[:5] for link in re.findall('(?:src|href)="(.*?)"', page)} == {"data:"}
    assert not re.search("zzyzx|quentin|mrn-", re.sub('"data:.*?"', "", page) + json.dumps(figures), re.I)


def test_input_that_cannot_be_evaluated_is_named_and_nothing_is_overwritten(tmp_path):
    low, report = write_all(phantom("low", 30, [1]), tmp_path / "low"), ["--report", tmp_path / "r.html"]
    twice = write_all(phantom("a", 0, [1]) + phantom("b", 0, [1]), tmp_path / "twice")
    for arguments, message in (
        ([write_all([other()], tmp_path / "other"), *report], "no CT or NM image"),
        ([low, "--reference", write_all(phantom("full", 0, [2]), tmp_path / "far"), *report], "no slice matches"),
        ([low, "--reference", twice, *report], "are both at the position"),
        ([low, "--report", low / "00000.dcm"], "would be overwritten"),
    ):
        done = quietscan("evaluate", *arguments)
        assert done.returncode == 1 and message in done.stderr
    assert not (tmp_path / "r.html").exists()
