"""The two deployments as the manual gives them, with only addresses, ports and paths changed, against real Orthanc."""

import json
import re
import shlex
import subprocess
from collections import Counter

import pytest
import yaml

from needs import program
from rig.catalogue import assert_one_derived_series, ct_series, other, source_of
from rig.manual import blocks, page
from rig.processes import HOST, until
from rig.scripted import send

BESIDE, IN_FRONT = 0, 1
EVERYTHING = "function OnStoredInstance(id) SendToModality(id, 'quietscan', 'ROUTER') end"


def examples(language, node, orthanc):
    text = re.sub(r"192\.0\.2\.\d+", HOST, page("deployment.md"))
    return blocks(language, text.replace("11112", str(node.port)).replace("4242", str(orthanc.port)))


def deploy(stand, which, **orthanc_settings):
    orthanc = stand.orthanc(**orthanc_settings)
    node = stand.node(orthanc)
    config = yaml.safe_load(examples("yaml", node, orthanc)[which])
    node.configure(**config | {"spool": node.config["spool"]})
    theirs = json.loads(examples("json", node, orthanc)[0])
    orthanc.ae_title, orthanc.modalities = theirs["DicomAet"], theirs["DicomModalities"]
    return node, orthanc


def settled(node, orthanc, instances):
    def is_done():
        busy = any(job["State"] in ("Pending", "Running") for job in orthanc.rest("/jobs?expand"))
        return len(orthanc.rest("/instances")) >= instances and not busy

    until(is_done, 120, every_s=0.1)
    assert node.settle() == []
    return orthanc.datasets()


@pytest.mark.parametrize("routes_everything", [False, True], ids=["the manual's script", "routing everything"])
def test_beside_the_pacs_only_derived_images_go_back_and_only_once(stand, routes_everything):
    node, orthanc = deploy(stand, BESIDE, OverwriteInstances=True)
    orthanc.lua = EVERYTHING if routes_everything else examples("lua", node, orthanc)[0]
    node.start()
    sent = send(orthanc.start(), ct_series(6))
    until(lambda: node.metric("received_total") >= (12 if routes_everything else 6), 120)
    assert_one_derived_series(settled(node, orthanc, 12), sent)
    assert (node.metric("received_total"), node.metric("delivered_total")) == (12 if routes_everything else 6, 6)


def test_a_c_move_to_the_second_title_denoises_a_series_that_the_other_rules_leave(stand):
    node, orthanc = deploy(stand, BESIDE)
    node.start()
    sent = send(orthanc.start(), ct_series(3, SliceThickness=5, StudyInstanceUID="1.2.3", SeriesInstanceUID="1.2.3.4"))
    _, *arguments = shlex.split(examples("sh", node, orthanc)[0].replace("\\\n", ""))
    subprocess.run([program("movescu"), *arguments], check=True, timeout=60)
    arrived = settled(node, orthanc, 6)
    assert_one_derived_series(arrived, sent)
    assert node.metric("delivered_total") == 3


def test_in_front_of_the_pacs_everything_arrives_and_is_committed(stand):
    node, orthanc = deploy(stand, IN_FRONT)
    orthanc.start()
    send(node.start(), [*ct_series(3), other()], calling="CT1")
    arrived = settled(node, orthanc, 7)
    assert Counter(bool(source_of(dataset)) for dataset in arrived) == {False: 4, True: 3}
    assert until(lambda: node.metric("commitments_total", result="committed") == 7)
