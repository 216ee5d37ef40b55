"""Archives whose answers are short, unusable, slow or refused. Each rule holds for DIMSE and DICOMweb alike."""

import time
from contextlib import closing
from itertools import count

import pytest

from quietscan.daemon.config.load import load_config
from quietscan.daemon.fetch.archive import Archive
from quietscan.daemon.fetch.source import FetchError
from rig.catalogue import changed, other
from rig.cloud import TokenServer
from rig.query import Queryable, WebArchive, as_file, fetch, in_study, scan


class Site:
    """An archive, and `fetch --into` with no node."""

    def __init__(self, stand, archive):
        self.archive, self._folders = stand.keep(archive).start(), (stand.folder / f"into{n}" for n in count())
        self.node = archive.node = stand.node(archive)
        self.configure()

    def configure(self, **settings):
        self.node.configure(destinations={"pacs": self.archive.entry(retry_max_s=0.01, **settings)})

    def fetch(self, *options):
        done = fetch(self.node, *(options or ("--since", "today")), "--into", folder := next(self._folders))
        done.files = len(list(folder.glob("*/*/*.dcm")))
        return done


@pytest.fixture(params=[Queryable, WebArchive])
def site(stand, request):
    return Site(stand, request.param())


@pytest.fixture
def web(stand):
    return Site(stand, WebArchive(scan("A1", 2)))


def at(level, fault, of=None):
    """For `on_query`: `fault(rows)` at one level, and only for the study of the images `of`, if they are given."""
    return lambda query, rows: (
        fault(rows)
        if query.QueryRetrieveLevel == level and (not of or query.StudyInstanceUID == of[0].StudyInstanceUID)
        else rows
    )


def without(keyword):
    return lambda rows: [changed(row, **{keyword: ""}) for row in rows[:1]] + rows[1:]


def at_first(times, fault):
    tries = count()
    return lambda asked, found: fault if next(tries) < times else found


@pytest.mark.parametrize(
    ("level", "fault", "complaint", "files"),
    [
        ("STUDY", without("StudyInstanceUID"), "no Study Instance UID", 1),
        ("STUDY", without("StudyDate"), "no usable Study Date", 1),
        ("SERIES", without("SeriesInstanceUID"), "no Series Instance UID", 2),
        ("SERIES", lambda rows: [], "counts 2 series in the study, and lists none", 1),
        ("SERIES", lambda rows: rows[:1], "counts 2 series in the study, and lists 1", 2),
        ("SERIES", lambda rows: "forbid", "FAILED: it answered", 1),
    ],
)
def test_an_answer_that_cannot_be_used_fails_its_study_and_no_other(site, level, fault, complaint, files):
    first = scan("A1", 1, StudyTime="000100") + scan("A1", 1, "Second", StudyTime="000100")
    site.archive.hold(first + scan("A2", 1, StudyTime="000100+0100"))
    site.archive.on_query = at(level, fault, first if level == "SERIES" else None)
    done = site.fetch()
    assert complaint in done.text and (done.status, done.files) == (1, files)


def test_every_study_is_looked_into_whatever_modalities_it_is_said_to_have(site):
    site.archive.hold(scan("A1", 1) + in_study("REPORT", [other(SeriesInstanceUID="1.2.9")]))
    site.archive.on_query = at("STUDY", lambda rows: [changed(row, ModalitiesInStudy="SR") for row in rows])
    done = site.fetch()
    assert (done.status, done.files) == (0, 1) and "REPORT" not in done.text
    site.archive.is_terse, site.archive.on_query = True, at("SERIES", lambda rows: [])
    assert "lists none of the study's series" in site.fetch().text


def test_a_cap_that_is_reported_like_any_failure_is_worked_around(site):
    reports = [other(SeriesInstanceUID=f"1.2.{number}", SOPInstanceUID=f"1.3.{number}") for number in range(2)]
    images = [image for hour in (3, 9, 20) for image in scan(f"A{hour}", 1, StudyTime=f"{hour:02}0000")]
    site.archive.hold(images + [changed(report, StudyTime="030000") for report in in_study("A3", reports)])
    site.archive.on_query = lambda query, rows: "refuse" if len(rows) > 2 else rows
    done = site.fetch()
    assert (done.status, done.files) == (0, 3), done.text
    site.archive.on_query = lambda query, rows: "refuse"
    assert site.fetch().status == 1


@pytest.mark.parametrize("fault", ["forbid", "abort", "error"])
def test_any_number_of_failing_studies_leaves_the_next_one_fetched(site, fault):
    site.archive.hold(image for number in range(4) for image in scan(f"A{number}", 1))
    last = site.archive.images[-1].StudyInstanceUID
    site.archive.on_query = lambda query, rows: fault if query.get("StudyInstanceUID") not in (None, "", last) else rows
    done = site.fetch(*(f"--accession=A{number}" for number in range(4)))
    assert "1 saved" in done.text and "3 failed" in done.text and done.files == 1


@pytest.mark.parametrize(("fault", "times"), [("busy", 4), ("error", 4), ("abort", 2)])
def test_trouble_that_passes_is_waited_out(site, fault, times):
    archive = site.archive.hold(scan("A1", 1))
    archive.on_query, archive.on_retrieval = at_first(times, fault), at_first(times, fault)
    done = site.fetch("--accession", "A1")
    assert (done.status, done.files) == (0, 1), done.text


@pytest.mark.parametrize("fault", ["abort", "trickle"])
def test_an_optional_query_that_fails_or_never_ends_is_done_without(site, fault):
    site.configure(timeout_s=1)
    site.archive.hold(scan("A1", 1) + scan("A1", 1, "Second"))
    site.archive.on_query = lambda query, rows: (
        fault if query.QueryRetrieveLevel == "IMAGE" or ("StationName" in query and fault == "abort") else rows
    )
    done = site.fetch("--accession", "A1")
    assert (done.status, done.files) == (0, 2), done.text


def test_only_images_count_as_progress(site):
    site.configure(timeout_s=1)
    site.archive.hold(scan("A1", 1) + scan("A2", 1))
    site.archive.on_retrieval = lambda level, images: "trickle" if images[0].AccessionNumber == "A1" else images
    done = site.fetch("--accession", "A1", "--accession", "A2")
    assert "no progress" in done.text and (done.status, done.files) == (1, 1)


@pytest.mark.parametrize("damage", ["unreadable", "truncated", "stops the rest"])
def test_a_damaged_image_costs_no_other_and_is_named(site, damage):
    archive = site.archive.hold(scan("A1", 4))
    bad = archive.images[1]
    if damage == "truncated":
        bad.PixelData = bad.PixelData[:100]
    elif damage == "unreadable":
        archive.before_sending = lambda image: image is not bad
    else:
        archive.on_retrieval = lambda level, images: "refuse" if bad in images else images
    done = site.fetch()
    assert "only 3 of 4 images came" in done.text and f"lacks {bad.SOPInstanceUID})" in done.text
    assert "address" not in done.text and (done.status, done.files) == (1, 3)
    assert len([image for image in archive.sent if image is not bad]) <= 3 + (damage == "stops the rest")


def test_an_archive_that_sends_no_single_instances_is_asked_for_the_series_again(site):
    archive, lapses = site.archive.hold(scan("A1", 3)), [False]
    archive.before_sending = lambda image: not lapses or lapses.pop()
    archive.on_retrieval = lambda level, images: "level" if level == "IMAGE" else images
    done = site.fetch()
    assert "Saved 1 series, 3 images" in done.text and done.status == 0


def test_a_folder_gets_all_of_a_series_if_a_rule_matches_any_of_it(site):
    site.node.configure(rules=[{"name": "low", "match": {"CTDIvol": {"max": 20}}, "filter": "lc-nlm"}])
    images = scan("A1", 3, CTDIvol=30.0) + scan("A2", 1, CTDIvol=30.0)
    images[1].CTDIvol = 10.0
    for is_terse in (False, True):
        site.archive.hold(images, is_terse)
        done = site.fetch()
        assert "no rule matches it" in done.text and (done.status, done.files) == (0, 3)


def test_an_accession_number_of_two_patients_draws_a_warning(site):
    second = [changed(image, AccessionNumber="A1", PatientID="Q") for image in scan("A2", 1)]
    site.archive.hold(scan("A1", 1, PatientID="P") + second)
    assert "A1 belongs to 2 patients" in fetch(site.node, "--accession", "A1", "--dry-run").text


def test_instances_are_listed_only_from_an_answer_that_can_be_trusted(site):
    image, _ = images = site.archive.hold(scan("A1", 2)).images
    with closing(Archive(load_config(site.node.config_path), "pacs")) as archive:
        uids = image.StudyInstanceUID, image.SeriesInstanceUID
        assert archive.instances(*uids).keys() == {each.SOPInstanceUID for each in images}
        assert archive.instances(uids[0], "1.2") == archive.instances("1.2", "1.3") == {}
        assert archive.study(uids[0]).AccessionNumber == "A1" and archive.study("1.2") is None
        for level in ("SERIES", "IMAGE"):
            site.archive.on_query = at(level, lambda rows: rows[1:])
            with pytest.raises(FetchError, match="list"):
                archive.instances(*uids)


@pytest.mark.parametrize("empty", [(404, b"", {}), (200, b"null", {}), (204, b"", {})])
def test_each_way_to_say_no_match_is_taken_but_a_wrong_url_is_no_empty_archive(web, empty):
    web.archive.finish = lambda request, *answer: empty if answer[1] == b"[]" else answer
    assert web.fetch().files == 2 and web.fetch("--before", "2001-01").status == 0
    web.configure(url=f"{web.archive.url}/wrong")
    done = web.fetch()
    assert "is the url right?" in done.text and done.status == 1


def test_a_server_may_refuse_any_transfer_syntax_and_send_a_lone_instance_as_it_is(web):
    def finish(request, *answer):
        if "transfer-syntax" in request.headers["Accept"]:
            return 406, b"", {}
        if "multipart" in request.headers["Accept"]:
            return 200, as_file(web.archive.sent[-1]), {"Content-Type": "application/dicom"}
        return answer

    web.archive.finish = finish
    done = web.fetch()
    assert (done.status, done.files) == (0, 2)


def test_retry_after_is_kept_to_and_a_revoked_token_is_replaced_after_403(web, stand):
    tokens, asked_at = stand.keep(TokenServer("secret")), []

    def finish(request, *answer):
        asked_at.append(time.monotonic())
        if len(asked_at) == 1:
            return 429, b"", {"Retry-After": "1"}
        return (403, b"", {}) if request.headers["Authorization"] == "Bearer token1" else answer

    (stand.folder / "secret").write_text("secret")
    web.configure(auth={"token_url": tokens.url, "client_id": "node", "secret_file": str(stand.folder / "secret")})
    web.archive.finish = finish
    assert web.fetch().files == 2 and asked_at[1] - asked_at[0] >= 1 and len(tokens.granted) == 2
    web.archive.finish = lambda request, *answer: (429, b"", {"Retry-After": "3000"})
    assert "asks to be left alone" in web.fetch().text
