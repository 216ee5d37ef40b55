"""Whatever bytes come in, only our own refusals come out, and they quote none of them."""

import os
import random
import re

import pytest
from pydicom import uid

from needs import ROOT
from quietscan.daemon.denoise import pipeline
from quietscan.daemon.denoise.job import Derived, Settings
from quietscan.daemon.denoise.table import filter_for
from quietscan.daemon.dicom.encoding import load, save, stored_frames, transcode
from quietscan.daemon.dicom.header import Damaged, NotDicom, read_header
from quietscan.daemon.process.worker import JobFailed, Worker
from rig.catalogue import compressed, ct, enhanced_ct, tomo, write

ROUNDS = int(os.environ.get("QUIETSCAN_MUTATIONS", 60))
WORDS = (
    b"\xff\xff\xff\xff",
    bytes(4),
    b"\xfe\xff\x00\xe0",
    b"\xfe\xff\x0d\xe0",
    b"\xfe\xff\xdd\xe0",
    b"1e99",
    b"-1\\ ",
)
VRS = (b"UK", b"UN", b"SQ", b"OB", b"US", b"SS", b"FD", b"DS", b"IS", b"PN", b"AT", b"UT", b"LO")


def made(syntax, make):
    return lambda path: save(compressed(make(), syntax), path) or path


SOURCES = {
    "implicit CT": made(uid.ImplicitVRLittleEndian, lambda: ct(size=16, SpecificCharacterSet="ISO_IR 100")),
    "explicit NM": made(uid.ExplicitVRLittleEndian, lambda: tomo(views=2, size=8, CountsAccumulated=5)),
    "enhanced CT": made(uid.RLELossless, lambda: enhanced_ct([(1, 0), (0.5, -1024)])),
    "deflated": made(uid.DeflatedExplicitVRLittleEndian, lambda: ct(size=16)),
    "JPEG-LS": made(uid.JPEGLSLossless, lambda: ct(size=16)),
    "JPEG": made(uid.JPEGLosslessSV1, lambda: ct(size=16)),
    "JPEG 2000": made(uid.JPEG2000Lossless, lambda: ct(size=16)),
    "big endian": lambda _: ROOT / "tests/field/ct_big_endian_un_sequence.dcm",
    "overlay": lambda _: ROOT / "tests/field/ct_embedded_overlay.dcm",
}


def mutated(whole, rng):
    data = bytearray(whole)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(128, min(len(data), 2000) - 1)
        match rng.randrange(6):
            case 0:
                data[at : at + 4] = rng.choice(WORDS)
            case 1:
                vr = re.compile(b"[A-Z]{2}(?=..?\0)", re.S).search(data, at)
                data[vr.start() if vr else at : vr.end() if vr else at + 2] = rng.choice(VRS)
            case 2:
                data[at : at + rng.choice([0, 2, 8])] = rng.randbytes(rng.choice([0, 2, 8]))
            case _:
                data[at] = rng.choice([rng.randrange(256), data[at] ^ 1 << rng.randrange(8)])
    return data


@pytest.mark.parametrize("name", SOURCES)
def test_only_our_own_refusals_escape(tmp_path, name):
    rng, whole = random.Random(name), SOURCES[name](tmp_path / "whole.dcm").read_bytes()
    path, target, refusals = tmp_path / "mutant.dcm", tmp_path / "out.dcm", []
    written = []

    def denoise():
        if chosen := filter_for(read_header(path).attributes):
            outcome = pipeline.denoise_file(path, target, Settings(chosen))
            if isinstance(outcome, Derived):
                written.append(target.read_bytes())

    for _ in range(ROUNDS):
        path.write_bytes(mutated(whole, rng))
        for job in (denoise, lambda: transcode(path, target, uid.ImplicitVRLittleEndian)):
            try:
                job()
            except (Damaged, NotDicom) as refusal:
                refusals.append(str(refusal))
    assert 0 < len(refusals) < 2 * ROUNDS
    for derived in written:  # the worker reads back only some
        target.write_bytes(derived)
        assert stored_frames(load(target)).size
    for refusal in refusals:
        assert re.fullmatch(r"([a-z\d ,:]|MB|\([0-9A-F]{4},[0-9A-F]{4}\))*", refusal), refusal


def test_a_workers_error_names_its_type_and_place_and_quotes_nothing(tmp_path):
    source, worker = write(ct(), tmp_path / "Doe^Jane.dcm"), Worker()
    try:
        with pytest.raises(JobFailed, match=r"^ValueError in quietscan\.daemon\.dicom\.encoding, line \d+$"):
            worker.transcode(source, tmp_path / "Doe^Jane\0", uid.ImplicitVRLittleEndian, 60)
        with pytest.raises(JobFailed, match=r"^a file cannot be read or written: No such file or directory$"):
            worker.transcode(source, tmp_path / "Doe^Jane/out.dcm", uid.ImplicitVRLittleEndian, 60)
        source.write_bytes(source.read_bytes()[:-10])
        with pytest.raises(JobFailed, match=r"^it is cut short in element \(7FE0,0010\)$"):
            worker.transcode(source, tmp_path / "out.dcm", uid.ImplicitVRLittleEndian, 60)
    finally:
        worker.close()
