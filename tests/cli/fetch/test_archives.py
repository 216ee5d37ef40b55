"""Fetching from real archives: Orthanc by DIMSE and by DICOMweb, and dcmqrscp."""

import re

import pydicom
import pytest

from rig.catalogue import other, source_of, tomo
from rig.processes import HOST
from rig.query import Dcmqrscp, fetch, in_study, scan
from rig.scripted import send
from rig.stand import Stand

SCOUT = ["ORIGINAL", "PRIMARY", "LOCALIZER"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Orthanc lists at most four studies or series, and the node knows it both as `pacs` and as `web`."""
    stand = Stand(tmp_path_factory.mktemp("site"))
    orthanc = stand.orthanc(dicomweb=True, LimitFindResults=4)
    orthanc.environment["TCP_NODELAY"] = "1"
    web = {"url": f"http://{HOST}:{orthanc.web_port}/dicom-web", "ae_title": orthanc.ae_title}
    rules = [
        {"name": "heads", "match": {"BodyPartExamined": "HEAD"}},
        {"name": "ct", "match": {"Modality": "CT"}, "filter": "lc-nlm", "derived_to": "pacs"},
        {"name": "nm", "match": {"Modality": "NM"}, "filter": "aar", "derived_to": "pacs"},
        {"name": "rest", "match": {}},
    ]
    node = stand.node(destinations={"pacs": orthanc.entry(), "web": web}, rules=rules)
    orthanc.know("quietscan", node)
    try:
        yield orthanc.start(), node.start()
        assert "unexpected error" not in node.log and "ORDER" not in node.log
    finally:
        stand.close()


def derived_from(orthanc, accession):
    images = (image for image in orthanc.datasets() if image.AccessionNumber == accession)
    return [image for image in images if "SourceImageSequence" in image]


def uids(images):
    return sorted(image.SOPInstanceUID for image in images)


@pytest.mark.parametrize("source", ["pacs", "web"])
def test_it_takes_what_a_rule_would_filter_and_never_our_own_output(site, source, tmp_path):
    (orthanc, node), order = site, f"ORDER-{source}"
    wanted = scan(order, 3) + in_study(
        order, [tomo(SeriesInstanceUID=f"1.2.{len(source)}", SOPInstanceUID=f"1.3.{len(source)}")]
    )
    send(orthanc, wanted + scan(order, 1, "Scout", ImageType=SCOUT))
    options = "--from", source, "--accession", order
    listing = fetch(node, *options, "--dry-run")
    assert f"CT {wanted[0].SeriesInstanceUID} Chest: 3 images" in listing.text and not derived_from(orthanc, order)

    done = fetch(node, *options, "--accession", "NOSUCH")
    assert "fetched 2 series, 4 images; left 1 series: it is a localizer" in done.text
    assert "NOSUCH: FAILED: not found" in done.text and done.status == 1
    assert node.settle(240) == [] and sorted(map(source_of, derived_from(orthanc, order))) == uids(wanted)

    again = fetch(node, *options, "--missing")
    assert "left 2 series: the history has it" in again.text and again.status == 0
    assert "2 series: quietscan has already denoised it" in again.text and "Fetched 0 series" in again.text

    received = node.metric("received_total")
    assert fetch(node, *options, "--into", tmp_path).status == 0
    saved = {image.SOPInstanceUID: image.PixelData for image in map(pydicom.dcmread, tmp_path.glob("*/*/*"))}
    assert saved == {image.SOPInstanceUID: image.PixelData for image in wanted}
    assert node.metric("received_total") == received and node.empties()
    assert "left 2 series: the folder has it" in fetch(node, *options, "--into", tmp_path).text


@pytest.mark.parametrize("source", ["pacs", "web"])
def test_a_period_is_listed_whole_though_the_archive_caps_its_answers(site, source):
    orthanc, node = site
    for number in range(11):
        date, moment = ("20200301", "20200302")[number > 8], f"{number + 8:02}0000.5"
        send(
            orthanc, scan(f"P{number}", 1, date=date, StudyTime=moment, BodyPartExamined=("CHEST", "HEAD")[number == 3])
        )
    send(orthanc, in_study("REPORT", [other(SeriesInstanceUID="1.2.9")], "20200301"))
    done = fetch(node, "--from", source, "--since", "2020-03-01 09:00", "--before", "2020-03-03", "--dry-run")
    assert sorted(map(int, re.findall(r"^P(\d+) ", done.text, re.M))) == list(range(1, 11)) and done.status == 0
    assert "its rule has no filter" in done.text and "Would fetch 9 series, 9 images" in done.text


@pytest.mark.parametrize("source", ["pacs", "web"])
def test_accession_numbers_with_punctuation_are_found_and_so_is_a_series_by_its_uid_alone(site, source):
    orthanc, node = site
    numbers = [f"{source}/26:1", f"{source} 26+2&"]
    images = [image for number in numbers for image in scan(number, 1, date="20190101")]
    send(orthanc, images + scan(numbers[0], 1, "Other", date="20190101") + scan(f"{source}-26-2-", 1, date="20190101"))
    done = fetch(node, "--from", source, "--dry-run", "--accession", numbers[0], "--accession", numbers[1])
    assert "Would fetch 3 series" in done.text and done.status == 0
    done = fetch(node, "--from", source, "--dry-run", "--series", images[0].SeriesInstanceUID)
    assert "Would fetch 1 series" in done.text and images[0].SeriesInstanceUID in done.text and done.status == 0


def test_an_orthanc_that_does_not_know_the_node_is_named_by_fetch_and_by_check(site, stand):
    orthanc, _ = site
    node = stand.node(destinations={"pacs": orthanc.entry(calling_ae_title="NEW", catch_up=True, retry_max_s=0.01)})
    advice = "it aborted a C-FIND at the STUDY level; register NEW in it"
    assert advice in fetch(node, "--since", "1d", "--dry-run").text
    done = node.run("check")
    assert "QUERIES FAIL" in done.stdout and advice in done.stdout and done.returncode == 1
    node.configure(destinations={"pacs": orthanc.entry(catch_up=True)})
    assert node.run("check").returncode == 0


def test_dcmqrscp_fills_a_folder_with_no_node_and_then_feeds_one(stand, tmp_path):
    archive = stand.add(Dcmqrscp)
    node = stand.node(archive)
    archive.know(node)
    wanted = scan("A1", 3) + scan("A2", 2, date="20200301")
    send(archive.start(), wanted + scan("A1", 1, "Scout", ImageType=SCOUT))
    assert "Would fetch 2 series, 4 images" in fetch(node, "--since", "today", "--missing", "--dry-run").text
    assert "the node is not running" in fetch(node, "--accession", "A1").text
    done = fetch(node, "--since", "2020-01", "--into", tmp_path / "scans")
    assert "Saved 2 series, 5 images" in done.text and "it is a localizer" in done.text and done.status == 0
    assert uids(map(pydicom.dcmread, (tmp_path / "scans").glob("*/*/*"))) == uids(wanted)

    send(node.start(), wanted[:1], calling=archive.ae_title)
    assert "Fetched 2 series, 3 images" in fetch(node, "--since", "today", "--missing").text
    assert node.settle(240) == [] and node.metric("delivered_total") >= 3
    assert "Fetched 0 series" in fetch(node, "--since", "today", "--missing").text
    node.stop()
    node.configure(spool={"path": "another"})  # which does not know the derived series
    assert "quietscan has already denoised it" in fetch(node, "--accession", "A1", "--dry-run").text
