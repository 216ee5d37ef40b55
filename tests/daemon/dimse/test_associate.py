"""Associations that DCMTK accepts are accepted, in both directions, whatever is wrong in fields that we do not need."""

import random
import socket
import struct
import threading
from contextlib import closing, suppress

import pytest
from pydicom import uid
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ

from quietscan.daemon.dimse import associate_pdus as pdus
from quietscan.daemon.dimse.association import VERIFICATION, Association, Context, Service
from quietscan.daemon.dimse.connection import Connection, DimseError, Pdu, framed
from quietscan.daemon.dimse.negotiate import Peer, associate
from rig.processes import HOST, until

IMPLICIT = uid.ImplicitVRLittleEndian.encode()


def item(kind, value):
    return struct.pack(">BxH", kind, len(value)) + value


def body(contexts, called=b"QUIETSCAN       ", calling=b"CT1             ", version=b"V1", more=b"", ours=b"1.2.3"):
    user = item(0x50, more + item(0x51, (16384).to_bytes(4)) + item(0x52, ours) + item(0x55, version))
    return struct.pack(">H2x16s16s32x", 1, called, calling) + item(0x10, b"1.2.840.10008.3.1.1.1") + contexts + user


def proposed(number=1, sop_class=b"1.2.840.10008.1.1", syntax=IMPLICIT):
    return item(0x20, bytes([number, 0, 0, 0]) + item(0x30, sop_class) + item(0x40, syntax))


def answered(number, result, rest):
    return item(0x21, bytes([number, 0, result, 0]) + rest)


EITHER_WAY = {
    "titles padded with NULs": {"called": b"QUIETSCAN", "calling": b"CT1"},
    "junk after a title's NUL": {"calling": b"CT1\0\xff\x07old"},
    "a version name that is too long": {"version": b"A VERSION NAME OF 31 CHARACTERS"},
    "a version name with a NUL": {"version": b"V1\0\0"},
    "a version name that is not ASCII": {"version": "Gerät".encode("latin-1")},
    "an empty version name": {"version": b""},
    "an implementation UID that is none": {"ours": b"not a \xfc UID"},
    "an unknown user sub-item": {"more": item(0x7F, b"\x01\x02\x03")},
}
REQUESTS = {name: body(proposed(), **oddity) for name, oddity in EITHER_WAY.items()} | {
    "UIDs padded with a NUL": body(proposed(1, b"1.2.840.10008.1.1\0", IMPLICIT + b"\0")),
    "junk in another context": body(proposed() + proposed(3, b"\xff\xfe", b"\x80junk")),
    "an unknown item": body(item(0x66, b"??") + proposed()),
}
ACCEPTED = answered(1, 0, item(0x40, IMPLICIT))
ANSWERS = {name: body(ACCEPTED, **oddity) for name, oddity in EITHER_WAY.items()} | {
    "blank titles": body(ACCEPTED, called=b"", calling=b""),
    "junk in a rejected context's syntax": body(ACCEPTED + answered(3, 4, item(0x40, b"\xff\x00\x9c"))),
    "a rejected context with no syntax": body(answered(3, 3, b"") + ACCEPTED),
    "a rejected context that is all junk": body(answered(3, 3, b"\x40\x00\xff\xff\x01") + ACCEPTED),
}


def echo(server, request):
    with closing(Connection(socket.create_connection((HOST, server.port)), 20)) as connection:
        connection.write_pdu(Pdu.ASSOCIATE_RQ, request)
        assert connection.read_pdu()[0] == Pdu.ASSOCIATE_AC
        context = Context(1, VERIFICATION, uid.ImplicitVRLittleEndian)
        association = Association(connection, [context], 0)
        association.request(context, Service.C_ECHO, AffectedSOPClassUID=VERIFICATION)
        status = association.response().status
        association.release()
        return status


def test_the_node_accepts_the_odd_requests_that_dcmtk_accepts_and_names_the_field_in_one_that_it_cannot_read(stand):
    dcmtk = stand.storescp().start()
    node = stand.node(dcmtk, rules=[], senders=[{"ae_title": "CT1", "address": HOST}]).start()
    for name, request in REQUESTS.items():
        assert (echo(dcmtk, request), echo(node, request)) == (0, 0), name
    with pytest.raises(DimseError, match="aborted"):
        echo(node, body(proposed())[:110])
    (refusal,) = until(lambda: node.events("refused"))
    assert "Presentation Context item" in refusal["detail"]


@pytest.mark.parametrize("oddity", ANSWERS)
def test_a_pacs_with_an_odd_answer_is_reached(oddity):
    def answer():
        with server.accept()[0] as connected:
            connected.recv(4096)
            connected.sendall(framed(Pdu.ASSOCIATE_AC, ANSWERS[oddity]))

    with socket.create_server((HOST, 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        pairs = [(sop_class, uid.ImplicitVRLittleEndian) for sop_class in (VERIFICATION, uid.CTImageStorage)]
        association = associate(Peer("QUIETSCAN", "PACS", HOST, server.getsockname()[1], None, 20), pairs)
    association.connection.close()
    assert [bool(association.context(*pair)) for pair in pairs] == [True, False]


def test_what_we_write_is_what_pynetdicom_reads():
    proposal = pdus.Proposal(5, uid.CTImageStorage, (uid.RLELossless, uid.ExplicitVRLittleEndian))
    written = pdus.encode_request("ME", "YOU", [proposal], {uid.CTImageStorage: (False, True)})
    (theirs := A_ASSOCIATE_RQ()).decode(framed(Pdu.ASSOCIATE_RQ, written))
    assert theirs.encode() == framed(Pdu.ASSOCIATE_RQ, written)
    (context,) = theirs.presentation_context
    assert (theirs.calling_ae_title, theirs.called_ae_title) == ("ME", "YOU")
    assert pdus.Proposal(context.context_id, context.abstract_syntax, tuple(context.transfer_syntax)) == proposal
    assert theirs.user_information.role_selection[uid.CTImageStorage].scp_role
    request = pdus.decode_request(written)
    assert (request.proposals, request.roles) == ((proposal,), {uid.CTImageStorage: (False, True)})

    written = pdus.encode_acceptance(request, [pdus.Answer(5, 0, uid.RLELossless)], {})
    (theirs := A_ASSOCIATE_AC()).decode(framed(Pdu.ASSOCIATE_AC, written))
    assert [(c.context_id, c.result, c.transfer_syntax) for c in theirs.presentation_context] == [
        (5, 0, uid.RLELossless)
    ]
    assert theirs.user_information.maximum_length == pdus.decode_acceptance(written).max_pdu == 524288


def test_no_damage_to_an_associate_pdu_raises_anything_but_our_own_error():
    rng, decoded = random.Random(0), 0
    for _ in range(3000):
        damaged = bytearray(rng.choice([*REQUESTS.values(), *ANSWERS.values()]))
        for _ in range(rng.randint(1, 4)):
            damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        damaged = bytes(damaged[: rng.choice([None, rng.randrange(len(damaged))])])
        with suppress(DimseError):
            pdus.decode_acceptance(damaged)
            request = pdus.decode_request(damaged)
            assert (request.calling + request.called).isprintable()
            decoded += 1
    assert decoded > 1000
