"""Who gets in, and what happens to peers and objects that are past a limit or not well formed."""

import random
import socket
import struct
import subprocess
import zlib
from contextlib import ExitStack, suppress

import pytest
from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES

from needs import program
from quietscan.daemon.dimse.connection import DimseError, Pdu, framed
from rig.catalogue import changed, ct
from rig.processes import HOST, until
from rig.scripted import Scanner, encoded, send
from rig.tuned import TunedNode


@pytest.fixture
def node(stand):
    return stand.node(stand.pacs().start(), rules=[], limits={"associations": 3, "object_mb": 64}).start()


def connect(node):
    return socket.create_connection((HOST, node.port), timeout=20)


class Zeros:
    def __init__(self, megabytes):
        self.left = megabytes << 20

    def read(self, size):
        size = min(size, self.left)
        self.left -= size
        return bytes(size)


def test_senders_admits_by_title_and_address_and_each_refusal_is_logged_and_counted(stand):
    senders = [{"ae_title": "CT*", "address": "127.0.0.0/30"}, {"ae_title": "FAR", "address": "127.0.0.77"}]
    node = stand.node(stand.pacs(), senders=senders).start()

    def echo(calling, called):
        command = [program("echoscu"), "-aet", calling, "-aec", called, HOST, str(node.port)]
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stderr

    assert echo("ct7", "QUIETSCAN") == ""
    assert "Calling AE Title Not Recognized" in echo("MR1", "QUIETSCAN")
    assert "Calling AE Title Not Recognized" in echo("FAR", "QUIETSCAN")
    assert "Called AE Title Not Recognized" in echo("CT7", "PACS")
    assert [(event["calling"], event["address"], event["reason"]) for event in node.events("refused")] == [
        ("MR1", HOST, "unknown_sender"),
        ("FAR", HOST, "unknown_sender"),
        ("CT7", HOST, "called_ae_title"),
    ]
    assert [node.metric("refused_total", reason=reason) for reason in ("unknown_sender", "called_ae_title")] == [2, 1]


def test_negotiation_prefers_explicit_and_lossless_and_takes_only_storage(node):
    offers = [
        (uid.CTImageStorage, ALL_TRANSFER_SYNTAXES, uid.ExplicitVRLittleEndian),
        (uid.CTImageStorage, [uid.JPEGBaseline8Bit, uid.JPEG2000, uid.JPEGLosslessSV1], uid.JPEGLosslessSV1),
        (uid.CTImageStorage, [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian], uid.ImplicitVRLittleEndian),
        (uid.CTImageStorage, [uid.JPEGLSLossless, uid.ExplicitVRLittleEndian], uid.JPEGLSLossless),
        (uid.CTImageStorage, [uid.JPEG2000], uid.JPEG2000),
        (uid.CTImageStorage, ["1.2.3.4"], None),
        (uid.RTIonPlanStorage, [uid.ExplicitVRBigEndian], uid.ExplicitVRBigEndian),
        ("1.2.840.10008.5.1.4.1.2.2.1", [uid.ImplicitVRLittleEndian], None),
        ("1.2.840.10008.1.20.1", [uid.ImplicitVRLittleEndian], None),
    ]
    scanner = AE("SCANNER")
    for sop_class, syntaxes, _ in offers:
        scanner.add_requested_context(sop_class, syntaxes)
    association = scanner.associate(HOST, node.port, ae_title="QUIETSCAN")
    accepted = {context.context_id: context.transfer_syntax[0] for context in association.accepted_contexts}
    association.release()
    assert [accepted.get(2 * index + 1) for index in range(len(offers))] == [offer[2] for offer in offers]


def test_damaged_objects_are_refused_and_the_association_goes_on(node):
    whole, short = encoded(ct()), ct()
    short.PixelData = short.PixelData[:-2]
    with Scanner(node) as scanner:
        for data in (whole[:-2], whole[:300], encoded(short), bytes(4096), encoded(ct(SOPInstanceUID="1" * 70))):
            assert scanner.send_bytes(data) == 0xC000
        assert scanner.send_bytes(whole) == 0
    assert node.settle() == []
    assert (node.metric("refused_total", reason="damaged"), node.metric("delivered_total")) == (5, 1)
    assert node.empties()


def test_odd_objects_that_others_forgive_are_delivered_to_dcmtk(stand):
    pacs = stand.storescp("+B", "+uf").start()
    node = stand.node(pacs).start()
    odd = encoded(ct(1)).replace(b"LO\x0a\x00Simulation", b"LO\x09\x00Simulatio")
    (implicit := ct(2)).file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    unreadable = ct(3, DateOfLastCalibration="20000101")
    calibration = b"\x18\x00\x00\x12DA\x08\x0020000101"
    sequence = struct.pack("<HH2sxxL", 0x0018, 0xA001, b"UN", 6) + b"broken"
    with Scanner(node) as scanner:
        for data in (odd, encoded(implicit), encoded(unreadable).replace(calibration, sequence)):
            assert scanner.send_bytes(data) == 0
    assert node.settle() == [] and len(pacs.files()) == 6


def peak_kb(node):
    with open(f"/proc/{node.process.pid}/status") as status:  # noqa: PTH123
        return int(next(line for line in status if "VmHWM" in line).split()[1])


def test_input_past_a_limit_is_refused_without_being_held_in_memory(stand):
    pacs, lower = stand.storescp("--ignore").start(), {"dicom.streams.MAX_INFLATED_BYTES": 128 << 20}
    node = stand.add(TunedNode, pacs, rules=[], limits={"object_mb": 64}, constants=lower).start()
    send(node, [ct()])
    before_kb = peak_kb(node)
    with connect(node) as peer:
        peer.sendall(struct.pack(">BxL", 1, 200 << 20))
        assert peer.recv(1) == bytes([Pdu.ABORT])
    endless = Zeros(2000)
    with Scanner(node) as scanner, pytest.raises(DimseError):
        scanner.begin(endless)
    assert endless.left > 1800 << 20
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    opening = packer.compress(struct.pack("<HH2sxxL", 9, 0x1000, b"OB", 2**31)) + packer.flush(zlib.Z_FULL_FLUSH)
    with Scanner(node, syntax=uid.DeflatedExplicitVRLittleEndian) as scanner:
        assert scanner.send_bytes(opening + block * 2048 + packer.flush()) == 0xC000
    assert [event["reason"] for event in node.events("refused")] == ["oversized", "oversized", "damaged"]
    assert "inflates to more than 128 MB" in node.log
    send(node, [changed(ct(), Rows=5000, Columns=5000, PixelData=bytes(50_000_000))])
    assert node.settle() == [] and node.empties()
    assert peak_kb(node) - before_kb < 30_000


def test_a_transfer_that_breaks_off_leaves_nothing_behind(node):
    class Breaking(Zeros):
        def read(self, size):
            if not self.left:
                until(node.files)
                raise InterruptedError
            return super().read(size)

    scanner = Scanner(node)
    with pytest.raises(InterruptedError):
        scanner.begin(Breaking(2))
    scanner.association.connection.close()
    until(lambda: node.events("association ended"))
    assert node.files() == [] and node.metric("received_total") == 0


def test_once_a_release_is_answered_the_spool_holds_only_what_was_sent(stand):
    slow_to_delete = """
import pathlib, time
unlink = pathlib.Path.unlink
pathlib.Path.unlink = lambda path, **options: (time.sleep(0.3), unlink(path, **options))"""
    keeps_spare_file = {"receive.session._NEXT_IMAGE_S": 30}
    node = stand.add(TunedNode, stand.pacs(), rules=[], constants=keeps_spare_file, patch=slow_to_delete).start()
    with Scanner(node) as scanner:
        assert scanner.send(ct()) == 0
        until(lambda: len(node.files()) == 2)
    assert [path.stat().st_size > 0 for path in node.files()] == [True]


def test_probes_and_silent_peers_lock_nobody_out_and_cost_no_memory(node):
    for _ in range(300):
        connect(node).close()
    before = node.resident_mb()
    for _ in range(1000):
        connect(node).close()
    with ExitStack() as stack:
        for index in range(300):
            stack.enter_context(connect(node)).sendall(b"\x01\x00\x00\x00\x10"[: index % 6])
        for _ in range(100):
            stack.enter_context(socket.create_connection((HOST, node.web_port)))
        send(node, [ct()])
        assert node.get("/healthz")[0] == 200
        assert node.resident_mb() - before < 25
        assert node.stop() == 0


def test_past_the_association_limit_a_newcomer_is_told_to_retry_and_a_silent_peer_gives_way(node):
    holders = [Scanner(node) for _ in range(3)]
    holders[0].association.connection.write(struct.pack(">BxL", Pdu.DATA, 5000) + b"stalls mid-PDU")
    with pytest.raises(DimseError, match="Local limit exceeded"):
        Scanner(node)

    def gets_in():
        assert [holder.send(ct()) for holder in holders[1:]] == [0, 0]
        with suppress(DimseError):
            return send(node, [ct()])

    until(gets_in, every_s=0.5)
    assert any("was silent" in event["ending"] for event in node.events("association ended"))
    assert node.metric("refused_total", reason="too_many_associations") >= 1


def test_garbage_before_and_within_an_association_harms_nothing(node):
    rng = random.Random(0)
    for _ in range(60):
        with connect(node) as peer, suppress(ConnectionError):
            peer.sendall(framed(rng.choice(list(Pdu)), rng.randbytes(rng.choice([0, 4, 70, 300]))))
            peer.recv(100)
    for _ in range(60):
        with Scanner(node) as scanner:
            command = rng.randbytes(rng.choice([0, 8, 60]))
            value = struct.pack(">LBB", len(command) + rng.choice([2, 2, 9]), rng.choice([1, 2]), rng.randrange(4))
            scanner.association.connection.write_pdu(Pdu.DATA, value + command)
    send(node, [ct()])
    assert node.settle() == [] and node.metric("errors_total") == 0
