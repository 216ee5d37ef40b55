"""`quietscan history`, and the line that the log gives each series."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from functools import partial

import pytest
from typer.testing import CliRunner

from needs import ROOT
from quietscan.cli.main import program
from quietscan.daemon.denoise.job import Derived
from quietscan.daemon.spool.records import Cause
from quietscan.daemon.spool.spool import Spool
from rig.catalogue import ct, ct_series, other, source_of, write
from rig.node import CT_RULE
from rig.processes import until
from rig.scripted import send
from rig.simulation import Image, Simulation


def invoke(node, *arguments):
    """In this process, which spares a start for each question."""
    return CliRunner().invoke(program(arguments[0]), [*map(str, arguments), "--config", str(node.config_path)])


def rows(node, *options):
    return json.loads(invoke(node, "history", "--json", *options).stdout)


def fields(found, *keys):
    return [tuple(row[key] for key in keys) for row in found]


def test_a_pilot_is_recorded_whole_and_once_through_resends_restarts_and_interleaving(stand):
    pacs, test = stand.pacs().start(), stand.pacs()
    pilot = CT_RULE | {"name": "pilot", "match": {"CallingAETitle": "CT2"}, "strength": "high", "derived_to": "test"}
    rules = [pilot | {"to": "pacs"}, {"name": "rest", "match": {}, "to": "pacs"}]
    node = stand.node(destinations={"pacs": pacs.entry(), "test": test.entry()}, rules=rules).start()
    began, images = time.time(), ct_series(5, AccessionNumber="Acc1", StationName="Room 2")
    images.append(ct(6, AccessionNumber="Acc1", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]))
    send(node, images[:3], calling="CT2")
    node.kill()
    assert fields(rows(node), "received", "outcome")[-1] == (3, "waiting")
    send(node.start(), images, calling="CT2")
    send(node, [ct(number, f"Series {n}", size=8) for number in (1, 2) for n in range(25)], calling="CT1")
    test.start()
    node.settle()

    found = rows(node, "--accession", " ACC1")
    counts = "destination", "outcome", "received", "denoised", "originals_delivered", "derived_delivered"
    assert fields(found, *counts) == [("pacs", "delivered", 6, 5, 6, 0), ("test", "delivered", 6, 5, 0, 5)]
    assert not any(map(source_of, pacs.datasets())) and all(map(source_of, test.datasets()))
    row, derived = found[1], test.datasets()[0]
    assert fields([row], "sender", "rule", "strength", "passed_through") == [("CT2", "pilot", "high", {"localizer": 1})]
    assert (row["series"], row["derived_series"]) == (images[0].SeriesInstanceUID, derived.SeriesInstanceUID)
    assert row["identity"] in derived.DerivationDescription and row["noise_after"] < 0.7 * row["noise_before"]
    assert began < datetime.fromisoformat(row["first_received_at"]).timestamp() < time.time()
    assert row["first_received_at"] < row["last_received_at"] < row["delivered_at"]
    assert rows(node, "--rule", "pilot") == rows(node, row["id"]) == rows(node, "--series", row["series"]) == found
    assert fields(rows(node, "--sender", "ct1"), "received", "originals_delivered") == [(2, 2)] * 25
    assert rows(node, "--sender", "ct2", "--rule", "pilot") == found
    assert rows(node, "--sender", "ct1", "--rule", "pilot") == rows(node, "--identity", "strength low") == []
    assert rows(node, "--station", "room 2") == rows(node, "--identity", "Strength HIGH") == found
    assert len(rows(node, "--study", row["study"], "--since", "1h", "--limit", 3)) == 3
    assert (
        rows(node, "--before", "yesterday") == rows(node, "--accession", "%") == rows(node, "--since", "2999-01") == []
    )
    assert " lc-nlm high, 1 localizer " in invoke(node, "history", "--rule", "pilot").stdout
    page = node.get("/")[1]
    assert "56 received" in page and "61 delivered" in page

    assert node.stop() == 0
    lines = node.events("series finished")
    assert len(lines) == 26 and "acc1" not in node.log.lower() and row["study"] not in node.log
    assert fields([line for line in lines if line["series"] == row["id"]], "received", "denoised", "outcome") == [
        (6, 5, "delivered")
    ]


def test_holds_drops_retries_and_reloads_are_recorded_and_old_series_are_forgotten(stand):
    fussy, pacs = stand.pacs(lambda event: 0xC000 if event.dataset.InstanceNumber > 1 else 0), stand.pacs()
    destinations = {"fussy": fussy.start().entry(), "pacs": pacs.start().entry()}
    node = stand.node(destinations=destinations, rules=[{"name": "all", "match": {}, "to": "fussy"}]).start()
    send(node, ct_series(4, size=8))
    dropped, moved, _ = node.settle()
    assert fields(rows(node), "outcome", "originals_delivered", "held") == [("held", 1, 3)]
    invoke(node, "queue", "drop", dropped.id, "--yes")
    invoke(node, "queue", "retry", moved.id, "--to", "pacs")
    node.reload()
    node.reload(workers=2)
    node.settle()
    assert fields(rows(node), "destination", "outcome", "originals_delivered", "held", "dropped", "moved") == [
        ("fussy", "held", 1, 1, 1, 1),
        ("pacs", "partial", 1, 0, 0, 0),
    ]
    events = rows(node, "--events")
    assert [event["event"] for event in events] == ["reload", "reload", "retry", "drop", "start"]
    assert events[0]["detail"].startswith("failed") and fields(events[2:3], "items", "detail") == [(1, "to pacs")]
    assert rows(node)[0]["events"] == events[2:4] and "to pacs" in invoke(node, "history").stdout

    fussy.answer = lambda event: 0
    send(node, ct_series(4, size=8))
    until(lambda: not node.items())
    assert fields(rows(node)[:1], "outcome", "received", "originals_delivered", "dropped") == [("delivered", 4, 4, 0)]

    fussy.answer = lambda event: 0xC000
    send(node, [other()])
    node.settle()
    node.stop()
    with closing(Spool.visit(node.spool)) as spool, pytest.MonkeyPatch.context() as patch:
        for days, outcomes, marks in ((6, 3, 11), (89, 3, 2), (91, 1, 2)):
            patch.setattr(time, "monotonic", lambda days=days: time.monotonic_ns() / 1e9 + days * 86400)
            spool.history.forget_old(90)
            with spool.database.reading() as sql:
                assert sql.execute("SELECT count(*) FROM history_marks").fetchone()[0] == marks
            assert len(rows(node)) == outcomes
    assert fields(rows(node), "outcome") == [("held",)] and rows(node, "--events") == []


def test_a_filter_failure_is_no_drop_a_caveat_is_shown_and_items_are_chosen_by_rule_and_sender(stand, monkeypatch):
    config, caveat = stand.node(stand.pacs()), "filtered gently, because Angular Step is missing"
    monkeypatch.setattr("rig.simulation.Derived", partial(Derived, caveat=caveat))
    with closing(Simulation(config.spool)) as node:
        node.receive(Image("failed"), Image("gentle"), filtered=True)
        with node.queues.claim("filter", 0) as item:
            node.queues.hold(item, Cause.FILTER_FAILED, "it could not be decoded", "")
        node.run()
        node.receive(Image("other"), sender="CT2")
    outcomes = "outcome", "held", "dropped", "not_denoised"
    assert fields(rows(config, "--series", "failed"), *outcomes) == [("held", 0, 0, 1)]
    assert "no item matches" in str(invoke(config, "queue", "drop", "--rule", "another", "--yes").exception)
    assert "1 item dropped" in invoke(config, "queue", "drop", "--rule", "rule", "--sender", "ct1", "--yes").stdout
    assert fields(rows(config, "--series", "failed"), *outcomes) == [("partial", 0, 0, 1)]
    assert rows(config, "--series", "gentle")[0]["caveat"] == caveat
    assert caveat in invoke(config, "history").stdout and len(config.items()) == 1


def test_a_resend_under_a_changed_rule_shows_what_was_made_of_it_each_time(stand):
    node = stand.node(stand.pacs().start(), rules=[CT_RULE | {"filter": "none"}]).start()
    for rule in (CT_RULE, CT_RULE | {"strength": "high"}, None):
        send(node, ct_series(2))
        node.settle()
        node.reload(rules=rule and [rule])
    found = rows(node)
    assert fields(found, "strength", "received", "denoised", "derived_delivered", "passed_through", "outcome") == [
        (strength, 2, 2, 2, {}, "delivered") for strength in ("high", "medium")
    ]
    assert found[0]["derived_series"] != found[1]["derived_series"]


def test_what_was_waiting_before_there_was_a_history_has_its_row_when_it_is_delivered(stand):
    node = stand.node(stand.pacs().start(), rules=[])
    write(ct(1, size=16), node.spool / "objects/ct.dcm")
    write(other(2, size=16), node.spool / "objects/ot.dcm")
    with closing(sqlite3.connect(node.spool / "spool.db")) as sql:
        sql.executescript((ROOT / "tests/daemon/spool/spool_format_1.sql").read_text())
    node.start().settle()
    found = fields(
        rows(node), "modality", "outcome", "received", "originals_delivered", "derived_delivered", "strength"
    )
    assert sorted(found) == [("CT", "held", 1, 0, 1, "low"), ("OT", "delivered", 1, 1, 0, None)]


@pytest.mark.parametrize(
    "typed", ["20260131", "2026-01-31T08:00Z", "2026-01-31 08:00", "Today", "90 days", "5s", "1.5h"]
)
def test_a_time_may_be_typed_in_the_usual_ways(stand, typed):
    node = stand.node(stand.pacs())
    Spool.take(node.spool).close()
    assert invoke(node, "history", "--since", typed).stdout.startswith("No series matches")


@pytest.mark.parametrize("typed", ["01/02/2026", "30", "3 months", "2026-13", ""])
def test_a_time_that_is_ambiguous_or_wrong_is_refused_with_examples(stand, typed):
    error = invoke(stand.node(stand.pacs()), "history", "--since", typed).exception
    assert str(error).startswith(f'--since: "{typed}" is not a time; write it like 2026-12-31')
