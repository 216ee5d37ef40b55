"""Two nodes behind a real HAProxy."""

import socket

import pytest

from quietscan.daemon.dimse.connection import DimseError
from rig.catalogue import assert_one_derived_series, changed, ct_series
from rig.peers import Haproxy
from rig.processes import HOST, until
from rig.scripted import Scanner, send


def test_a_sender_stays_on_one_node_until_it_dies_so_corrections_stand_and_a_split_series_is_one(stand):
    pacs = stand.storescp("--fork")  # which keeps the last copy that it is sent
    settings = {"listen": {"proxies": Haproxy.source}, "senders": [{"ae_title": "SCANNER", "address": HOST}]}
    nodes = [stand.node(pacs, **settings).start() for _ in range(2)]
    balancer = stand.add(Haproxy, [node.ready() for node in nodes]).start()
    early, late = (images := ct_series(12))[:6], images[6:]

    def send_one_by_one(some, patient):
        for image in some:
            send(balancer, [changed(image, PatientID=patient)])

    send_one_by_one(early, "wrong")
    send_one_by_one(early, "right")
    second, first = sorted(nodes, key=lambda node: node.metric("received_total"))
    assert [node.metric("received_total") for node in (first, second)] == [12, 0]
    first.kill()
    until(lambda: "is DOWN" in balancer.log)
    send_one_by_one(late, "wrong")
    first.start()
    until(lambda: "is UP" in balancer.log, 240)
    send_one_by_one(late, "right")
    assert [node.metric("received_total") for node in (first, second)] == [0, 12]

    pacs.start()
    assert first.settle() == second.settle() == []
    assert {dataset.PatientID for dataset in pacs.datasets()} == {"right"}
    assert_one_derived_series(pacs.datasets(), {image.SOPInstanceUID for image in images})
    assert {event["address"] for node in nodes for event in node.events("association ended")} == {HOST}
    with pytest.raises(DimseError, match="Calling AE title"):
        Scanner(balancer, calling="STRANGER")


def test_only_a_listed_proxy_is_believed_about_a_senders_address(stand):
    node = stand.node(
        stand.pacs(), listen={"proxies": Haproxy.source}, senders=[{"ae_title": "*", "address": "127.0.0.5"}]
    )
    node.start()
    header = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + socket.inet_aton("127.0.0.5") + socket.inet_aton(HOST) + bytes(4)
    for source, opening in ((HOST, header), (Haproxy.source, bytes(80))):
        with socket.create_connection((HOST, node.port), 10, (source, 0)) as peer:
            peer.sendall(opening)
            peer.recv(10)
    until(lambda: len(node.events("refused")) == 2)
    spoofed, bare = node.events("refused")
    assert spoofed["address"] == HOST and "does not speak DICOM" in spoofed["detail"]
    assert "sent no PROXY v2 header" in bare["detail"]
