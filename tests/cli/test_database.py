"""`quietscan database build`, from a folder of DICOM to a file that `quietscan denoise` uses."""

import numpy as np
import pydicom
import pytest

from needs import ROOT
from quietscan.filters.ct import load_database
from rig.catalogue import ct, ct_series, other, tomo, write, write_all
from rig.processes import quietscan


@pytest.fixture
def scans(tmp_path):
    folder = tmp_path / "routine"
    write_all(ct_series(3, size=96), folder)
    return folder


def test_a_built_database_is_used_by_denoise_and_makes_another_series(scans, tmp_path):
    assert quietscan("database", "build", scans, tmp_path / "new/site.npz").returncode == 0
    write(ct(), tmp_path / "low.dcm")
    for name, options in {"built-in": [], "site": ["--database", tmp_path / "new/site.npz"]}.items():
        assert quietscan("denoise", tmp_path / "low.dcm", tmp_path / name, *options).returncode == 0
    built_in, own = (pydicom.dcmread(tmp_path / name) for name in ("built-in", "site"))
    assert own.SeriesInstanceUID != built_in.SeriesInstanceUID
    assert np.abs(own.pixel_array.astype(int) - built_in.pixel_array).mean() < 1


def test_an_old_network_is_labelled_as_one(tmp_path):
    write(ct(), tmp_path / "low.dcm")
    old = ROOT / "tests/filters/ct/format_1/site.npz"
    assert quietscan("denoise", tmp_path / "low.dcm", tmp_path / "out", "--database", old).returncode == 0
    result = pydicom.dcmread(tmp_path / "out")
    for label in (result.DerivationDescription, result.ImageComments):
        assert "neural network" in label
        assert "LC-NLM" not in label


def test_only_ct_slices_are_sampled_and_a_damaged_file_stops_nothing(scans, tmp_path):
    for name, dataset in {
        "nm": tomo(),
        "report": other(),
        "scout": ct(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]),
    }.items():
        write(dataset, scans / name)
    write(ct(), scans / "cut")
    (scans / "cut").write_bytes((scans / "cut").read_bytes()[:-999])
    (scans / "notes.txt").write_text("not DICOM")
    digests = set()
    for _ in range(2):  # the second run replaces the first's file
        done = quietscan("database", "build", scans, tmp_path / "site.npz", "--method", "paper")
        assert done.returncode == 0 and "3 slices" in done.stdout and "cut: left out" in done.stderr
        digests.add(load_database(tmp_path / "site.npz", "paper").digest)
    assert len(digests) == 1


def test_a_folder_without_ct_is_an_error_and_writes_nothing(tmp_path):
    write(tomo(), tmp_path / "nm.dcm")
    done = quietscan("database", "build", tmp_path, tmp_path / "site.npz")
    assert done.returncode == 1 and "no CT images" in done.stderr and not (tmp_path / "site.npz").exists()


def test_a_file_that_is_not_a_database_is_never_overwritten(scans):
    image = next(scans.iterdir())
    before = image.read_bytes()
    done = quietscan("database", "build", scans, image)
    assert done.returncode == 1 and "not a patch database" in done.stderr and image.read_bytes() == before
