"""QIDO-RS and WADO-RS servers that page, cap and break off."""

import json
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest

from quietscan.daemon.config.peers import WebDestination
from quietscan.daemon.fetch.source import Declined
from quietscan.daemon.fetch.web_source import WebSource
from rig.cloud import Quiet, Served

MULTIPART = "Content-Type", 'multipart/related; type="application/dicom"; boundary="b"'
PART = b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n"


class Scripted(Served):
    class Handler(Quiet):
        def do_GET(self):
            self.reply(*self.server.answer(dict(parse_qsl(urlsplit(self.path).query))))


@pytest.fixture
def served(stand):
    server = stand.keep(Scripted())
    with closing(WebSource(WebDestination(url=server.url), max_object_bytes=100)) as source:
        yield server, source


def test_short_pages_are_followed_and_a_server_that_cannot_page_is_known_to_be_capped(served):
    server, source = served
    studies = [
        {"0020000D": {"vr": "UI", "Value": [f"1.{n}"]}, "00201208": {"vr": "IS", "Value": ["x"]}} for n in range(7)
    ]
    server.answer = lambda query: (200, json.dumps(studies[int(query.get("offset", 0)) :][:3]).encode())
    matches = source.find("STUDY", {}, [])
    assert len(matches.found) == 7 and not matches.is_cut
    more = "Warning", "299 pacs: There are 4 additional results that can be requested"
    server.answer = lambda query: (200, json.dumps(studies[:3]).encode(), more)
    assert source.find("STUDY", {}, []).is_cut
    server.answer = lambda query: (400,) if "offset" in query else (200, json.dumps(studies[:3]).encode(), more)
    assert source.find("STUDY", {}, []).is_cut
    for page in ((200, b"<html>Log in</html>"), (200, b"", ("Content-Type", "text/html"))):
        server.answer = lambda query, page=page: page
        with pytest.raises(Declined, match="not DICOM JSON"):
            source.find("STUDY", {}, [])


@pytest.mark.parametrize(
    ("status", "rest", "complaint"),
    [(200, PART % b"cut", "cut short"), (206, b"--b--", "HTTP 206"), (200, PART % bytes(200) + b"--b--", "object_mb")],
)
def test_a_partial_retrieval_is_a_failure_and_hands_over_only_whole_objects(served, status, rest, complaint):
    (server, source), stored = served, []
    server.answer = lambda query: (status, PART % b"whole" + rest, MULTIPART)
    with pytest.raises(Declined, match=complaint):
        source.retrieve("1", "2", [], SimpleNamespace(store=lambda file: stored.append(file.read_bytes())))
    assert stored == [b"whole"]
