"""Two nodes behind a real HAProxy."""

import socket

import pytest

from quietscan.daemon.dimse.connection import DimseError
from rig.catalogue import assert_one_derived_series, ct_series
from rig.peers import Haproxy
from rig.processes import HOST, until
from rig.scripted import Scanner, send


def test_a_series_split_over_two_nodes_one_killed_midway_ends_as_one_derived_series(stand):
    pacs = stand.storescp("--fork").start()
    settings = {"listen": {"proxies": Haproxy.source}, "senders": [{"ae_title": "SCANNER", "address": HOST}]}
    first, second = nodes = [stand.node(pacs, **settings).start() for _ in range(2)]
    balancer = stand.add(Haproxy, [node.ready() for node in nodes]).start()
    images = ct_series(24)
    for worker in first.workers():
        worker.suspend()
    for image in images[:12]:
        send(balancer, [image])
    assert min(node.metric("received_total") for node in nodes) >= 4 and first.items(queue="filter")
    first.kill()
    for image in images[12:]:
        send(balancer, [image])
    second.settle()
    assert len(pacs.files()) < 48
    assert first.start().settle() == []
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
