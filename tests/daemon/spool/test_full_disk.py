"""A spool on a real, small filesystem."""

import itertools
from datetime import date

import pytest
from pydicom import uid

from rig.catalogue import assert_one_derived_series, changed, ct, ct_series
from rig.cramped import CrampedNode
from rig.node import CT_RULE
from rig.processes import until
from rig.scripted import Scanner, send


def send_until_refused(scanner):
    acknowledged = set()
    for number in range(1, 200):
        if status := scanner.send(image := ct(number, size=512)):
            assert status == 0xA700
            return acknowledged
        acknowledged.add(image.SOPInstanceUID)
    pytest.fail("it never refused")


def test_a700_comes_before_the_disk_is_full_nothing_is_evicted_and_it_recovers_unaided(stand):
    pacs = stand.storescp()
    node = stand.add(CrampedNode, pacs).start().ready()
    with Scanner(node) as scanner:
        acknowledged = send_until_refused(scanner)
        until(lambda: node.metric("denoised_total") > 10)
        assert len(acknowledged) > 20 and node.metric("spool_free_bytes") > 2**20
        assert node.get("/readyz") == (503, "the spool's disk is nearly full\n")
        assert node.metric("refused_total", reason="disk_full") == 1
        pacs.start()
        until(node.drained)
        late = ct(999)
        assert scanner.send(late) == 0
    until(node.ready().drained)
    assert_one_derived_series(pacs.datasets(), acknowledged | {late.SOPInstanceUID})


def fill(path):
    """As another program would, to the last byte."""
    with path.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        for size in itertools.repeat(4096, 20000):
            file.write(bytes(size))


def fill_with_no_ballast_left(node):
    (node.disk / "ballast.reserved").unlink()
    fill(node.disk / "filler")


@pytest.mark.failing_disk
@pytest.mark.parametrize("takes", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian], ids=["as is", "transcoded"])
def test_deliveries_make_room_on_a_disk_that_something_else_has_filled(stand, takes):
    pacs = stand.pacs(syntaxes=[takes])
    node = stand.add(CrampedNode, pacs, rules=[]).start()
    sent = send(node, [ct(number, size=128) for number in range(30)])
    fill(node.disk / "filler")
    with Scanner(node) as scanner:
        assert scanner.send(ct(50)) == 0xA700
    pacs.start()
    until(node.drained)
    assert pacs.uids() == sent and pacs.tries == 30 and node.get("/healthz")[0] == 200


@pytest.mark.failing_disk
def test_nothing_is_sent_twice_while_another_program_takes_every_byte_that_comes_free(stand):
    pacs = stand.pacs(lambda event: fill(node.disk / "filler") or 0)
    node = stand.add(CrampedNode, pacs, rules=[]).start()
    sent = send(node, [ct(number, size=16) for number in range(12)])
    fill_with_no_ballast_left(node)
    pacs.start()
    until(lambda: pacs.uids() == sent)
    (node.disk / "filler").unlink()
    until(node.drained)
    assert pacs.tries == 12


@pytest.mark.failing_disk
@pytest.mark.parametrize("trouble", ["down", "busy"])
def test_an_image_whose_failed_attempt_cannot_be_recorded_is_tried_again_while_the_disk_stays_full(stand, trouble):
    is_busy = trouble == "busy"
    pacs = stand.pacs(lambda event: fill(node.disk / "filler") or (0xA700 if is_busy else 0))
    node = stand.add(CrampedNode, destinations={"pacs": pacs.entry(retry_max_s=0.1)}, rules=[]).start()
    sent = send(node, [ct(number, size=16) for number in range(4)])
    fill_with_no_ballast_left(node)
    if is_busy:
        pacs.start()
    failures = node.metric("delivery_failures_total")
    until(lambda: node.metric("delivery_failures_total") > failures + len(sent), 20)
    if not is_busy:
        pacs.start()
    is_busy = False
    until(lambda: pacs.uids() == sent, 20)
    (node.disk / "filler").unlink()
    until(node.drained)
    assert len(pacs.kept) == len(sent)


@pytest.mark.failing_disk
def test_images_put_off_before_the_disk_filled_are_delivered_while_it_stays_full(stand):
    is_busy = True
    pacs = stand.pacs(lambda event: 0xA700 if is_busy else fill(node.disk / "filler") or 0).start()
    node = stand.add(CrampedNode, destinations={"pacs": pacs.entry(retry_max_s=0.1)}, rules=[]).start()
    sent = send(node, [ct(number, size=16) for number in range(4)])
    until(lambda: pacs.tries > 3 * len(sent))
    fill_with_no_ballast_left(node)
    is_busy = False
    until(lambda: pacs.uids() == sent, 20)
    (node.disk / "filler").unlink()
    until(node.drained)
    assert len(pacs.kept) == len(sent)


def test_a_dead_destination_gets_only_its_share_and_images_for_the_others_are_still_taken(stand):
    pacs, research = stand.storescp().start(), stand.storescp()
    rules = [
        CT_RULE | {"match": {"CalledAETitle": "TRIAL"}, "to": "research"},
        {"name": "rest", "match": {}, "to": "pacs"},
    ]
    node = stand.add(CrampedNode, destinations={"pacs": pacs.entry(), "research": research.entry()}, rules=rules)
    with Scanner(node.start(), called="TRIAL") as trial:
        acknowledged = send_until_refused(trial)
        until(lambda: not node.metric("queue_length", queue="filter"))
        assert len(acknowledged) >= 10 and node.metric("refused_total", reason="destination_full") == 1
        for number in range(1, 4):
            send(node, [ct(number, "Routine", size=512)])
        assert trial.send(ct(999)) == 0xA700 and node.get("/readyz")[0] == 200
        research.start()
        until(node.drained)
        assert_one_derived_series(research.datasets(), acknowledged)
        assert trial.send(ct(999)) == 0


def test_a_bulk_push_leaves_room_for_a_live_study_from_another_sender_or_of_today(stand):
    pacs = stand.storescp()
    node = stand.add(CrampedNode, pacs).start()
    with Scanner(node, calling="ROUTER") as router:
        priors = (ct(number, f"Prior {number // 10}", size=256) for number in range(400))
        assert next(filter(None, map(router.send, priors))) == 0xA700
    assert node.metric("refused_total", reason="sender_full") == 1 and node.metric("received_total") > 40
    live = ct_series(12, "Live", size=256, StudyInstanceUID="1.2.99")
    todays = [changed(image, StudyDate=f"{date.today():%Y%m%d}") for image in live[6:]]
    sent = send(node, live[:6], calling="CT1") | send(node, todays, calling="ROUTER")
    pacs.start()
    until(lambda: not node.metric("queue_length"), 120)
    assert_one_derived_series([image for image in pacs.datasets() if image.StudyInstanceUID == "1.2.99"], sent)
