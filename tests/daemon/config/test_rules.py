"""Saying "not", `derived_to`, and rules that nothing can reach."""

import itertools
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from pydicom import uid

from quietscan.daemon.config.advice import warnings_about
from quietscan.daemon.config.reach import hidden_by
from quietscan.daemon.config.rules import Rule
from quietscan.daemon.config.schema import Config
from quietscan.daemon.dicom.header import Header, read_header
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.route import Origin, matches, route
from quietscan.filters.ct.database import built_in_path
from rig.catalogue import changed, ct, enhanced_ct, write

DESTINATIONS = {name: {"ae_title": name.upper(), "host": "192.0.2.1", "port": 104} for name in ("pacs", "test")}
CT1 = Origin("CT1", "QUIETSCAN")


def header(**attributes):
    return Header(ct(size=4, **attributes), uid.ExplicitVRLittleEndian, 0, has_pixels=True)


def rules_of(*matches):
    return [Rule(name=f"rule{index}", match=match) for index, match in enumerate(matches)]


def config_of(*rules):
    return Config.model_validate({"destinations": DESTINATIONS, "rules": rules})


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ({"Modality": {"not": "MR"}}, True),
        ({"Modality": {"not": ["MR", "ct"]}}, False),
        ({"BodyPartExamined": {"not": "HEAD"}}, True),
        ({"BodyPartExamined": {"not": ""}}, False),
        ({"ImageType": {"not": "AXIAL"}}, False),
        ({"SliceThickness": {"not": {"min": "3"}}}, True),
        ({"SliceThickness": {"max": "5", "not": "2.0"}}, False),
        ({"SeriesDescription": ["*chest*", {"not": "*scout*"}]}, True),
        ({"SeriesDescription": ["*chest*", {"not": "*2mm"}]}, False),
        ({"SeriesDescription": ["*head*", {"not": "*scout*"}]}, False),
        ({"CallingAETitle": {"not": "CT?"}}, False),
    ],
)
def test_a_rule_can_say_not(match, expected):
    assert matches(*rules_of(match), header(SeriesDescription="Chest 2mm", BodyPartExamined=None), CT1) is expected


@pytest.mark.parametrize(
    ("condition", "age", "born", "expected"),
    [
        ({"max": "17"}, "007Y", "", True),
        ({"max": "17"}, "018Y", "20200101", False),
        ({"max": "17"}, "030M", "", True),
        ({"max": "17"}, "", "20080616", True),
        ({"max": "17"}, "", "20080615", False),
        ({"min": "18"}, "", "20080615", True),
        ({"max": "17"}, "", "", False),
        ({"max": "17"}, "", "20300101", False),
        ({"not": {"max": "17"}}, "", "", True),
        ({"max": "0.5"}, "020W", "", True),
        ({"max": "0.5"}, "009M", "", False),
        ({"min": "1"}, "100D", "", False),
        ("7", "007Y", "", True),
        ("0??Y", "007Y", "", True),
        ("", "", "20080615", True),
    ],
)
def test_ages_are_in_years_and_none_falls_between_two_whole_ones(condition, age, born, expected):
    image = header(PatientAge=age, PatientBirthDate=born, StudyDate="20260615")
    assert matches(*rules_of({"PatientAge": condition}), image, CT1) is expected


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("groups", [None, "SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
def test_the_plane_is_the_nearest_one_wherever_the_orientation_is(tmp_path, groups, syntax):
    planes = {
        "axial": [1, 0, 0, 0, 0.87, -0.5],
        "coronal": [1, 0, 0, 0, 0.5, -0.87],
        "sagittal": [0, 1, 0, 0, 0, -1],
        "": [0] * 6,
    }
    for plane, cosines in planes.items():
        image = changed(enhanced_ct([(1, 0)] * 2), ImageOrientationPatient=None if groups else cosines)
        for group in image[groups] if groups else ():
            group.PlaneOrientationSequence = [new_item(ImageOrientationPatient=cosines)]
            image[groups].is_undefined_length = group.is_undefined_length_sequence_item = plane == "axial"
        image.file_meta.TransferSyntaxUID = syntax
        read = read_header(write(image, tmp_path / "image.dcm"))
        assert [name for name in planes if matches(*rules_of({"plane": name.upper()}), read, CT1)] == [plane]
    with pytest.raises(ValidationError, match='did you mean "sagittal"'):
        rules_of({"Plane": "sagital"})


@pytest.mark.parametrize(
    ("match", "words"),
    [
        ({"Modality": ["CT", "SPECT"]}, 'Modality "SPECT" cannot match, since DICOM has no such modality; did you'),
        ({"Modality": "CT, NM"}, "list several as [CT, NM]"),
        ({"Modality": ["rt*", "nm", ""]}, None),
        ({"CallingAETitle": ["PACS", "CT2"]}, "match on StationName"),
        ({"CallingAETitle": "CT*"}, "senders admits no such title"),
        ({"CallingAETitle": ["*2", "nm1", "P?CS", {"not": "CT2"}]}, None),
        ({"PatientAge": "<18"}, 'PatientAge "<18" cannot match a valid value, which is an age such as 007Y; write a'),
        ({"SOPClassUID": "CTImageStorage"}, "a UID of digits and dots"),
        ({"StudyDate": {"not": "2027-01-01"}}, "a date such as 20270131"),
        ({"StudyDate": "20270101-20270131"}, "a date such as 20270131"),
        ({"CallingAETitle": "a-very-long-calling-title"}, "up to 16 ASCII characters"),
        ({"ImageType": "ORIGINAL/PRIMARY"}, "a backslash between values"),
        ({"ImageType": "original\\primary", "PatientAge": ["007y", "17", ""], "StudyDate": ["2027*", ""]}, None),
        ({"StationName": "Röntgen 1", "SOPClassUID": "", "StudyTime": "1430", "Rows": "5*", "Plane": "axial"}, None),
    ],
)
def test_a_condition_that_cannot_match_draws_a_warning(match, words):
    senders = [{"ae_title": title, "address": "192.0.2.1"} for title in ("PACS", "NM*")]
    written = {"destinations": DESTINATIONS, "senders": senders, "rules": [{"name": "one", "match": match}]}
    assert [words in warning for warning in warnings_about(Config.model_validate(written))] == [True] * bool(words)


def test_excluding_a_called_title_does_not_make_the_node_answer_to_all_others():
    assert not config_of({"name": "most", "match": {"CalledAETitle": {"not": "TRIAL"}}}).answers_to("STRANGER")


def test_derived_to_moves_only_the_derived_images():
    pilot = {"name": "pilot", "match": {}, "filter": "lc-nlm", "to": "pacs", "derived_to": "test"}
    plan = route(header(), CT1, [Rule(**pilot)], DESTINATIONS)
    assert (plan.original_to, plan.treatment.derived_to) == (("pacs",), ("test",))
    alone = Rule(**pilot, forward_original=False)
    assert route(header(), CT1, [alone], DESTINATIONS).treatment.fallback_to == ("pacs",)
    assert route(header(ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]), CT1, [alone], DESTINATIONS).original_to == (
        "pacs",
    )


def test_a_test_archive_that_would_get_everything_is_pointed_out():
    pilot = {"name": "pilot", "match": {"CallingAETitle": "CT1"}, "filter": "lc-nlm", "derived_to": "test"}
    (originals,) = warnings_about(config_of(pilot, {"name": "rest", "match": {}, "to": "pacs"}))
    assert 'the originals of rule "pilot"' in originals
    assert warnings_about(config_of(pilot | {"to": "pacs"}, {"name": "rest", "match": {}, "to": "pacs"})) == []


@pytest.mark.parametrize(
    ("narrow", "to"),
    [
        ([{"to": "pacs"}], "pacs"),
        ([{"filter": "lc-nlm", "derived_to": "test", "to": "pacs"}], "pacs"),
        ([{"to": "pacs"}, {"to": "test"}], "sender"),
        ([{"to": "sender"}], "sender"),
    ],
)
def test_rules_that_leave_a_destination_out_need_a_last_rule_and_the_line_that_is_printed_will_do(narrow, to):
    rules = [
        {"name": f"ct{number}", "match": {"CallingAETitle": f"CT{number}"}, **rule}
        for number, rule in enumerate(narrow)
    ]
    with pytest.raises(ValidationError) as refusal:
        config_of(*rules)
    (last,) = yaml.safe_load(refusal.value.errors()[0]["msg"].splitlines()[-1])
    assert config_of(*rules, last).rules[-1].to == (to,)
    assert config_of({"name": "all", "match": {"Modality": "CT"}, "to": ["pacs", "test"]})


def test_the_paper_method_draws_a_warning_for_ct_only():
    rules = (
        {"name": name, "match": {"StationName": name}, "filter": name, "method": "paper"} for name in ("aar", "lc-nlm")
    )
    (warning,) = warnings_about(config_of(*rules))
    assert warning.startswith('rule "lc-nlm": method: paper weakens fine findings')


def test_an_adaptive_database_in_format_1_draws_a_warning():
    databases = {"old": Path(__file__).parents[2] / "filters/ct/format_1/site.npz", "new": built_in_path("adaptive")}
    rules = (
        {"name": name, "match": {"StationName": name}, "filter": "lc-nlm", "database": str(path)}
        for name, path in databases.items()
    )
    (warning,) = warnings_about(config_of(*rules))
    assert warning.startswith(f'rule "old": {databases["old"]} holds the neural network')


@pytest.mark.parametrize(
    ("earlier", "last", "culprits"),
    [
        ([{}], {"Modality": "CT"}, [0]),
        ([{"Modality": "NM"}, {"Modality": "ct"}], {"Modality": "CT", "BodyPartExamined": "HEAD"}, [1]),
        ([{"Modality": "CT"}, {"Modality": "NM"}], {"Modality": ["CT", "NM"]}, [0, 1]),
        ([{"StationName": "*ct*"}], {"StationName": "east?ct 2*"}, [0]),
        ([{"StationName": "*"}], {}, [0]),
        ([{"KVP": {"max": "100"}}, {"KVP": {"min": "100"}}], {"KVP": {"min": "80", "max": "120"}}, [0, 1]),
        ([{"KVP": {"max": "100"}}], {"KVP": "80"}, [0]),
        ([{"Modality": {"not": "MR"}}], {"Modality": "CT"}, [0]),
        ([{"Modality": "CT"}, {"Modality": {"not": "CT"}}], {}, [0, 1]),
        ([{"calling_ae_title": "CT*"}], {"CallingAETitle": "CT1"}, [0]),
        ([], {"Modality": ["CT", {"not": "C*"}]}, []),
        ([{"Modality": "CT", "BodyPartExamined": "HEAD"}], {"Modality": "CT"}, None),
        ([{"Modality": "CT"}], {"Modality": ["CT", "NM"]}, None),
        ([{"PatientAge": {"not": {"max": "17"}}}], {"PatientAge": "007Y"}, None),
        ([{"PatientAge": {"max": "17"}}], {"PatientAge": "7"}, [0]),
        ([{"Plane": {"not": "axial"}}], {"Plane": "coronal"}, [0]),
        ([{"StationName": "ct?"}], {"StationName": "ct*"}, None),
        ([{"KVP": {"max": "100"}}, {"KVP": {"min": "100"}}], {}, None),
        ([{"KVP": {"max": "99"}}, {"KVP": {"min": "100"}}], {"KVP": {"min": "80"}}, None),
        ([{"ImageType": {"not": "LOCALIZER"}}], {"ImageType": "ORIGINAL"}, None),
        ([{"StationName": {"not": "*scout*"}}], {"StationName": "*chest*"}, None),
    ],
)
def test_an_unreachable_rule_is_found_with_the_rules_that_hide_it(earlier, last, culprits):
    *rules, rule = rules_of(*earlier, last)
    found = hidden_by(rule, rules)
    assert (found and [rules.index(other) for other in found]) == culprits


def test_a_repeated_rule_is_found_among_many():
    *rules, again = rules_of(*({"CallingAETitle": f"CT{n % 40}", "StationName": f"*{n}x"} for n in (*range(200), 3)))
    assert hidden_by(again, rules) == [rules[3]] and hidden_by(rules[-1], rules[:-1]) is None


def test_a_scanners_decimal_comma_meets_a_range():
    assert rules_of({"SliceThickness": {"max": "2"}})[0].match[0].holds(["1,25"])


def choices(*values):
    plain = st.sampled_from(values)
    return st.lists(plain | plain.map(lambda value: {"not": value}), min_size=1, max_size=2)


MATCHES = st.fixed_dictionaries(
    {},
    optional={
        "StationName": choices("a", "ab", "a*", "*b", "?", "", "*", "?*", "1", {"max": "1"}),
        "ImageType": choices("a", "b", "a\\*", "*b", ""),
        "KVP": choices("1", "", {"max": "2"}, {"min": "2"}, {"min": "1", "max": "3"}),
    },
)
VALUES = {
    "StationName": [[], ["a"], ["b"], ["ab"], ["ba"], ["cb"], ["1"], ["0.5"]],
    "ImageType": [[], ["a"], ["b"], ["a", "b"], ["c", "a"], ["", "b"]],
    "KVP": [[], ["0"], ["1"], ["2"], ["2.5"], ["4"]],
}


@settings(max_examples=150)
@given(st.lists(MATCHES, min_size=2, max_size=4))
def test_no_rule_that_some_object_reaches_is_called_unreachable(written):
    *earlier, last = rules = rules_of(*written)
    if hidden_by(last, earlier) is not None:
        for values in itertools.product(*VALUES.values()):
            attributes = dict(zip(VALUES, values, strict=True))
            matching = (rule for rule in rules if all(entry.holds(attributes[entry.keyword]) for entry in rule.match))
            assert next(matching, None) is not last
