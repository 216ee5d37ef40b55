"""DICOM TLS in and out, against DCMTK."""

import socket

import pytest

from rig.catalogue import assert_one_derived_series, ct, write
from rig.certificates import Authority
from rig.peers import storescu
from rig.processes import HOST, free_port, until
from rig.scripted import send


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    ours, theirs = Authority(folder, "hospital"), Authority(folder, "stranger")
    return {
        "node": ours.issue("node"),
        "peer": ours.issue("peer"),
        "misnamed": ours.issue("misnamed", "DNS:other.invalid"),
        "stranger": theirs.issue("peer") | {"ca": ours.certificate},
    }


def dcmtk_options(tls):
    return ["+tls", tls["key"], tls["certificate"], "-pw", "+cf", tls["ca"]]


def test_both_legs_use_client_certificates_and_a_silent_client_blocks_nobody(stand, issued):
    pacs = stand.storescp(*dcmtk_options(issued["peer"]), "--require-peer-cert").start()
    node = stand.node(listen={"tls": issued["node"]}, destinations={"pacs": pacs.entry(tls=issued["node"])}).start()
    path = write(image := ct(size=512), stand.folder / "ct.dcm")
    with socket.create_connection((HOST, node.port)), socket.create_connection((HOST, node.port)) as stalled:
        stalled.sendall(b"\x16\x03\x01")
        storescu(node, *dcmtk_options(issued["peer"]), path)
    for options in (dcmtk_options(issued["stranger"]), ["+tla", "+cf", issued["peer"]["ca"]], []):
        assert storescu(node, *options, path, check=False).returncode != 0
    assert node.settle() == [] and node.metric("received_total") == 1
    assert_one_derived_series(pacs.datasets(), {image.SOPInstanceUID})
    assert node.metric("refused_total", reason="tls") >= 3


@pytest.mark.parametrize(("identity", "reason"), [("stranger", "issuer"), ("misnamed", "mismatch")])
def test_nothing_is_sent_to_a_pacs_whose_certificate_does_not_check_out(stand, issued, identity, reason):
    pacs = stand.storescp(*dcmtk_options(issued[identity])).start()
    node = stand.node(destinations={"pacs": pacs.entry(tls=issued["node"])}, rules=[]).start()
    send(node, [ct()])
    until(lambda: node.metric("delivery_failures_total"))
    assert reason in node.events("destination down")[0]["reason"]
    assert pacs.files() == [] and [item.state for item in node.items()] == ["waiting"]
    if identity == "misnamed":
        node.reload(destinations={"pacs": pacs.entry(tls=issued["node"] | {"server_name": "other.invalid"})})
        assert node.settle() == [] and len(pacs.files()) == 1


def test_a_second_port_lets_plain_and_tls_senders_share_a_node(stand, issued):
    secure_port = free_port()
    tls = issued["node"] | {"port": secure_port, "verify_clients": False}
    node = stand.node(stand.pacs(), listen={"tls": tls}, rules=[]).start()
    send(node, [ct(1)])
    node.port = secure_port
    storescu(node, "+tla", "+cf", issued["peer"]["ca"], write(ct(2), stand.folder / "ct.dcm"))
    assert node.metric("received_total") == 2
