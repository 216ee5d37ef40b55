"""A disk with room for an object, but not for its derived image."""

from pydicom import uid

from rig.catalogue import compressed, ct, source_of
from rig.cramped import CrampedNode
from rig.node import CT_RULE
from rig.processes import until
from rig.scripted import send


def test_with_no_room_for_a_derived_image_the_original_goes_on_and_the_rest_follows_unaided(stand):
    pacs = stand.pacs().start()
    node = stand.add(CrampedNode, pacs, rules=[CT_RULE | {"forward_original": False}])
    node.configure(spool=node.config["spool"] | {"min_free_mb": 1})
    node.prelude = "from quietscan.daemon.process import stage; stage._AWAIT_ROOM_S = 0.2"
    node.start().ready()
    large = ct(size=1536)
    large.PixelData = bytes(len(large.PixelData) // 2) + large.PixelData[:2] * (len(large.PixelData) // 4)
    (node.disk / "other").write_bytes(bytes(int(node.metric("spool_free_bytes")) - 4 * 2**20))
    sent = send(node, [compressed(large, uid.RLELossless)], syntax=uid.RLELossless)
    until(lambda: pacs.uids() == sent)
    assert node.events("no room")
    until(lambda: [event["cause"] for event in node.events("held")] == ["no_room"])
    (node.disk / "other").unlink()
    until(node.drained, 120)
    assert [source_of(dataset) for dataset in pacs.datasets()] == [None, *sent]
