"""The real filters: what its record holds, and that it prints whole."""

import base64
import html
import json
import re
import subprocess

import numpy as np
import pytest
from pypdf import PdfReader

from needs import program
from quietscan.cli.demo.simulated import ct_image
from quietscan.filters.ct.phantom import simulated_chest
from rig.catalogue import changed, nm_layout, other, tomo, write_all
from rig.phantoms import Scanner
from rig.processes import quietscan

PATIENT = {
    "PatientName": "Zzyzx^Quentin",
    "PatientID": "MRN-77123",
    "ConvolutionKernel": "<B30f>",
    "SoftwareVersions": "1 Zzyzx",
}


def chest(series, noise_hu):
    hu = np.rint(simulated_chest(noise_hu=noise_hu)[160:352, 40:232]).astype(np.int16)
    return changed(ct_image(hu, series, 50), PixelSpacing=[0.7, 0.7], **PATIENT)


@pytest.fixture(scope="module")
def record(tmp_path_factory, evaluated):
    """Every kind of section. The baseline is an earlier run on the same files, which gives the widest tables."""
    folder = tmp_path_factory.mktemp("record")
    dynamic = nm_layout(
        "DYNAMIC", np.random.default_rng(0).poisson(9, (6, 32, 32)).astype(np.uint16), Phase=1, TimeSlice=6
    )
    tall = nm_layout("WHOLE BODY", np.random.default_rng(0).poisson(9, (1, 128, 24)).astype(np.uint16))
    scans = [chest("Zzyzx low", 30), tomo(views=12, mean=40, **PATIENT), dynamic, tall, other()]
    scans += [image for dose in (8, 2) for image in Scanner(40 / dose**0.5).series(f"{dose}", 2, dose, CTDIvol=dose)]
    low, full = write_all(scans, folder / "Zzyzx"), write_all([chest("full", 0)], folder / "full")
    evaluated(low, "first", folder, reference=full)
    evaluated(low, "r", folder, searching=True, reference=full, baseline=folder / "first.json")
    return folder


def test_the_command_measures_in_worker_processes(tmp_path):
    drawn = Scanner(noise_hu=0, pixel_mm=1, side=160).series("Drawn", 1, rods=())
    done = quietscan("evaluate", write_all(drawn, tmp_path / "in"), "--report", tmp_path / "r.html")
    assert done.returncode == 0, done.stderr
    assert "CT: low incomplete" in done.stdout
    assert "1 of 1 slices were measured" in (tmp_path / "r.html").read_text()


def test_the_record_is_one_file_that_names_no_patient_and_can_be_repeated(record):
    page, figures = (record / "r.html").read_text(), json.loads((record / "r.json").read_text())
    assert json.loads(base64.b64decode(re.search('json;base64,(.*?)"', page)[1])) == figures
    assert {link[0] for link in re.findall('(?:src|href)="(.*?)"', page)} == {"d", "#"}
    assert "&lt;B30f&gt;" in page
    assert not re.search(r"zzyzx|quentin|mrn-|1\.2\.826", re.sub('"data:.*?"', "", page) + json.dumps(figures), re.I)
    rows = [row for series in figures["ct"] + figures["nm"] for row in series["baseline"]["rows"]]
    rows = [row for row in rows if "search" not in row["what"]]  # which the first run left out
    assert len(rows) > 30
    assert all(abs(change) < 1e-6 for row in rows for change in row["change"].values())


def test_the_keys_that_the_first_release_wrote_hold_what_they_did(record):
    figures = json.loads((record / "r.json").read_text())
    assert {"quietscan", "ct_method", "ct_database"} <= set(figures)
    assert sum(figures["left_out"].values()) == 1
    ct, nm = figures["ct"][0], figures["nm"][0]
    assert (ct["slices"], ct["slices_measured"], ct["slices_with_reference"]) == (1, 1, 1)
    before, *after = ct["versions"].values()
    assert all(version["psnr_db"] > before["psnr_db"] and version["ssim"] > before["ssim"] for version in after)
    assert all(abs(version["shift_hu"]["soft tissue"]) < 3 for version in after)
    rods = figures["ct"][2]
    noise = [version["spectrum"]["sd_hu"] for version in rods["versions"].values()]
    assert noise == sorted(noise, reverse=True)
    assert noise[0] == pytest.approx(40 / 2**0.5, rel=0.05)
    kept = {(cell["diameter_mm"], cell["contrast_hu"]): cell["contrast_kept"]["medium"] for cell in rods["lesions"]}
    assert len(kept) == 16
    assert 0 < kept[3, -10] < kept[12, 100] < 1.05
    assert nm["methods"]["adaptive"]["counts"] == nm["counts"] == tomo(views=12, mean=40).CountsAccumulated
    assert nm["methods"]["adaptive"]["splitting_error"] < 0.6
    assert nm["frame_shown"]
    assert len(nm["profiles"]) == 2


def squeezed(markup):
    return re.sub(r"\s", "", html.unescape(re.sub("<[^>]*>", "", markup)))


@pytest.mark.parametrize(("paper", "width_pt"), [("A4", 595), ("Letter", 612)])
def test_printed_it_has_every_table_row_legible_text_and_no_stranded_heading(record, paper, width_pt):
    page, source, pdf = (record / "r.html").read_text(), record / f"{paper}.html", record / f"{paper}.pdf"
    source.write_text(page.replace("</style>", f"@page {{ size: {paper} }}</style>"))
    options = ["--headless", "--no-sandbox", "--disable-background-networking", "--no-pdf-header-footer"]
    command = [program("chromium"), *options, f"--user-data-dir={record}/profile", f"--print-to-pdf={pdf}", source]
    subprocess.run(command, check=True, capture_output=True, timeout=200)
    sizes, texts = [], []

    def note_size(text, outer, inner, _, size):
        if text.strip():
            sizes.append(size * np.hypot(*outer[:2]) * np.hypot(*inner[:2]))

    for sheet in PdfReader(pdf).pages:
        assert round(sheet.mediabox.width) == pytest.approx(width_pt, abs=1)
        texts.append(
            re.sub(
                r"\s",
                "",
                re.sub(
                    r"quietscan \S+ commissioning record of.*|Page \d+ of \d+",
                    "",
                    sheet.extract_text(visitor_text=note_size),
                ),
            )
        )
    assert min(sizes) >= 7.9  # the page would be shrunk to fit a table that was too wide
    rows, everything = [squeezed(row) for row in re.findall("<tr>.*?</tr>", page, re.S) if "<td" in row], "".join(texts)
    assert len(rows) > 100
    assert [row for row in rows if row not in everything] == []
    headings = tuple(squeezed(heading) for heading in re.findall("<h[23]>.*?</h[23]>", page, re.S))
    assert not any(text.endswith(headings) for text in texts)
    assert all(
        word in texts[0]
        for word in (
            "Resultbystrength",
            "CTconstancy",
            "changeinaCTnumber",
            "Scanner",
            "Strengthchosen",
            "Site",
            "Signature",
        )
    )
