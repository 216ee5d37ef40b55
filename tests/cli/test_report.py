"""`quietscan report`, from images that a node has received."""

import csv
import json
import re
import time
from contextlib import closing

import numpy as np
import pytest
from pydicom import uid
from typer.testing import CliRunner

from quietscan.cli.main import program
from quietscan.cli.terminal import CommandError
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.dicom.technique import frame_doses, names_patient
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import changed, ct, other, phantom_code, source_of, tomo
from rig.fleet import DAY_S, remember, scans_of
from rig.node import CT_RULE, NM_RULE, Node
from rig.scripted import Pacs, send
from rig.stand import Stand

FORMULA = '=1+1 <img src=x> "é"'
DISC_MM = 0.84 * 96 * 1.2 * 1.04**0.5


def invoke(node, *arguments):
    options = [*map(str, arguments), "--config", str(node.config_path)]
    return CliRunner().invoke(program(arguments[0]), options, catch_exceptions=False).stdout


def report(node, *options):
    return json.loads(invoke(node, "report", "--json", *options))


def scan(name, protocol, doses=(10,), size=96, **attributes):
    usual = {"StationName": "CT1", "ProtocolName": protocol, "ConvolutionKernel": "B30f", "PixelSpacing": [1.2] * 2}
    usual |= phantom_code(32) | {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Zzyzx^Quentin^A"}
    return [ct(n, name, size, CTDIvol=float(dose), **usual | attributes) for n, dose in enumerate(doses, start=1)]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with closing(Stand(tmp_path_factory.mktemp("report"))) as stand:
        pacs = stand.pacs().start()
        rules = [
            CT_RULE | {"name": "demand", "match": {"CalledAETitle": "DENOISE"}, "filter_measurements": True},
            CT_RULE | {"match": {"Modality": "CT", "SliceThickness": {"max": 2}}},
            NM_RULE,
        ]
        node = stand.node(pacs, rules=rules).start().ready()
        chest, asked = scan("One", "Chest", (4, 8)), scan("Tumour monitoring 1.0", "Asked")
        scout = ct(9, "Two", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], StationName="CT1", CTDIvol=0.1)
        images = [
            *(*chest, scout, *scan("Two", "Chest", (10,)), *scan("Three", "Chest", (30,))),
            *scan("Coronal", "Chest", (99,), ImageOrientationPatient=[1, 0, 0, 0, 0, -1]),
            *scan("Axial MPR", "Chest", (99,), ImageType=["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MPR"]),
            *scan("PreMonitoring", "Chest", (99,)),
            *scan("Sharp", "Chest", ConvolutionKernel="B70f"),
            *scan("Thick", "Chest", (4, 8), SliceThickness=5),
            *(*asked, *scan("Monitoring 10.0", "Tracking")),
            *scan("Gentle", "For ZZYZX", size=512, PixelSpacing=None, StationName="Room A"),
            *scan("Odd", FORMULA, StationName="007"),
            *(tomo(StationName="NM1"), other(StationName="CT1")),
        ]
        send(node, images, calling="PACS")
        node.settle()
        send(node, chest, calling="ELSEWHERE")
        send(node, asked, calling="PACS", called="DENOISE")
        node.settle()
        send(node, [image for image in pacs.datasets() if source_of(image)][:2], calling="PACS")
        node.settle()
        yield node


def row(node, protocol, kernel="B30f", thickness=2):
    key = protocol, kernel, thickness
    (found,) = [one for one in report(node) if (one["protocol"], one["kernel"], one["thickness_mm"]) == key]
    return found


def test_each_source_series_counts_once_and_reformats_and_localizers_stay_out_of_the_medians(node):
    assert sum(one["series"] for one in report(node)) == 13
    chest = row(node, "Chest")
    assert (chest["station"], chest["series"], chest["denoised"], chest["passed_through"]) == ("CT1", 6, 5, 1)
    assert (chest["ctdi_vol_mgy"], chest["ctdi_phantom_cm"], chest["drifted"]) == (10, 32, None)
    assert chest["diameter_mm"] == pytest.approx(DISC_MM, rel=0.03)
    assert chest["ssde_mgy"] == pytest.approx(37.04 * np.exp(-0.003672 * chest["diameter_mm"]), rel=0.01)
    assert chest["noise_after"] < 18 < chest["noise_before"] < 32 and row(node, "Chest", "B70f")["series"] == 1


def test_what_passed_through_shows_why_and_what_its_header_tells(node):
    thick = row(node, "Chest", thickness=5)
    assert (thick["reasons"], thick["ctdi_vol_mgy"]) == ({"no_rule": 1}, 6)
    assert thick["noise_before"] is thick["diameter_mm"] is thick["ssde_mgy"] is None
    assert (row(node, "Tracking")["reasons"], row(node, "Asked")["denoised"]) == ({"measurement": 1}, 1)
    gentle, counts = row(node, "[removed]"), row(node, None, None, None)
    assert (gentle["station"], gentle["denoised"], gentle["gentle"], gentle["diameter_mm"]) == ("Room A", 1, 1, None)
    assert (counts["kind"], counts["counts"], counts["noise_unit"]) == ("TOMO", tomo().pixel_array.sum(), "%")


def test_the_history_the_page_and_the_metrics_name_the_scanner_and_the_word(node):
    page, history = node.get("/")[1], invoke(node, "history")
    assert 'measurement (Series Description has "Monitoring")' in history and re.search(r"Room A +PACS", history)
    assert "Series Description has &#34;Monitoring&#34;" in page and "Room A <span" in page
    assert "filtered gently, because Pixel Spacing" in page
    assert node.metric("denoised_total", station="Room A") == node.metric("received_total", station="NM1") == 1
    assert node.metric("passed_through_total", station="CT1", reason="measurement") == 3
    assert node.metric("ct_noise_hu_count", station="007", stage="before") == 1


def test_names_stay_text_in_every_form_and_no_patient_is_in_any(node, tmp_path):
    table = invoke(node, "report", "--csv", tmp_path / "rows.csv", "--html", tmp_path / "page.html")
    cells, page = (tmp_path / "rows.csv").read_text("utf-8-sig"), (tmp_path / "page.html").read_text("utf-8")
    first = next(csv.DictReader(cells.splitlines()))
    assert (first["station"], first["protocol"], first["ssde_mgy"]) == (
        "'007",
        f"'{FORMULA}",
        str(row(node, FORMULA)["ssde_mgy"]),
    )
    assert FORMULA in table and re.search(r"13 series: 10 denoised \(\d gently\), 3 passed through", table)
    assert "<img" not in page and "&lt;img" in page and "Noise against size" in page and "no regulation" in page
    assert not re.search(r"zzyzx|quentin|SIM-|1\.2\.826", table + cells + page, re.I)


def test_each_image_counts_once_in_its_latest_version_and_a_name_that_the_site_uses_splits_nothing(stand):
    node = stand.node(stand.pacs().start(), rules=[CT_RULE | {"match": {"SliceThickness": 2}}]).start().ready()
    split, wrong = scan("Split", "Split", (2, 2, 20, 20), SliceThickness=5), scan("Wrong", "Wrong", (10, 10))
    mercy = {"StationName": "MERCY_CT", "SliceThickness": 5}
    named = scan("Other", "Mercy", **mercy) + scan("Own", "Mercy", PatientName="Okafor^Mercy", **mercy)
    typed = scan("Typed", "Typed 40", StationName="CT ZZYZX", SliceThickness=5, ImageComments="MonoE 40keV")
    frames = [new_item(CTExposureSequence=[new_item(CTDIvol=dose)]) for dose in (5.0, 15.0)]
    (enhanced,) = scan("Enhanced", "Frames", (0,), SOPClassUID=uid.EnhancedCTImageStorage, SliceThickness=5)
    changed(enhanced, Rows=48, NumberOfFrames=2, PerFrameFunctionalGroupsSequence=frames)
    send(node, [*split[:2], *wrong, *named, *typed, enhanced], calling="TITLE")
    node.settle()
    send(node, split[1:], calling="ELSEWHERE")
    send(node, [changed(image, CTDIvol=20.0) for image in wrong], calling="TITLE")
    node.settle()
    unfinished = report(node)
    assert node.stop() == 0 and report(node) == unfinished
    assert [
        (one["station"], one["protocol"], one["kind"], one["series"], one["ctdi_vol_mgy"]) for one in unfinished
    ] == [
        ("CT1", "Frames", None, 1, 10),
        ("CT1", "Split", None, 1, 11),
        ("CT1", "Wrong", None, 1, 20),
        ("MERCY_CT", "Mercy", None, 2, 10),
        ("TITLE", "Typed 40", "40 keV", 1, 10),
    ]
    assert row(node, "Wrong")["ssde_mgy"] == pytest.approx(2 * 37.04 * np.exp(-0.003672 * DISC_MM), rel=0.02)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(("lacking", "doses"), [(0, [*range(1, 41)]), (1, [])])
def test_a_long_enhanced_object_gives_every_frames_dose_or_none(tmp_path, syntax, lacking, doses):
    frames = [new_item(CTExposureSequence=[new_item(CTDIvol=n + 1.0)], ImageComments="x" * 4000) for n in range(40)]
    image = ct(1, size=80, Rows=2, NumberOfFrames=40, PerFrameFunctionalGroupsSequence=frames[lacking:])
    image.file_meta.TransferSyntaxUID = syntax
    image.save_as(path := tmp_path / "image", enforce_file_format=True)
    assert frame_doses(read_header(path), path) == doses


@pytest.mark.parametrize(
    ("name", "is_station", "typed", "chance"),
    [
        ("Jones^Mary", True, ["MARY", "CT_MARY2", "JONESCT", "MARYJONES", "CT 45120"], ["STMARYCT1", "CT45120"]),
        ("Olsen^Thor", False, ["Thor thorax", "THORKNEE", "id45120", "b. 02.01.1960"], ["Thorax Abdomen", "P 1960"]),
        ("Head^Ann^B", False, ["Ann head", "Head Ann B"], ["Head routine B", "Planning"]),
        ("Weiß^Jürg^Li", False, ["WEISS chest", "Jurg", "P 1234567"], ["Liver"]),
    ],
)
def test_a_typed_identifier_is_told_from_a_likeness(name, is_station, typed, chance):
    patient = new_item(PatientName=name, PatientID="45120", AccessionNumber="001234567", PatientBirthDate="19600102")
    assert [words for words in typed + chance if names_patient(words, patient, is_station)] == typed


def test_drift_is_against_the_period_before_with_the_node_stopped(tmp_path):
    node, rng, now = Node(tmp_path / "node", Pacs()), np.random.default_rng(0), time.time()
    protocol, ago = np.arange(600) % 3 + 1, rng.uniform(0, 60 * DAY_S, 600)
    scans = scans_of(rng, protocol, now - ago, np.where((protocol == 1) & (ago < 30 * DAY_S), 3, 1))
    with closing(Spool.take(node.spool)) as spool:
        remember(spool, scans.where((scans.protocol < 3) | (scans.at < now - 31 * DAY_S)))
    noisy, steady = report(node)
    assert (noisy["drifted"], steady["drifted"]) == (True, False)
    assert [one["ratio"] for one in noisy["changes"]] == pytest.approx([3, 1 / 9], rel=0.1)
    assert steady["noise_before"] == pytest.approx(
        np.median(scans.noise_before[(scans.protocol == 2) & (scans.at > now - 30 * DAY_S)]), abs=0.1
    )
    table = invoke(node, "report", "--html", tmp_path / "page.html")
    assert re.search(r"DRIFT: CT1, Protocol 1, B30f 1 mm: noise \+\d+%", table) and "period before: CT3." in table
    assert (tmp_path / "page.html").read_text("utf-8").count('<svg class="chart"') == 8
    assert [one["station"] for one in report(node, "--before", "31d", "--station", "ct3")] == ["CT3"]
    assert report(node, "--since", "2001-01", "--before", "2001-02", "--html", tmp_path / "page.html") == []
    with pytest.raises(CommandError, match="--since must be earlier than --before"):
        report(node, "--since", "1d", "--before", "2d")
