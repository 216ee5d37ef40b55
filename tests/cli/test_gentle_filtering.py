"""Whoever meets a study that was filtered gently is told so, and which attribute is at fault."""

import pydicom

from rig.catalogue import tomo, write
from rig.processes import quietscan
from rig.scripted import send

WHY = "filtered gently, because Collimator Type is not PARA"


def invoke(*arguments):
    result = quietscan(*arguments)
    return result.stdout + result.stderr


def test_check_denoise_the_history_and_the_image_all_say_why(stand, tmp_path):
    fan_beam, folder = tomo(views=12, size=16), tmp_path / "scans"
    fan_beam.DetectorInformationSequence[0].CollimatorType = "FANB"
    folder.mkdir()
    write(fan_beam, folder / "fan.dcm")
    write(tomo(views=12, size=16), folder / "parallel.dcm")

    said = invoke("denoise", folder, tmp_path / "out")
    assert f"fan.dcm: {WHY}" in said
    assert said.count("gently") == 1
    assert pydicom.dcmread(tmp_path / "out/fan.dcm").DerivationDescription.endswith(WHY)
    assert "gently" not in pydicom.dcmread(tmp_path / "out/parallel.dcm").DerivationDescription

    node = stand.node(stand.pacs().start()).start()
    said = invoke("check", "--no-echo", folder, "--config", node.config_path)
    assert WHY in said
    assert said.count("gently") == 1
    send(node, [fan_beam])
    node.settle()
    assert WHY in invoke("history", "--config", node.config_path)
