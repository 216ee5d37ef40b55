"""Cloud archives: their tokens, the proxy on the way, and their ways of saying no."""

import time
import tracemalloc
from contextlib import closing

import pytest
from pydantic import ValidationError
from pydicom import uid

from quietscan.daemon.config.credentials import basic
from quietscan.daemon.config.peers import WebDestination
from quietscan.daemon.deliver.channel import OutgoingInstance, Refused, Unavailable, Unreachable
from quietscan.daemon.deliver.stow import StowChannel
from rig.archive import Archive, accepting, receipt
from rig.catalogue import ct, write
from rig.certificates import Authority
from rig.cloud import Proxy, TokenServer
from rig.processes import HOST, free_port
from rig.scripted import Scanner

SECRET = "s3cret+/=:~"
XML = """<?xml version="1.0"?><NativeDicomModel xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM">
<DicomAttribute tag="{}" vr="SQ"><Item number="1">
<DicomAttribute tag="00081155" vr="UI"><Value number="1">{}</Value></DicomAttribute>{}
</Item></DicomAttribute></NativeDicomModel>"""
GOOGLE_FAILURE = """<DicomAttribute tag="00081197" vr="US"><Value number="1">272</Value></DicomAttribute>
<DicomAttribute tag="00090097" vr="LT" privateCreator="GOOGLE"><Value number="1">invalid</Value></DicomAttribute>"""


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"), "cloud").issue("archive")


@pytest.fixture
def image(tmp_path):
    return outgoing(ct(), tmp_path / "image.dcm")


@pytest.fixture
def oauth(monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    return lambda server: {"token_url": server.url, "client_id": "node", "scope": "dicom", "secret_env": "SECRET"}


def outgoing(dataset, path):
    write(dataset, path)
    return OutgoingInstance(path, 0, dataset.SOPClassUID, dataset.SOPInstanceUID, uid.ExplicitVRLittleEndian)


def channel_to(archive, **keys):
    return closing(StowChannel(WebDestination.model_validate({"url": archive.url, **keys})))


@pytest.mark.parametrize(("by_basic", "status"), [(False, 401), (True, 403)])
def test_connections_share_a_token_which_is_renewed_when_it_is_revoked(stand, image, oauth, by_basic, status):
    tokens, revoked = stand.keep(TokenServer(SECRET, by_basic)), []
    archive = stand.keep(Archive(accepting, guard=lambda asked: status * (asked.headers["Authorization"] in revoked)))
    with channel_to(archive, auth=oauth(tokens)) as one, channel_to(archive, auth=oauth(tokens)) as other:
        one.send(image), other.send(image)
        revoked.append("Bearer token1")
        one.send(image), other.send(image)
    assert [request[2] for request in archive.requests] == ["Bearer token1"] * 2 + ["Bearer token2"] * 2
    assert tokens.granted == ["dicom"] * 2


def test_a_token_is_renewed_before_it_expires_and_a_failure_names_no_secret(stand, image, oauth):
    tokens, archive = stand.keep(TokenServer(SECRET, lifetime_s=0.1)), stand.keep(Archive(accepting))
    with channel_to(archive, auth=oauth(tokens)) as channel:
        for _ in range(2):
            channel.send(image)
            time.sleep(0.09)
        tokens.secret = "rotated"
        with pytest.raises(Unreachable, match=r"^no token from auth.token_url: HTTP 401 Unauthorized, invalid_client$"):
            channel.send(image)
    assert [request[2] for request in archive.requests] == ["Bearer token1", "Bearer token2"]


def test_the_proxy_carries_the_token_request_and_tunnels_https(stand, image, oauth, certificates):
    tokens, archive = stand.keep(TokenServer(SECRET)), stand.keep(Archive(accepting, certificates))
    proxy = stand.keep(Proxy(basic("site", SECRET)))
    keys = {"proxy": proxy.url, "tls": {"ca": certificates["ca"]}}
    login = {"username": "site", "secret_env": "SECRET"}
    with channel_to(archive, **keys, auth=oauth(tokens), proxy_auth=login) as channel:
        channel.send(image), channel.send(image)
    assert proxy.asked == [("POST", tokens.server_port), ("CONNECT", archive.server_port)]
    for more, cause in [
        ({}, "the proxy: HTTP 407"),
        ({"proxy": f"http://{HOST}:{free_port()}"}, "the proxy: connection refused"),
        ({"proxy_auth": login, "tls": {}}, "^TLS: "),
    ]:
        with channel_to(archive, **keys | more) as channel, pytest.raises(Unreachable, match=cause):
            channel.send(image)
    assert len(archive.requests) == 2


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"auth": {"token_url": "http://192.0.2.1/t", "client_id": "a", "secret_env": "S"}}, "client's secret"),
        ({"auth": {"token_url": "https://192.0.2.1/t", "secret_env": "S"}}, "registered"),
        ({"auth": {"client_id": "a", "secret_env": "S"}}, "token endpoint"),
        ({"auth": {"secret_env": "S"}, "url": "http://127.0.0.1", "proxy": "http://192.0.2.1:3128"}, "plain http"),
        ({"proxy": "http://user:password@192.0.2.1:3128"}, "proxy_auth"),
        ({"proxy": "proxy.example.org:3128"}, "the proxy's URL"),
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(keys, complaint):
    with pytest.raises(ValidationError, match=complaint):
        WebDestination.model_validate({"url": "https://192.0.2.1"} | keys)


def test_403_fails_the_probe_unless_only_options_is_forbidden(stand):
    archive = stand.keep(Archive(accepting, guard=lambda request: 403))
    with channel_to(archive) as channel:
        with pytest.raises(Unreachable, match="HTTP 403 Forbidden"):
            channel.probe()
        archive.guard = lambda request: 403 * (request.command == "OPTIONS")
        channel.probe()


@pytest.mark.parametrize("status", [302, 401, 403, 404, 500, None])
def test_check_tries_a_store_since_a_server_may_answer_options_to_anyone(stand, status):
    archive = stand.keep(Archive(accepting, guard=lambda request: request.command == "POST" and status))
    done = stand.node(destinations={"cloud": {"url": archive.url}}).run("check")
    is_barred = status not in (500, None)  # an empty request may upset a server that stores images well
    assert done.returncode == is_barred
    assert (f"UNAVAILABLE: HTTP {status}" if is_barred else ": answers") in done.stdout


def test_an_xml_receipt_counts_and_googles_409_is_a_refusal(stand, image):
    archive = stand.keep(Archive(lambda dataset: (200, XML.format("00081199", dataset.SOPInstanceUID, "").encode())))
    with channel_to(archive) as channel:
        assert channel.send(image) == 0
        for body, remark in [
            (XML.format("00081198", "1.2", GOOGLE_FAILURE).encode(), "invalid"),
            (receipt("1.2", 0x0110), ""),
        ]:
            archive.answer = lambda dataset, body=body: (409, body)
            with pytest.raises(Refused, match="409 Conflict, failure reason 0110") as refusal:
                channel.send(image)
            assert refusal.value.remark == remark


def test_a_server_that_answers_400_to_rle_gets_uncompressed_copies_and_one_bad_image_changes_nothing(stand):
    def answer(dataset):
        is_rle = dataset.file_meta.TransferSyntaxUID == uid.RLELossless
        return (
            (400, b"") if dataset.InstanceNumber == 1 or (is_rle and dataset.InstanceNumber > 2) else accepting(dataset)
        )

    archive = stand.keep(Archive(answer))
    node = stand.node(destinations={"cloud": {"url": archive.url, "connections": 1}}, rules=[]).start()
    with Scanner(node, syntax=uid.RLELossless) as scanner:
        for number in (1, 2, 3, 4):
            (packed := ct(number)).compress(uid.RLELossless, generate_instance_uid=False)
            assert scanner.send(packed) == 0
    (held,) = node.settle()
    tried = [(sent.InstanceNumber, sent.file_meta.TransferSyntaxUID.is_compressed) for *_, sent in archive.requests]
    assert tried == [(1, True), (1, False), (2, True), (3, True), (3, False), (4, False)]
    assert held.reason.startswith("HTTP 400") and archive.requests[-1][3].pixel_array.tobytes() == ct(4).PixelData


def test_a_large_object_streams_gets_more_time_and_hears_an_early_refusal(stand, image, tmp_path, certificates):
    large = outgoing(ct(EncapsulatedDocument=bytes(48 << 20)), tmp_path / "large.dcm")
    slow = stand.keep(Archive(lambda dataset: time.sleep(1.2) or accepting(dataset)))
    with channel_to(slow, timeout_s=1) as channel:
        assert channel.send(large) == 0
        with pytest.raises(Unavailable, match="no answer in time"):
            channel.send(image)
    strict = stand.keep(Archive(accepting, certificates, guard=lambda request: 413))
    tracemalloc.start()
    with channel_to(strict, tls={"ca": certificates["ca"]}) as channel, pytest.raises(Refused, match="HTTP 413"):
        channel.send(large)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20
