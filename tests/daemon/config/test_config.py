"""Loading config.yaml, and matching rules."""

from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from needs import ROOT
from quietscan.daemon.config.load import ConfigError, load_config
from quietscan.daemon.config.rules import Rule
from quietscan.daemon.dicom.header import Header
from quietscan.daemon.route import Filtering, Origin, matches, route
from rig.catalogue import ct

SHIPPED = (ROOT / "config.yaml").read_text()


@pytest.fixture
def load(tmp_path):
    def run(content):
        (tmp_path / "config.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "config.yaml")

    return run


def header(**attributes):
    return Header(ct(size=4, **attributes), uid.ExplicitVRLittleEndian, 0, has_pixels=True)


def holds(match, **attributes):
    return matches(Rule(name="rule", match=match), header(**attributes), Origin("CT1", "QUIETSCAN"))


def test_the_shipped_file_is_whole_and_paths_start_at_its_folder(load, tmp_path):
    assert [rule.filter for rule in load(SHIPPED).rules] == ["lc-nlm", "aar"]
    assert (
        load(SHIPPED).spool.path == load(SHIPPED.replace("spool: {path: ./spool}", "")).spool.path == tmp_path / "spool"
    )


@pytest.mark.parametrize("saved", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(load, saved):
    assert load(SHIPPED.replace("\n", "\r\n").encode(saved)) == load(SHIPPED)


@pytest.mark.parametrize("value", ["NO", "0123", "1.20", "null", "on", "1e3", "12:30", "2001-01-01", "0x1F"])
def test_yaml_changes_no_value(load, value):
    config = load(
        SHIPPED.replace("ae_title: PACS", f"ae_title: {value}").replace("Modality: CT", f"StationName: {value}")
    )
    assert config.destinations["pacs"].ae_title == value and config.rules[0].match[0].wanted == (value,)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("filter: aar", "filter: aar, to: pac", 'rules[1].to: no destination "pac"; did you mean "pacs"?'),
        ("listen:", "lisen:", 'lisen: unknown key; did you mean "listen"?'),
        ("ae_title: PACS, ", "", "destinations.pacs.ae_title: missing; add it"),
        ("port: 4242", "port: 70000", "destinations.pacs.port: must be less than or equal to 65535"),
        ("port: 4242", "port: abc", "destinations.pacs.port: write a whole number"),
        ("port: 4242", "port:4242", "destinations.pacs.port:4242: unknown key; put a space after the colon"),
        ("port: 4242", "port: 11112", "destinations.pacs.port: is this node's own port"),
        ("port: 4242", "port: 4242, tls: ", "destinations.pacs.tls: has no value"),
        ("filter: aar", "filter: aar, to: ", "rules[1].to: has no value"),
        ("port: 4242", "port: 4242, tls: {ca: none.pem}", "destinations.pacs.tls.ca: cannot use"),
        ("ae_title: PACS", "ae_title: A_TITLE_THAT_IS_TOO_LONG", "use 1 to 16 ASCII characters"),
        ("QUIETSCAN, host: 127.0.0.1", "QUIETSCAN, host: 0.0.0.0", "senders: missing; a node that others can reach"),
        (
            "rules:",
            "senders: [{ae_title: CT, address: ct.example}]\nrules:",
            "senders[0].address[0]: write an IP address",
        ),
        (
            "rules:",
            "senders: [{ae_title: CT, address: '::1', commitment: {port: 1}}]\nrules:",
            "no destination is the archive",
        ),
        (
            "rules:",
            "  web: {url: 'https://me:hunter2@example.org'}\nrules:",
            "destinations.web.url: must hold no credentials",
        ),
        ("rules:", "  web: {url: 'http://example.org', auth: {secret_env: X}}\nrules:", "use https"),
        ("rules:", "spool: {}\nrules:", 'line 7: "spool" is given twice; keep one'),
        ("  pacs:", "\tpacs:", "use spaces, not tabs"),
        ("listen:", "```yaml\nlisten:", "remove the ``` lines"),
        ("listen: ", "listen:\N{NO-BREAK SPACE}", "no-break spaces"),
        ("Modality: CT", "Modalty: CT", 'rules[0].match.Modalty: not a DICOM keyword; did you mean "Modality"?'),
        ("Modality: CT", "StationName: *ct*", "in quotes"),
        ("Modality: CT", "KVP: 80-100", "a range like {min: 0.5, max: 2}"),
        ("Modality: CT", "KVP: {min: 100, max: 80}", "min is above max"),
        ("lc-nlm", "lcnlm", 'rules[0].filter: not one of the choices; did you mean "lc-nlm"?'),
        ("lc-nlm", "lc-nlm, database: missing.npz", "rules[0].database: "),
        ("filter: aar", "filter: aar, database: a.npz", "rules[1].database: has no meaning with filter aar"),
        ("filter: aar", "forward_original: no", "nothing would be delivered"),
        ("filter: aar", "filter: aar, to: []", "rules[1].to: is empty"),
        ("filter: aar", "filter: aar, derived_to: pac", 'rules[1].derived_to: no destination "pac"; did you mean'),
        ("filter: aar", "derived_to: pacs", "rules[1].derived_to: has no meaning with filter none"),
        ("Modality: CT", "not: {Modality: CT}", "rules[0].match.not: goes under a keyword"),
        ("Modality: CT", "Modality: {not: }", "write a value, a list of values or a range"),
        ("filter: aar", "filter: aar, series_description: '{name}'", "braces may hold only"),
        ("filter: aar", "filter: aar, series_description: {description}", "put it in quotes"),
        ("filter: aar", "filter: aar, series_description: débruité", "use ASCII"),
        ("filter: aar", f"filter: aar, series_description: {'x' * 66}", "shorten it by 2"),
        ("filter: aar", "filter: aar, series_number: +500", "use series_number_offset"),
        ("filter: aar", "filter: aar, series_number: 1, series_number_offset: 1", "keep one"),
        ("name: nm", "name: ct", "names an earlier rule too"),
        (SHIPPED, "", "destinations: missing; add it"),
        (SHIPPED, "#" * 2**21, "larger than 1 MB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_told_with_the_file_the_key_and_the_fix(load, tmp_path, old, new, message):
    with pytest.raises(ConfigError) as raised:
        load(SHIPPED.replace(old, new))
    (line,) = str(raised.value).splitlines()
    assert line.startswith(f"{tmp_path}/config.yaml: ") and message in line and "hunter2" not in line


KEYS = [
    "listen",
    "tls",
    "port",
    "host",
    "senders",
    "address",
    "url",
    "auth",
    "to",
    "match",
    "min",
    "path",
    "database",
    "KVP",
]
VALUES = st.recursive(
    st.none() | st.text(max_size=8) | st.sampled_from(["1", "nan", "::1", "~x", "http://[", "https://a:b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=200)
@given(st.data())
def test_any_file_gives_a_config_or_a_message_never_a_traceback(tmp_path_factory, data):
    written = yaml.safe_load(SHIPPED)
    places = [written, written["listen"], written["spool"], written["destinations"], written["destinations"]["pacs"]]
    place = data.draw(st.sampled_from([*places, written["rules"][0], written["rules"][0]["match"]]))
    place[data.draw(st.sampled_from([*KEYS, *place]))] = data.draw(VALUES)
    content = yaml.safe_dump(written).encode()
    at = data.draw(st.integers(0, len(content)))
    noise = data.draw(st.just(b"") | st.binary(max_size=3) | st.sampled_from([b"!!int ", b"&a ", b"? [a]: ", b"<<: "]))
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_bytes(content[:at] + noise + content[at:])
    with suppress(ConfigError):
        assert load_config(path).destinations


@pytest.mark.parametrize(
    ("match", "expected"),
    [
        ({}, True),
        ({"Modality": ["MR", "ct "]}, True),
        ({"Modality": "CT", "KVP": "100"}, False),
        ({"KVP": "120.00"}, True),
        ({"SliceThickness": [{"max": "1"}, {"min": "2", "max": "3"}]}, True),
        ({"SliceThickness": {"max": "1.99"}}, False),
        ({"ImageType": "axial"}, True),
        ({"ImageType": "ORIGINAL\\PRIMARY\\*"}, True),
        ({"SeriesDescription": "*[ld]*"}, True),
        ({"SeriesDescription": "ch?st"}, False),
        ({"StationName": ""}, True),
        ({"StationName": "?*"}, False),
        ({"ExposureTime": {"min": "0"}}, False),
        ({"CallingAETitle": "ct?", "CalledAETitle": "quietscan"}, True),
    ],
)
def test_matching(match, expected):
    assert holds(match, SeriesDescription="Chest [LD] 2mm") is expected


WORDS = st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters="*?\\"), min_size=1, max_size=16)


@given(WORDS, WORDS)
def test_text_matches_itself_in_any_case_and_padding_and_nothing_else(value, another):
    assert holds({"StationName": f" {value.swapcase()} "}, StationName=value)
    assert holds({"StationName": f"*{value.strip()[1:-1]}*"}, StationName=value)
    assert holds({"StationName": another}, StationName=value) == (another.strip().lower() == value.strip().lower())


@given(st.lists(st.integers(-500, 500), min_size=3, max_size=3))
def test_a_range_includes_its_ends(numbers):
    value, *ends = (number / 4 for number in numbers)
    assert holds({"KVP": {"min": str(min(ends)), "max": str(max(ends))}}, KVP=value) == (
        min(ends) <= value <= max(ends)
    )


NAMES = st.lists(st.sampled_from("abc"), min_size=1, unique=True)
RULES = st.fixed_dictionaries(
    {
        "match": st.sampled_from([{}, {"Modality": "CT"}, {"Modality": "NM"}]),
        "filter": st.sampled_from(["lc-nlm", "aar"]),
    },
    optional={"to": NAMES, "forward_original": st.booleans()},
)


@given(st.lists(RULES, max_size=3), st.frozensets(st.sampled_from("abc")), st.sampled_from(["AXIAL", "LOCALIZER"]))
def test_the_first_match_wins_and_an_original_always_has_a_way_out_but_never_back(written, came_from, kind):
    rules = [Rule(name=f"rule{index}", **rule) for index, rule in enumerate(written)]
    plan = route(header(ImageType=["ORIGINAL", "PRIMARY", kind]), Origin("CT1", "US", came_from), rules, "abc")
    first = next((rule for rule, raw in zip(rules, written, strict=True) if raw["match"] != {"Modality": "NM"}), None)
    filtered = isinstance(plan.treatment, Filtering)
    assert plan.rule == (first and first.name)
    assert filtered == bool(first and first.filter == "lc-nlm" and kind == "AXIAL")
    ways_out = plan.original_to + (plan.treatment.fallback_to if filtered else ())
    assert sorted(ways_out) == sorted(set((first and first.to) or "abc") - came_from)
