"""`quietscan denoise` on folders as people really have them."""

import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.fileset import FileSet

from needs import shared
from quietscan.daemon.dicom.header import read_header
from rig.catalogue import FIELD, FIELD_CT, ct, other, source_of, tomo, write
from rig.peers import dciodvfy_errors
from rig.processes import quietscan
from rig.scripted import encoded

PASSED_THROUGH = (
    "charset/",
    "dose_sc/",
    "enhanced/",
    "localizer/",
    "rdsr/",
    "secondary_capture",
    "no_pixels",
    "recon_",
)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("folder", ["ct/variety", "nm/variety", "nm/counts"])
def test_every_vendors_objects_are_denoised_validly_or_copied_unchanged(tmp_path, folder):
    source = shared(f"data/{folder}")
    assert quietscan("denoise", source, tmp_path).returncode == 0
    results = contents(tmp_path)
    for name, original in contents(source).items():
        if any(word in name for word in PASSED_THROUGH):
            assert results[name] == original
            continue
        result = pydicom.dcmread(tmp_path / name)
        assert source_of(result) == read_header(source / name).attributes.SOPInstanceUID
        assert result.get("LossyImageCompression") == pydicom.dcmread(source / name).get("LossyImageCompression")
        if "Deflated" not in name:  # which dciodvfy cannot read
            new = dciodvfy_errors(tmp_path / name) - dciodvfy_errors(source / name)
            # One source's UID is not valid. Referring to it repeats that error, under another tag.
            assert [error for error in new if source_of(result).is_valid or source_of(result) not in error] == [], name
    for family, count in (("ge_", 8), ("wg04_", 5)) if folder == "ct/variety" else ():
        lossless = [path for path in tmp_path.glob(f"syntax/{family}*") if not path.stem.endswith(("Lossy", "2000"))]
        assert len(lossless) == count and len({pydicom.dcmread(path).pixel_array.tobytes() for path in lossless}) == 1


def test_a_disc_with_a_dicomdir_strays_and_bare_files_gives_the_same_results(tmp_path):
    source, target = tmp_path / "in [1]", tmp_path / "out"
    disc = FileSet()
    disc.add(ct())
    disc.write(source)
    whole = write(ct(), source / "sub folder/ünï.DCM").read_bytes()
    (implicit := ct()).file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    files = {
        "no-preamble": whole[132:],
        "no-meta": encoded(ct()),
        "implicit": encoded(implicit),
        "padded": whole + bytes(99),
    }
    for name, content in (files | {"README.txt": b"hello", ".DS_Store": bytes(300), "empty": b""}).items():
        (source / name).write_bytes(content)
    (source / "loop").symlink_to(source)
    (tmp_path / "dl").mkdir()  # on sys.path, a folder of this name breaks GDCM's import
    done = quietscan("denoise", source, target, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "6 files denoised\n4 files skipped: not a DICOM image or report\n")
    assert set(contents(target)) == {*files, "sub folder/ünï.DCM", "PT000000/ST000000/SE000000/IM000000"}
    results = [pydicom.dcmread(target / name) for name in contents(target)]
    assert len({(result.SOPInstanceUID, result.PixelData) for result in results}) == 1


def test_a_damaged_file_is_named_and_the_rest_are_done(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out"
    whole = write(ct(), source / "good.dcm").read_bytes()
    (source / "cut.dcm").write_bytes(whole[:-100])
    write(other(), source / "capture.dcm")
    done = quietscan("denoise", source, target)
    assert done.returncode == 1 and "cut.dcm: not written: it is cut short" in done.stderr
    assert set(contents(target)) == {"good.dcm", "capture.dcm"}


def test_no_input_and_no_other_original_is_ever_overwritten(tmp_path):
    scans, elsewhere = tmp_path / "scans", tmp_path / "elsewhere"
    for path in (scans / "a.dcm", scans / "inner/a.dcm", elsewhere / "a.dcm"):
        write(ct(len(str(path))), path)
    (tmp_path / "link").symlink_to(scans)
    before = contents(scans), contents(elsewhere)
    for arguments in (
        (scans, tmp_path / "link"),
        (scans, scans / "inner"),
        (scans / "a.dcm", scans),
        (elsewhere, scans),
    ):
        done = quietscan("denoise", *arguments)
        assert done.returncode == 1 and "OUT" in done.stderr
    assert quietscan("demo", scans, "--picture", scans / "a.dcm").returncode == 1
    assert (contents(scans), contents(elsewhere)) == before
    for _ in range(2):
        assert quietscan("denoise", elsewhere, elsewhere / "out").stdout == "1 file denoised\n"


def test_options_reach_the_filters_and_a_result_may_be_replaced(tmp_path):
    source, target, noise = write(ct(), tmp_path / "in/ct.dcm"), tmp_path / "result.dcm", []
    for strength in ("low", "high"):
        assert quietscan("denoise", source, target, "--strength", strength).returncode == 0
        noise.append(np.std(pydicom.dcmread(target).pixel_array[20:44, 20:44]))
    assert noise[1] < noise[0] < 20
    assert quietscan("denoise", write(tomo(), tmp_path / "in/nm.dcm"), f"{tmp_path}/out/").returncode == 0
    assert quietscan("denoise", tmp_path / "in", tmp_path / "out", "--method", "paper").returncode == 0
    assert all("paper method" in pydicom.dcmread(path).DerivationDescription for path in (tmp_path / "out").iterdir())
    done = quietscan("denoise", source, target, "--database", source)
    assert done.returncode == 1 and "ct.dcm" in done.stderr and "Traceback" not in done.stderr


def test_no_file_from_the_field_stops_a_run(tmp_path):
    source, target = (
        shutil.copytree(FIELD, tmp_path / "in", ignore=shutil.ignore_patterns("nm_*", "other_*")),
        tmp_path / "out",
    )
    plain = (FIELD / "ct_plain.dcm").read_bytes()
    (source / "meta_vr.dcm").write_bytes(plain.replace(b"\x02\x00\x10\x00UI", b"\x02\x00\x10\x00UK"))
    (source / "meta_length.dcm").write_bytes(
        plain.replace(b"\x02\x00\x10\x00UI\x14\x00", b"\x02\x00\x10\x00UI\x14\x70")
    )
    done = quietscan("denoise", source, target)
    assert done.returncode == 1 and f"{len(FIELD_CT) + 1} files denoised" in done.stdout
    assert done.stderr.count("not written") == 1 and "meta_length.dcm" in done.stderr
    results = contents(target)
    assert results["meta_vr.dcm"] == results["ct_plain.dcm"] != plain
    for name in ("ct_ge_private_syntax.dcm", "sr_trailing_zeros.dcm"):
        assert results[name] == (FIELD / name).read_bytes()
