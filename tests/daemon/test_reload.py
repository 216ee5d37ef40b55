"""Changing the configuration, by SIGHUP or across a restart, with work in hand."""

import pytest

from quietscan.daemon.config.changes import changes
from quietscan.daemon.config.schema import Config
from quietscan.daemon.dimse.connection import DimseError
from rig.catalogue import assert_one_derived_series, ct, ct_series, source_of
from rig.node import CT_RULE, NM_RULE
from rig.processes import HOST, free_port, until
from rig.scripted import Scanner, send


def test_sighup_applies_rules_senders_and_destinations_without_dropping_an_association(stand):
    old, new = stand.pacs().start(), stand.pacs().start()
    node = stand.node(old).start()
    with Scanner(node) as scanner:
        assert scanner.send(ct(1)) == 0
        node.settle()
        senders = [{"ae_title": "CT2", "address": HOST}]
        node.reload(destinations={"pacs": new.entry()}, rules=[CT_RULE | {"strength": "low"}], senders=senders)
        assert scanner.send(ct(2, "Liver")) == 0
    node.settle()
    descriptions = [sorted(dataset.SeriesDescription for dataset in pacs.datasets()) for pacs in (old, new)]
    assert descriptions == [["Chest", "Chest denoised"], ["Liver", "Liver denoised low"]]
    with pytest.raises(DimseError, match="Calling AE title not recognised"):
        Scanner(node)
    send(node, [ct(3)], calling="CT2")


def test_a_reload_names_each_key_that_changed_and_quotes_no_list_or_url():
    pacs, url = {"ae_title": "PACS", "host": HOST, "port": 104}, "https://archive.example.org/"
    old = Config(destinations={"pacs": pacs, "old": pacs, "cloud": {"url": url}}, rules=[CT_RULE, NM_RULE])
    new = Config(
        destinations={"pacs": pacs | {"paused": True}, "cloud": {"url": url + "secret"}},
        rules=[NM_RULE, CT_RULE | {"strength": "low", "match": {"PatientID": "77123"}}, {"name": "rest", "match": {}}],
    )
    assert list(changes(old, old)) == [] and list(changes(old, new)) == [
        "destinations.pacs.paused: false to true",
        "destinations.old: removed",
        "destinations.cloud.url: changed",
        "rules.ct.match: changed",
        "rules.ct.strength: medium to low",
        "rules.rest: added",
        "rules: reordered",
    ]


def test_nothing_received_after_a_reload_goes_to_the_old_address(stand):
    pair = [stand.pacs().start(), stand.pacs().start()]
    node = stand.node(pair[0], rules=[]).start()
    with Scanner(node) as scanner:
        for number in range(1, 13):
            node.reload(destinations={"pacs": pair[number % 2].entry()})
            assert scanner.send(ct(number)) == 0
            node.settle()
    assert [{dataset.InstanceNumber % 2 for dataset in pacs.datasets()} for pacs in pair] == [{0}, {1}]


def test_a_paused_destination_gets_what_arrived_meanwhile_once_it_is_resumed(stand):
    pacs = stand.pacs().start()
    node = stand.node(destinations={"pacs": pacs.entry(paused=True)}, rules=[]).start().ready()
    sent = send(node, ct_series(3, size=8))
    assert node.metric("verdict") == 1 and "<title>Notice: pacs is paused, with 3 images waiting" in node.get("/")[1]
    assert pacs.associations == 0
    node.reload(destinations={"pacs": pacs.entry()})
    assert node.settle() == [] and pacs.uids() == sent
    until(lambda: node.metric("verdict") == 0)


def test_a_bad_config_keeps_the_old_one_and_says_so(stand):
    pacs = stand.pacs().start()
    node = stand.node(pacs).start()
    listen = node.config["listen"]
    node.reload(rules=[CT_RULE | {"to": "pac"}])
    node.reload(rules=[], listen={"port": free_port()})
    first, second = (event["reason"] for event in node.events("reload failed, keeping the old configuration"))
    assert first.endswith('config.yaml: rules[0].to: no destination "pac"; did you mean "pacs"?')
    assert "listen.port" in second and "restart" in second
    assert node.metric("config_ok") == 0 and "the last reload failed" in node.get("/")[1]
    sent = send(node, [ct()])
    node.settle()
    assert_one_derived_series(pacs.datasets(), sent)
    node.reload(listen=listen)
    assert node.metric("config_ok") == 1


@pytest.mark.parametrize("remedy", ["restore it", "retry elsewhere"])
def test_waiting_items_outlive_their_rule_and_their_destination(stand, remedy):
    old, new = stand.pacs(), stand.pacs().start()
    node = stand.node(destinations={"old": old.entry()}).start()
    for worker in node.ready().workers():  # frozen any sooner, it would not yet be tied to the node's life
        worker.suspend()
    sent = send(node, ct_series(5))
    assert len(node.items(queue="filter")) == 5
    node.kill()
    node.configure(destinations={"new": new.entry()}, rules=[])
    held = node.start().settle()
    assert [(item.queue, item.cause) for item in held] == [("old", "destination_removed")] * 10
    if remedy == "restore it":
        node.reload(destinations={"old": old.start().entry()})
    else:
        assert "restore it, or add --to NAME" in node.run("queue", "retry", "--all").stderr
        assert node.run("queue", "retry", "--queue", "old", "--to", "new").returncode == 0
    until(lambda: not node.items())
    arrived = old.datasets() + new.datasets()
    assert_one_derived_series(arrived, sent)
    assert sum(map(bool, map(source_of, arrived))) == 5
