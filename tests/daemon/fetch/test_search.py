"""Searching archives that cap their answers, and judging a series from what they tell."""

from datetime import date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quietscan.daemon.config.schema import Config
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.identity import Identity
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.fetch.forecast import looks_derived, skip_reason
from quietscan.daemon.fetch.queries import Queries
from quietscan.daemon.fetch.retries import Retries
from quietscan.daemon.fetch.search import Search
from quietscan.daemon.fetch.source import Matches, Unsupported
from quietscan.daemon.fetch.studies import Period, Study
from rig.query import matches

MARCH = Period(datetime(2020, 3, 1, 6), datetime(2020, 3, 4, 23, 59, 59))


class Capped:
    """At its cap it says so, keeps silent, or fails as for any other cause, as dcm4chee does."""

    def __init__(self, moments, cap, manner, ignored=()):
        self.cap, self.manner, self.ignored = cap, manner, ignored
        self.studies = [
            new_item(StudyInstanceUID=f"1.{number}", StudyDate=f"{at:%Y%m%d}", StudyTime=f"{at:%H%M%S}.5")
            for number, at in enumerate(moments)
        ]

    def find(self, level, matching, returned):
        if "ModalitiesInStudy" in returned and self.manner == "silent":
            raise Unsupported("it fails over an optional key")
        query = new_item(**{key: value for key, value in matching.items() if key not in self.ignored})
        found = [study for study in self.studies if matches(query, study)]
        is_cut = len(found) > self.cap
        if is_cut and self.manner == "refuses":
            raise Unsupported("status C000")
        return Matches({study.StudyInstanceUID: study for study in found[: self.cap]}, is_cut and self.manner == "says")


def search_of(archive):
    return Search(Queries(archive, Retries(0)), [])


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 6 * 86400), max_size=25, unique=True),
    st.integers(2, 6),
    st.sampled_from(["says", "silent", "refuses"]),
)
def test_every_study_of_a_period_is_found_whatever_the_cap(seconds, cap, manner):
    moments = [datetime.fromtimestamp(datetime(2020, 2, 29).timestamp() + second) for second in seconds]
    search = search_of(Capped(moments, cap, manner))
    found = [study.moment for study in search.within(MARCH)]
    assert found == sorted((at for at in moments if MARCH.first <= at <= MARCH.last), reverse=True)


@pytest.mark.parametrize("manner", ["says", "silent", "refuses"])
def test_a_day_that_cannot_be_listed_whole_is_named(manner):
    moments = [datetime(2020, 3, 3, 9), *[datetime(2020, 3, 2, 12)] * 5]
    search = search_of(Capped(moments, 3, manner, ["StudyTime"] * (manner == "says")))
    search.within(MARCH)
    assert {(part.first, part.last) for part in search.unlisted} == {(date(2020, 3, 2),) * 2}


def test_studies_with_no_time_are_found_and_end_the_search():
    archive = Capped([datetime(2020, 3, 2, hour) for hour in range(4)], 9, "says", ["StudyTime"])
    for study in archive.studies[:3]:
        study.StudyTime = ""
    search = search_of(archive)
    assert len(search.within(MARCH)) == 4 and search.unlisted == []


@pytest.mark.parametrize("manner", ["says", "refuses"])
def test_a_day_that_cannot_be_split_still_gives_the_studies_that_its_modality_finds(manner):
    archive = Capped([datetime(2020, 3, 2, 12)] * 5, 3, manner, ["StudyTime"])
    for study, modality in zip(archive.studies, ["CR"] * 4 + ["CT"], strict=True):
        study.ModalitiesInStudy = modality
    search = search_of(archive)
    assert "1.4" in {study.uid for study in search.within(MARCH)} and search.unlisted


@pytest.mark.parametrize(("count", "is_named"), [(7, False), (12, True)])
def test_a_silent_cap_shows_in_an_archive_that_ignores_the_time(count, is_named):
    archive = Capped([datetime(2020, 3, 2, 8 + hour) for hour in range(count)], 7, "silent", ["StudyTime"])
    for number, study in enumerate(archive.studies):
        study.AccessionNumber = f"A{number}"
    search = search_of(archive)
    assert len(search.within(MARCH)) == count and bool(search.unlisted) == is_named


def test_a_refused_day_whose_studies_have_no_time_is_not_taken_for_an_empty_one():
    archive = Capped([datetime(2020, 3, 2, hour) for hour in range(4)], 3, "refuses")
    for study in archive.studies:
        study.StudyTime, study.ModalitiesInStudy = "", "CT"
    search = search_of(archive)
    assert search.within(MARCH) == [] and [part.days for part in search.unlisted] == ["2020-03-02"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("101500+0100", "10:15:00"),
        ("10:15:30.25Z", "10:15:30"),
        ("1015-0500", "10:15:00"),
        ("10", "10:00:00"),
        ("91500", None),
        ("250000", None),
    ],
)
def test_a_study_time_is_read_as_written_or_not_at_all(written, read):
    moment = Study("1", new_item(StudyDate="2020.03.02", StudyTime=written)).moment
    assert moment == (read and datetime.fromisoformat(f"2020-03-02 {read}"))


def test_an_archive_that_ignores_a_key_brings_no_study_that_was_not_asked_for():
    archive = Capped([datetime(2020, 3, 2), datetime(2021, 1, 1)], 9, "says", ["StudyDate", "AccessionNumber"])
    archive.studies[1].AccessionNumber = "a1"
    assert [study.uid for study in search_of(archive).within(MARCH)] == ["1.0"]
    assert [study.uid for study in search_of(archive).named("AccessionNumber", "A1")] == ["1.1"]


@pytest.mark.parametrize(
    ("told", "reason"),
    [
        ({}, None),
        ({"BodyPartExamined": "HEAD"}, SkipReason.NO_FILTER),
        ({"SliceThickness": "5"}, SkipReason.NO_RULE),
        ({"SliceThickness": "1"}, None),
        ({"SeriesDescription": "CaSc 3.0"}, SkipReason.MEASUREMENT),
        ({"SeriesDescription": "CaSc and CTA"}, None),  # with contrast, which it does not tell, it is filtered
        ({"SOPClassUID": "1.2.840.10008.5.1.4.1.1.7"}, SkipReason.OTHER_CLASS),
        ({"ImageType": ["DERIVED", "SECONDARY", "OTHER"]}, None),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, SkipReason.NO_RULE),
        ({"PatientAge": "007Y"}, SkipReason.NO_RULE),
        ({"PatientBirthDate": "20200101", "StudyDate": "20260101"}, SkipReason.NO_RULE),
        ({"PatientBirthDate": "19500101", "StudyDate": "20260101"}, None),
        ({"SeriesDescription": "Tumour monitoring"}, None),
        ({"Modality": "NM"}, None),
        ({"Modality": "NM", "ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO"]}, SkipReason.NOT_AN_ACQUISITION),
    ],
)
def test_what_the_archive_does_not_tell_counts_in_favour_of_fetching(told, reason):
    adults = {"Plane": "axial", "PatientAge": {"min": "18"}}
    rules = [
        {"name": "demand", "match": {"CalledAETitle": "OTHER"}, "filter": "lc-nlm"},
        {"name": "heads", "match": {"BodyPartExamined": "HEAD"}},
        {"name": "thin", "match": {"Modality": "CT", "SliceThickness": {"max": "2"}} | adults, "filter": "lc-nlm"},
        {"name": "own", "match": {"SeriesDescription": "Tumour*"}, "filter": "lc-nlm", "filter_measurements": True},
        {"name": "nm", "match": {"Modality": "NM"}, "filter": "aar"},
    ]
    pacs = {"ae_title": "PACS", "host": "192.0.2.20", "port": 104}
    config = Config.model_validate({"destinations": {"pacs": pacs}, "rules": rules})
    assert skip_reason(config, "pacs", new_item(**{"Modality": "CT", "SeriesDescription": "Chest"} | told)) == reason


def test_any_releases_output_is_known_by_its_uid_but_an_anonymised_study_is_not_taken_for_it():
    hashed = Identity("lc-nlm", "adaptive", 1).uid_for
    series = new_item(SeriesInstanceUID=hashed("1.2.3"))
    assert looks_derived("1.2", series, []) and not looks_derived(hashed("1.2"), series, [])
    assert not looks_derived("1.2", series, [new_item(ImageType=["ORIGINAL", "PRIMARY"])])
