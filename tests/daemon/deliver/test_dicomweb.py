"""STOW-RS destinations: Orthanc's DICOMweb plugin, and a server that fails as told."""

from pydicom import uid

from rig.archive import Archive, accepting, receipt
from rig.catalogue import assert_one_derived_series, ct, ct_series, tomo
from rig.certificates import Authority
from rig.processes import HOST, until
from rig.scripted import Scanner, send

SECRET = "s3cret-Token"


def test_orthanc_gets_everything_over_stow_and_the_password_is_never_shown(stand):
    orthanc = stand.orthanc(dicomweb=True, AuthenticationEnabled=True, RegisteredUsers={"node": SECRET}).start()
    file = stand.folder / "secret"
    file.write_text("wrong")
    auth = {"username": "node", "secret_file": str(file)}
    url = f"http://{HOST}:{orthanc.web_port}/dicom-web"
    node = stand.node(destinations={"cloud": {"url": url, "auth": auth, "retry_max_s": 0.2}})
    sent = send(node.start(), [*ct_series(3), tomo()])
    until(lambda: node.metric("delivery_failures_total") > 3)
    assert "HTTP 401" in node.log and {item.state for item in node.items()} == {"waiting"}
    file.write_bytes(b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    assert node.settle() == []
    send(node, [ct(7, "Stray", Modality="OT", StudyInstanceUID=None)])
    (held,) = node.settle()
    assert held.cause == "refused"
    shown = node.log + node.get("/")[1] + node.get("/metrics")[1] + node.run("check").stdout
    assert SECRET not in shown and "Basic" not in shown
    orthanc.stop()
    orthanc.settings["AuthenticationEnabled"] = False
    assert_one_derived_series(orthanc.start().datasets(), sent)


def test_429_5xx_redirects_and_login_pages_are_outages_and_retry_after_is_honoured(stand):
    script = [(429, b"", ("Retry-After", "1")), (500, b""), (502, b""), (503, b""), None, (200, b"<html>Log in</html>")]
    script += [(307, b"", ("Location", "/elsewhere")), (202, receipt("1.2.3")), (409, receipt("1.2.3", 0xA700))]
    archive = stand.keep(Archive(lambda dataset: script.pop(0) if script else accepting(dataset)))
    node = stand.node(destinations={"cloud": {"url": archive.url, "retry_max_s": 0.05}}, rules=[]).start()
    send(node, [ct()])
    assert node.settle() == [] and len(archive.requests) == 10 and node.metric("delivered_total") == 1
    assert archive.requests[1][0] - archive.requests[0][0] >= 1
    assert {request[1] for request in archive.requests} == {"/dicom-web/studies"}


def test_a_partial_failure_holds_only_that_image_and_a_refused_syntax_is_transcoded(stand):
    def answer(dataset):
        if dataset.file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian:
            return 415, b""
        failures = {1: (202, receipt(dataset.SOPInstanceUID, 0xC000)), 2: (413, b"Phantom^Simulated is too large")}
        return failures.get(dataset.InstanceNumber) or accepting(dataset)

    archive = stand.keep(Archive(answer))
    node = stand.node(destinations={"cloud": {"url": archive.url}}, rules=[]).start()
    send(node, ct_series(3))
    (packed := ct(4)).compress(uid.RLELossless, generate_instance_uid=False)
    with Scanner(node, syntax=uid.RLELossless) as scanner:
        assert scanner.send(packed) == 0
    first, second = node.settle()
    assert "status C000" in first.reason and second.reason.startswith("HTTP 413") and "Phantom" not in second.reason
    assert node.metric("delivered_total") == 2 and archive.requests[-1][3].PixelData == ct(4).PixelData


def test_https_is_verified_and_carries_a_bearer_token(stand):
    authority = Authority(stand.folder, "cloud")
    archive = stand.keep(Archive(accepting, authority.issue("archive")))
    cloud = {"url": archive.url, "auth": {"secret_env": "STOW_SECRET"}}
    node = stand.node(destinations={"cloud": cloud}, rules=[])
    node.environment["STOW_SECRET"] = SECRET
    send(node.start(), [ct()])
    until(lambda: node.metric("delivery_failures_total"))
    assert archive.requests == [] and "TLS" in node.events("destination down")[0]["reason"]
    node.reload(destinations={"cloud": cloud | {"tls": {"ca": authority.certificate}}})
    assert node.settle() == [] and [request[2] for request in archive.requests] == [f"Bearer {SECRET}"]


def test_what_azure_already_has_is_delivered_unless_it_is_a_correction(stand):
    reasons = [272, 45071, 45070]
    archive = stand.keep(Archive(lambda ds: (409, receipt(ds.SOPInstanceUID, reasons.pop(0) if reasons else 45070))))
    node = stand.node(destinations={"cloud": {"url": archive.url, "retry_max_s": 0.05}}, rules=[]).start()
    send(node, [ct(), ct(), ct(PatientID="CORRECTED")])
    (held,) = node.settle()
    assert "it is a correction" in held.reason and node.metric("delivered_total") == 2 and len(archive.requests) == 5
    archive.answer = accepting
    node.run("queue", "retry", held.id)
    assert node.settle() == [] and archive.requests[-1][3].PatientID == "CORRECTED"
