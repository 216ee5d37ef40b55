"""Which callers count as a destination, and what they may then do."""

import socket

import pytest
import yaml

from quietscan.daemon.config.load import load_config
from quietscan.daemon.receive.admission import Refusal, identify


@pytest.fixture
def caller(tmp_path):
    def identified(calling, address, host="192.0.2.20"):
        cluster = [{"ae_title": "PACS_*", "address": "192.0.2.64/28"}]
        written = {
            "senders": [{"ae_title": "*", "address": ["192.0.2.7", "192.0.2.20", "192.0.2.65"]}],
            "destinations": {
                "pacs": {"ae_title": "PACS", "host": host, "port": 104, "commitment": True, "sends_from": cluster},
                "web": {"url": "https://192.0.2.9/dicom", "sends_from": {"ae_title": "VNA", "address": "192.0.2.7"}},
            },
        }
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(written))
        found = identify(load_config(tmp_path / "config.yaml"), calling, "QUIETSCAN", address)
        if isinstance(found, Refusal):
            return found
        return set(found.origin.destinations), found.may_store, found.may_report_for

    return identified


def test_sends_from_needs_title_and_address_and_admits_reports_but_not_images(caller):
    assert caller("pacs_2", "192.0.2.65") == ({"pacs"}, True, ("pacs",))
    assert caller("PACS_3", "192.0.2.66") == ({"pacs"}, False, ("pacs",))
    assert caller("VNA", "192.0.2.7") == ({"web"}, True, ())
    assert caller("PACS_2", "192.0.2.7") == caller("CT1", "192.0.2.65") == (set(), True, ())
    assert caller("CT1", "192.0.2.66") is Refusal.UNKNOWN_SENDER


def test_a_destination_is_still_known_while_its_name_does_not_resolve(caller, monkeypatch):
    answers = {}

    def resolve(host, _port):
        if host not in answers:
            raise socket.gaierror
        return [(0, 0, 0, "", (answers[host], 0))]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    host, the_pacs = "pacs.example.org", ({"pacs"}, True, ("pacs",))
    assert caller("PACS", "192.0.2.20", host) == the_pacs
    assert caller("PACS", "198.51.100.1", host) is Refusal.UNKNOWN_SENDER
    answers[host] = "192.0.2.20"
    assert caller("PACS", "192.0.2.20", host) == the_pacs
    answers.clear()
    assert caller("PACS", "192.0.2.20", host) == the_pacs
    assert caller("PACS", "192.0.2.7", host) == (set(), True, ())
