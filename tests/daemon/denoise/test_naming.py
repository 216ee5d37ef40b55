"""The derived series' description and number."""

import itertools
from dataclasses import replace
from io import BytesIO

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from quietscan.daemon.config.rules import Rule
from quietscan.daemon.denoise.identity import Identity
from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.naming import name_series
from rig.catalogue import ct

DEFAULT = Settings("lc-nlm")
# A character set, Python's codec for it, what opens its text, and letters of it.
CHARSETS = [
    ("ISO_IR 100", "latin-1", b"", "éü"),
    ("ISO_IR 144", "iso8859-5", b"", "Жя"),
    ("ISO_IR 192", "utf-8", b"", "é胸😀"),
    ("GB18030", "gb18030", b"", "胸部丂"),
    ("ISO_IR 13", "shift_jis", b"", "ｷｮｳ"),
    ("\\ISO 2022 IR 87", "iso2022_jp", b"", "胸部ア"),
    ("\\ISO 2022 IR 149", "euc_kr", b"\x1b$)C", "흉부"),
]


def reread(dataset):
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    buffer.seek(0)
    return pydicom.dcmread(buffer)


def named(description=b"Chest", chosen=DEFAULT, number=2, charset="ISO_IR 100"):
    dataset, tag = reread(ct(size=4, SeriesNumber=number, SpecificCharacterSet=charset.split("\\"))), Tag(0x0008103E)
    dataset[tag] = RawDataElement(tag, "LO", len(description), description, 0, False, True)
    identity = Identity(chosen.filter, chosen.method, 1, chosen.strength, chosen.database or "0123456789ab")
    name_series(dataset, identity, chosen)
    result = reread(dataset)
    assert len(result.SeriesDescription) <= 64
    return result.SeriesDescription, result.SeriesNumber


def test_the_default_settings_add_a_word_and_9000():
    assert named() == ("Chest denoised", 9002) and named(b"") == ("denoised", 9002)
    assert named(chosen=replace(DEFAULT, strength="high")) == ("Chest denoised high", 209002)


def test_a_long_description_keeps_the_end_that_tells_phases_apart():
    for delay in ("70s", "90s"):
        description, _ = named(f"Thorax abdomen pelvis 1.0 Br40 3 iterative portal venous {delay}".encode())
        assert description.startswith("Thorax abdomen") and description.endswith(f"portal venous {delay} denoised")


def test_all_settings_give_their_own_description_and_no_two_series_of_a_study_share_a_number():
    options = itertools.product(("adaptive", "paper"), ("low", "medium", "high"), (None, "a1b2c3d4", "e5f60718"))
    every = [Settings("lc-nlm", *entry) for entry in options]
    assert len({named(b"x" * 64, chosen)[0] for chosen in every}) == len(every)
    sources = (2, 1002, 10002, 80002)
    assert len({named(chosen=chosen, number=n)[1] for chosen in every for n in sources}) == len(every) * len(sources)


@settings(max_examples=120)
@given(st.sampled_from(CHARSETS), st.data())
def test_descriptions_that_differ_anywhere_stay_apart_and_legible_in_any_character_set(entry, data):
    charset, codec, opening, letters = entry
    one = data.draw(st.text(letters + "ab", min_size=20, max_size=64))
    at = data.draw(st.integers(0, len(one) - 1))
    results = set()
    for words in (one, one[:at] + "Z" + one[at + 1 :]):
        description, _ = named(opening + words.encode(codec), charset=charset)
        results.add(description)
        head, *rest = description.removesuffix(" denoised").split("..")
        assert description.endswith(" denoised") and words.startswith(head) and len(head) >= 2
        assert (words.endswith(rest[1]) and len(rest[1]) >= 2) if rest else head == words
    assert len(results) == 2


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"series_description": "DN {description} ({strength})"}, ("DN Chest (medium)", 9002)),
        ({"series_description": "LOW DOSE DENOISED", "series_number": "900"}, ("LOW DOSE DENOISED", 900)),
        ({"series_number_offset": "500", "strength": "low"}, ("Chest denoised low", 502)),
    ],
)
def test_a_rule_sets_the_description_and_the_number(keys, expected):
    assert named(chosen=Rule(name="ct", match={}, filter="lc-nlm", **keys).settings) == expected
