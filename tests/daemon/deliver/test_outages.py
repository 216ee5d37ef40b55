"""A PACS that is down, slow or difficult."""

import itertools
import json
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from pydicom import uid
from pynetdicom import evt

from quietscan.daemon.dimse.command import Command, encode_command
from quietscan.daemon.dimse.connection import Connection, DimseError
from quietscan.daemon.dimse.negotiate import accept, read_request
from rig.catalogue import assert_one_derived_series, ct, ct_series, other, tomo
from rig.processes import HOST, until
from rig.scripted import send, status
from rig.tuned import TunedNode


def test_everything_arrives_once_a_stopped_pacs_starts_and_no_other_destination_waits_for_it(stand):
    pacs, workstation = stand.storescp(), stand.pacs().start()
    node = stand.node(destinations={"pacs": pacs.entry(retry_max_s=0.1), "workstation": workstation.entry()}).start()
    sent = send(node, [*ct_series(10), tomo()])
    until(lambda: len(workstation.kept) == 22 and node.metric("delivery_failures_total", destination="pacs") > 8)
    assert {(item.state, item.attempts) for item in node.items(queue="pacs")} == {("waiting", 0)}
    assert [node.metric("destination_up", destination=name) for name in ("pacs", "workstation")] == [0, 1]
    assert node.metric("queue_oldest_age_seconds", queue="pacs") > 0
    assert [event["reason"] for event in node.events("destination down")] == ["connection refused"]
    assert node.stop() == 0
    node.start()
    pacs.start()
    assert node.settle() == []
    assert_one_derived_series(pacs.datasets(), sent)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--refuse"], "association rejected"),
        (["--abort-during"], "the peer|connection reset|broken pipe"),
        (["--abort-after"], "the peer aborted"),
        (["--sleep-during", "30"], "no answer in time"),
    ],
)
def test_an_outage_of_any_kind_never_uses_up_an_images_attempts(stand, options, reason):
    pacs = stand.storescp("--fork", *options) if "--sleep-during" not in options else stand.storescp(*options)
    node = stand.node(destinations={"pacs": pacs.start().entry(timeout_s=0.3, retry_max_s=0.05)}, rules=[]).start()
    sent = send(node, ct_series(2, size=512))
    until(lambda: node.metric("delivery_failures_total") >= 8)
    assert any(word in event["reason"] for event in node.events("destination down") for word in reason.split("|"))
    assert [(item.state, item.attempts) for item in node.items()] == [("waiting", 0)] * 2
    pacs.kill()
    pacs.options = ()
    pacs.start()
    assert node.settle() == []
    assert {dataset.SOPInstanceUID for dataset in pacs.datasets()} == sent


class Misbehaving:
    """A PACS for one fault that no real one can be asked for. `behave` is given each association."""

    def __init__(self, port, behave):
        self.server, self.behave = socket.create_server((HOST, port)), behave
        self.links = []
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with suppress(OSError):
            while True:
                self.links.append(connection := Connection(self.server.accept()[0], 10))
                with suppress(DimseError):
                    self.behave(
                        accept(connection, read_request(connection), lambda proposal: proposal.syntaxes[0], "1.2")
                    )

    def kill(self):
        with suppress(OSError):
            self.server.shutdown(socket.SHUT_RDWR)
        for closable in (self.server, *self.links):
            closable.close()


def stop_reading(association):
    association.receive()


def answer_another_request(association):
    message = association.receive()
    list(association.data(2**30))
    command = Command(encode_command({"CommandField": 1, "MessageID": 77, "CommandDataSetType": 0}))
    association.respond(replace(message, command=command), 0)


@pytest.mark.parametrize(
    ("behave", "reason"), [(stop_reading, "no answer in time"), (answer_another_request, "is for another request")]
)
def test_a_pacs_that_stops_reading_or_answers_the_wrong_request_has_not_got_the_image(stand, behave, reason):
    pacs = stand.pacs()
    node = stand.node(destinations={"pacs": pacs.entry(timeout_s=0.5)}, rules=[]).start()
    sent = send(node, [ct(size=3000)])  # more than the sockets' buffers hold
    faulty = stand.keep(Misbehaving(pacs.port, behave))
    until(lambda: reason in node.items()[0].reason)
    faulty.kill()
    pacs.start()
    node.reload(destinations={"pacs": pacs.entry()})
    assert node.settle() == [] and pacs.uids() == sent


def test_each_status_is_read_and_a_refused_image_is_held_with_its_reason_and_blocks_nothing(stand):
    stored, later, refused = (
        [0, 1, 0xB000, 0xB006, 0xB007],
        [0xA700, 0xA7FF, 0x0213, 0x0110],
        [0xA900, 0xC123, 0xA770, 0xA779],
    )
    codes, tries = [*refused, *later, *stored], Counter()

    def answer(event):
        tries[code := codes[event.dataset.InstanceNumber - 1]] += 1
        return code if code in stored else 0 if tries[code] > 6 else status(code, "no room\nfor PHANTOM, sim-0001")

    pacs = stand.pacs(answer).start()
    node = stand.node(destinations={"pacs": pacs.entry(retry_max_s=0.05)}, rules=[]).start()
    images = ct_series(len(codes))
    send(node, images)
    held = node.settle()
    assert pacs.uids() == {image.SOPInstanceUID for image in images[len(refused) :]}
    assert [tries[code] for code in codes] == [1] * len(refused) + [7] * len(later) + [1] * len(stored)
    for item, code in zip(held, refused, strict=True):
        assert f"status {code:04X}" in item.reason and item.remark == "no room\nfor [removed], [removed]"
    assert node.run("queue", "list").stdout.count("no room\\nfor") == len(refused)
    assert node.metric("held_total", reason="refused") == node.metric("queue_length", state="held") == len(refused)
    assert "no room" not in (node.log + node.get("/")[1] + node.get("/metrics")[1]).lower()


def test_a_refused_class_is_held_and_the_queue_commands_work_while_the_node_runs(stand):
    pacs = stand.pacs(classes=[uid.CTImageStorage]).start()
    node = stand.node(pacs, rules=[]).start()
    wanted, unwanted = other(1, AccessionNumber="A'1; --"), other(2, StudyInstanceUID="1.2.3.4")
    send(node, [wanted, unwanted, ct()])
    first, second = node.settle()
    assert len(pacs.kept) == 1 and node.metric("destination_up") == 1
    listing = node.run("queue", "list").stdout
    assert listing.count("does not accept Secondary Capture Image Storage") == 2 and "0 waiting, 2 held" in listing
    found = json.loads(node.run("queue", "list", "--accession", "a'1; --", "--json").stdout)
    assert [(entry["id"], entry["sop_instance"]) for entry in found] == [(first.id, wanted.SOPInstanceUID)]
    assert "say which items" in node.run("queue", "drop", "--yes").stderr
    assert "no item 999 matches" in node.run("queue", "drop", first.id, 999, "--yes").stderr
    assert node.run("queue", "drop", second.id, input="n\n").returncode == 1 and len(node.items()) == 2
    assert node.run("queue", "drop", "--study", "1.2.3.4", input="y\n").returncode == 0
    pacs.kill()
    pacs.ae.add_supported_context(uid.SecondaryCaptureImageStorage)
    pacs.start()
    assert "1 item will be tried again" in node.run("queue", "retry", "--all").stdout
    assert node.settle() == [] and node.empties()
    assert wanted.SOPInstanceUID in pacs.uids() and unwanted.SOPInstanceUID not in pacs.uids()


@pytest.mark.parametrize("fault", ["abort", "A700", "rejects its class"])
def test_images_that_upset_the_pacs_do_not_hold_up_the_rest(stand, fault):
    def answer(event):
        if event.dataset.Modality == "OT" and fault == "abort":
            event.assoc.abort()
        return 0xA700 if event.dataset.Modality == "OT" else 0

    def vet(event):
        proposed = {context.abstract_syntax for context in event.assoc.requestor.requested_contexts}
        if fault == "rejects its class" and uid.SecondaryCaptureImageStorage in proposed:
            event.assoc.acse.send_reject(1, 1, 1)

    pacs = stand.pacs(answer)
    pacs.handlers.append((evt.EVT_REQUESTED, vet))
    node = stand.node(pacs, rules=[]).start()
    good = ct_series(20)
    send(node, [other(1), other(2), *good[:10], other(3), *good[10:], other(4), other(5)])
    node.stop()
    pacs.start()
    node.start()
    until(lambda: len(node.items()) == 5)
    assert pacs.uids() == {image.SOPInstanceUID for image in good}
    assert {(item.state, item.attempts) for item in node.items()} == {("waiting", 0)}


def test_a_resend_fills_a_held_images_gap_and_a_retry_does_not_undo_a_correction(stand):
    pacs = stand.pacs(lambda event: 0xC000).start()
    node = stand.node(pacs).start()
    send(node, [ct(1), ct(2, PatientID="WRONG")])
    assert len(node.settle()) == 4
    pacs.answer = lambda event: 0
    send(node, [ct(1), ct(2, PatientID="RIGHT")])
    stale = node.settle()
    assert [item.stored.superseded for item in stale] == [True, True]
    assert "2 superseded items left held" in node.run("queue", "retry", "--all").stdout
    assert node.settle() == stale and "WRONG" not in {dataset.PatientID for dataset in pacs.datasets()}
    assert "1 item will not be sent" in node.run("queue", "retry", stale[0].id).stdout
    assert node.settle() == stale[1:] and "WRONG" not in {dataset.PatientID for dataset in pacs.datasets()}
    node.run("queue", "retry", stale[1].id, "--force")
    assert node.settle() == [] and pacs.datasets()[-1].PatientID == "WRONG"


def test_a_first_version_that_is_moved_from_a_dead_destination_does_not_undo_its_correction(stand):
    pacs = stand.pacs().start()
    rules = [{"name": "old", "match": {"PatientID": "WRONG"}, "to": "old"}, {"name": "rest", "match": {}, "to": "pacs"}]
    node = stand.node(destinations={"pacs": pacs.entry(), "old": stand.pacs().entry()}, rules=rules).start()
    send(node, [ct(1, PatientID="WRONG"), ct(2, PatientID="WRONG"), ct(1, PatientID="RIGHT")])
    until(lambda: pacs.kept)
    assert node.run("queue", "retry", "--queue", "old", "--to", "pacs").returncode == 0
    assert node.settle() == [] and node.metric("not_needed_total", reason="has_later") == 1
    assert [(image.InstanceNumber, image.PatientID) for image in pacs.datasets()] == [(1, "RIGHT"), (2, "WRONG")]


def test_a_processing_failure_holds_nothing_in_an_outage_but_holds_an_image_that_fails_among_successes(stand):
    pacs = stand.pacs(lambda event: 0x0110).start()
    hasty = {"deliver.backoff._POISON_AFTER_S": 0.01}
    node = stand.add(TunedNode, destinations={"pacs": pacs.entry(retry_max_s=0.02)}, rules=[], constants=hasty).start()
    send(node, ct_series(3))
    until(lambda: pacs.tries > 40)
    assert node.items(state="held") == [] and node.metric("destination_up") == 0
    pacs.answer = lambda event: {2: 0x0110, 3: 0x0111}.get(event.dataset.InstanceNumber, 0)
    numbers = itertools.count(4)
    (held,) = until(lambda: send(node, [ct(next(numbers))]) and node.items(state="held"), every_s=0.1)
    assert node.settle() == [held] and held.stored.sop_instance == ct(2).SOPInstanceUID and "0110" in held.reason


def test_a_slow_pacs_slows_no_other_and_its_backlog_does_not_starve_a_fresh_scan(stand):
    slow, quick = stand.pacs(lambda event: time.sleep(0.2) or 0).start(), stand.pacs().start()
    node = stand.node(destinations={"slow": slow.entry(connections=1), "quick": quick.entry()}, rules=[]).start()
    send(node, ct_series(80, "Backlog", size=16))
    until(lambda: len(quick.kept) == 80)
    for calling in ("SCANNER", "ANOTHER"):
        fresh = send(node, ct_series(3, calling), calling=calling)
        before = len(slow.kept)
        until(lambda: fresh <= slow.uids())  # noqa: B023
        assert len(slow.kept) - before <= 12
    assert len(slow.kept) < 70 and 2 in [dataset.InstanceNumber for dataset in slow.datasets()]


def test_a_corrected_resend_reaches_the_pacs_after_the_first_version(stand):
    pacs = stand.pacs()
    node = stand.node(pacs, rules=[]).start()
    send(node, [ct(StudyDescription=f"version {version}") for version in range(4)])
    pacs.start()
    node.settle()
    assert [dataset.StudyDescription[-1] for dataset in pacs.datasets()] == list("0123")
