"""An archive that sends everything back."""

import pytest
from pydicom import uid

from rig.catalogue import assert_one_derived_series, ct, ct_series, source_of
from rig.processes import until
from rig.scripted import send

ON_STABLE_STUDY = "function OnStableStudy(id) RestApiPost('/modalities/quietscan/store', id) end"


def at_rest(node, orthanc, received):
    """Orthanc has stored nothing since it last routed, and the node has nothing to send, so no round can follow."""

    def is_at_rest():
        before = node.metric("received_total"), orthanc.rest("/changes?last")["Last"]
        is_stable = all(study["IsStable"] for study in orthanc.rest("/studies?expand"))
        is_busy = any(job["State"] in ("Pending", "Running") for job in orthanc.rest("/jobs?expand"))
        is_idle = is_stable and not is_busy and all(item.delay == "repeat" for item in node.items())
        return before[0] >= received and is_idle and before == (node.metric("received_total"), before[1])

    until(lambda: all(is_at_rest() for _ in range(5)), 40, every_s=0.2)


@pytest.mark.parametrize("recognised", [True, False], ids=["by its AE title", "under another AE title"])
def test_an_orthanc_that_overwrites_and_routes_everything_back_comes_to_rest(stand, recognised):
    orthanc = stand.orthanc(OverwriteInstances=True, StableAge=1, IngestTranscoding=uid.JPEGLSLossless)
    node = stand.node(destinations={"pacs": orthanc.entry(ae_title="ORTHANC" if recognised else "ARCHIVE")})
    orthanc.forward_everything_to("quietscan", node)
    orthanc.start()
    sent = send(node.start().ready(), ct_series(3))
    at_rest(node, orthanc, received=9)
    assert_one_derived_series(orthanc.datasets(), sent)
    assert ("sends_from" in node.log) != recognised
    # Unless copies merge, an original goes 11 times. Its derived image is made as often, and is passed on 10 times.
    assert node.metric("delivered_total") <= 3 * (2 if recognised else 11 + 11 + 10)
    assert {(item.state, item.delay) for item in node.items()} == (set() if recognised else {("waiting", "repeat")})


def test_an_orthanc_that_routes_each_stable_study_gets_the_derived_images_once_and_a_resend_again(stand):
    orthanc = stand.orthanc(OverwriteInstances=True, StableAge=1)
    node = stand.node(orthanc)
    orthanc.know("quietscan", node)
    orthanc.lua = ON_STABLE_STUDY
    node.start().ready()
    sent = send(orthanc.start(), ct_series(3))
    at_rest(node, orthanc, received=9)
    assert (node.metric("denoised_total"), node.metric("delivered_total"), node.items()) == (3, 3, [])
    send(node, ct_series(3))
    until(lambda: node.metric("delivered_total") == 9)
    assert_one_derived_series(orthanc.datasets(), sent)


def test_nothing_goes_back_where_it_came_from_but_its_derived_image_does(stand):
    pacs, workstation = stand.pacs().start(), stand.pacs().start()
    destinations = {"pacs": pacs.entry(host="localhost"), "workstation": workstation.entry(ae_title="VIEWER")}
    node = stand.node(destinations=destinations).start()
    sent = send(node, [ct()], calling="PACS")
    node.settle()
    assert set(map(source_of, pacs.datasets())) == sent
    assert_one_derived_series(workstation.datasets(), sent)
    send(node, pacs.datasets(), calling="PACS")
    node.settle()
    assert (len(pacs.kept), len(workstation.kept), node.metric("denoised_total")) == (1, 3, 1)
