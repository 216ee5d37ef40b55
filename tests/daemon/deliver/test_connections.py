"""Several connections to one destination, and destinations that allow fewer."""

import threading
import time
from collections import defaultdict
from itertools import groupby

import pytest
from pydicom import uid
from pynetdicom import evt

from rig.archive import Archive, accepting
from rig.catalogue import assert_one_derived_series, compressed, ct, ct_series, source_of
from rig.processes import until
from rig.scripted import Scanner, send
from rig.tuned import TunedNode

SERIES = {name: ct_series(6, name, size=16) for name in "ABCDE"}


class Gauge:
    """Counts the stores in progress. The first few wait for each other, so that they are sure to overlap."""

    def __init__(self, together):
        self.now = self.most = 0
        self.order, self._together, self._changed = defaultdict(list), together, threading.Condition()

    def store(self, dataset):
        with self._changed:
            self.now += 1
            self.most = max(self.most, self.now)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.most >= self._together, 20)
            self.order[dataset.SeriesDescription].append(dataset.InstanceNumber)
            self.now -= 1

    def has_all_in_order(self):
        return self.order == {name: [1, 2, 3, 4, 5, 6] for name in SERIES}


def backlog(stand, entry, hang_up_after_s=60):
    """A node whose one destination has the five series waiting, and has just been unpaused."""
    constants = {"deliver.delivery.HANG_UP_AFTER_S": hang_up_after_s}
    node = stand.add(TunedNode, destinations={"pacs": entry | {"paused": True}}, rules=[], constants=constants).start()
    for name, images in SERIES.items():
        send(node, images, calling=name)
    assert node.metric("queue_length", state="waiting") == 30 and not node.events("destination up")
    node.reload(destinations={"pacs": entry})
    return node


def is_unalarmed(node):
    return not (node.metric("delivery_failures_total") or node.events("destination down"))


@pytest.mark.parametrize("allowed", [10, 2])
def test_each_series_has_an_association_up_to_the_number_that_the_pacs_allows(stand, allowed):
    gauge = Gauge(min(allowed, 4))
    pacs = stand.pacs(lambda event: gauge.store(event.dataset) or 0)
    pacs.ae.maximum_associations = allowed
    node = backlog(stand, pacs.start().entry())
    assert node.settle() == [] and gauge.has_all_in_order() and is_unalarmed(node)
    assert gauge.most == min(allowed, 4) and pacs.associations <= gauge.most + 1  # and the first echo's


def test_a_pacs_that_allows_one_association_gets_each_series_whole(stand):
    arrived = []
    pacs = stand.pacs(lambda event: arrived.append(event.dataset.SeriesDescription) or time.sleep(0.03) or 0)
    pacs.ae.maximum_associations = 1
    assert backlog(stand, pacs.start().entry()).settle() == []
    assert sorted(name for name, _ in groupby(arrived)) == list(SERIES)


def test_a_pacs_that_leaves_a_second_association_unanswered_delays_no_image(stand):
    pacs = stand.storescp().start()
    node = backlog(stand, pacs.entry(timeout_s=600))
    assert node.settle() == [] and len(pacs.files()) == 30 and is_unalarmed(node)


def test_a_fresh_scan_passes_a_long_series_on_the_one_association_that_a_pacs_answers(stand):
    pacs = stand.storescp("--exec-sync", "--exec-on-reception", "sleep 0.05")
    node = stand.node(pacs, rules=[]).start()
    send(node, ct_series(100, "Long", size=16))
    until(pacs.start().files)
    send(node, ct_series(3, "Fresh", size=16, StudyInstanceUID="1.2.99"))
    until(lambda: not node.items(study="1.2.99"))
    assert node.items()


def test_a_second_association_that_is_never_answered_does_not_block_the_next_first_one(stand):
    over, ignored, pacs = threading.Event(), [], stand.pacs()

    def ignore_one(event):
        if len(pacs.ae.active_associations) > 1 and not ignored:
            ignored.append(event)
            over.wait(60)

    pacs.handlers.append((evt.EVT_REQUESTED, ignore_one))
    node = backlog(stand, pacs.start().entry(timeout_s=600), hang_up_after_s=0.2)
    assert node.settle() == []
    until(lambda: len(pacs.ae.active_associations) == 1)
    send(node, [ct()])
    assert node.settle(30) == [] and ignored and is_unalarmed(node)
    over.set()


def test_stow_uses_as_many_connections_as_are_configured_and_fewer_after_429(stand):
    gauge, busy = Gauge(3), threading.Lock()

    def answer(dataset):
        if gauge.most < 3:
            return gauge.store(dataset) or accepting(dataset)
        if not busy.acquire(blocking=False):
            return 429, b""
        threading.Event().wait(0.02)
        gauge.store(dataset)
        busy.release()
        return accepting(dataset)

    archive = stand.keep(Archive(answer))
    node = backlog(stand, {"url": archive.url, "connections": 3})
    assert node.settle() == [] and gauge.has_all_in_order() and not node.events("destination down")
    assert 30 < len(archive.requests) < 45 and gauge.most <= 4


def test_a_derived_image_goes_in_a_lossless_syntax_that_the_destination_takes(stand):
    syntaxes = {
        "same": [uid.JPEGLSLossless, uid.RLELossless, uid.ExplicitVRLittleEndian],
        "other": [uid.RLELossless, uid.JPEGBaseline8Bit, uid.ExplicitVRLittleEndian],
    }
    peers = {name: stand.pacs(syntaxes=taken).start() for name, taken in syntaxes.items()}
    web = stand.keep(
        Archive(lambda ds: accepting(ds) if ds.file_meta.TransferSyntaxUID in syntaxes["other"] else (415, b""))
    )
    node = stand.node(destinations={name: peer.entry() for name, peer in peers.items()} | {"web": {"url": web.url}})
    image = compressed(ct(), uid.JPEGLSLossless)
    with Scanner(node.start(), syntax=uid.JPEGLSLossless) as scanner:
        assert scanner.send(image) == 0
    until(lambda: len(peers["same"].kept) == 2)
    assert node.settle() == []
    arrived = {name: peer.datasets() for name, peer in peers.items()}
    assert_one_derived_series(arrived["other"], {image.SOPInstanceUID})
    derived = [next(filter(source_of, arrived[name])) for name in peers] + [web.requests[-1][3]]
    assert [ds.file_meta.TransferSyntaxUID for ds in derived] == [uid.JPEGLSLossless, uid.RLELossless, uid.RLELossless]
    assert (derived[1].pixel_array == derived[2].pixel_array).all()
