"""An archive that sends everything back."""

import pytest

from rig.catalogue import assert_twins, ct, ct_series, source_of
from rig.processes import until
from rig.scripted import send


@pytest.mark.parametrize("recognised", [True, False], ids=["by its AE title", "under another AE title"])
def test_an_orthanc_that_routes_everything_back_settles_with_one_derived_series(stand, recognised):
    orthanc = stand.orthanc()
    node = stand.node(destinations={"pacs": orthanc.entry(ae_title="ORTHANC" if recognised else "ARCHIVE")})
    orthanc.forward_everything_to("quietscan", node)
    orthanc.start()
    sent = send(node.start().ready(), ct_series(3))
    history = []

    def is_quiet():
        history.append(node.metric("received_total"))
        busy = any(job["State"] in ("Pending", "Running") for job in orthanc.rest("/jobs?expand"))
        return history[-1] >= 9 and history[-10:] == history[-1:] * 10 and not busy

    until(is_quiet, 120, every_s=0.2)
    assert_twins(orthanc.datasets(), sent)
    assert {item.cause for item in node.settle()} <= (set() if recognised else {"loop"})
    assert node.metric("passed_through_total", reason="own_output") >= 3


def test_nothing_goes_back_where_it_came_from_but_its_derived_twin_does(stand):
    pacs, workstation = stand.pacs().start(), stand.pacs().start()
    destinations = {"pacs": pacs.entry(host="localhost"), "workstation": workstation.entry(ae_title="VIEWER")}
    node = stand.node(destinations=destinations).start()
    sent = send(node, [ct()], calling="PACS")
    node.settle()
    assert set(map(source_of, pacs.datasets())) == sent
    assert_twins(workstation.datasets(), sent)
    send(node, pacs.datasets(), calling="PACS")
    node.settle()
    assert (len(pacs.kept), len(workstation.kept), node.metric("denoised_total")) == (1, 3, 1)


def test_the_sixth_arrival_of_the_same_bytes_is_held_even_across_a_restart(stand):
    pacs = stand.pacs().start()
    node = stand.node(pacs, rules=[]).start()
    send(node, [ct()] * 5)
    assert node.settle() == [] and node.stop() == 0
    send(node.start(), [ct(), ct(2)])
    (held,) = node.settle()
    assert held.cause == "loop" and len(pacs.kept) == 6
    node.run("queue", "retry", held.id)
    assert node.settle() == [] and len(pacs.kept) == 7
