"""When workers start, and that large objects do not take them all."""

import time

import pytest

from rig.catalogue import ct, ct_series, enhanced_ct, source_of
from rig.node import CT_RULE
from rig.processes import until
from rig.scripted import send
from rig.tuned import TunedNode

# An object of over 2 MB keeps its worker for as long as a file exists.
LARGE_OBJECTS_TAKE_LONG = """
import os, time
from quietscan.daemon.denoise import pipeline
def denoise_file(source, *arguments, denoise_file=pipeline.denoise_file):
    while source.stat().st_size > 2**21 and os.path.exists({!r}):
        time.sleep(0.02)
    return denoise_file(source, *arguments)
pipeline.denoise_file = denoise_file
"""


def test_no_worker_runs_until_a_rule_needs_one_and_the_node_stays_ready_meanwhile(stand):
    pacs = stand.pacs().start()
    node = stand.node(pacs, rules=[], spawned=True).start().ready()
    until(lambda: node.metric("verdict") == 0)
    assert node.workers() == []
    node.reload(rules=[CT_RULE])
    sent = send(node, [ct()])
    while set(map(source_of, pacs.datasets())) - {None} != sent:
        assert node.get("/readyz")[0] == 200
        assert node.metric("verdict") <= 1
        time.sleep(0.2)
    assert len(node.workers()) == 1


@pytest.mark.parametrize("workers", [1, 2])
def test_large_objects_on_every_worker_do_not_keep_another_scanners_slices_waiting(stand, workers):
    pacs, busy = stand.pacs().start(), stand.folder / "busy"
    busy.touch()
    waits = {"process.stage._LONG_JOB_S": 0.1, "process.standby._KEEP_WORKER_S": 0.5}
    node = stand.add(TunedNode, pacs, workers=workers, constants=waits, patch=LARGE_OBJECTS_TAKE_LONG.format(str(busy)))
    large = [enhanced_ct([(1, -1024)] * 2) for _ in range(3)]
    for number, image in enumerate(large):
        image.SOPInstanceUID, image.Rows, image.Columns = f"1.2.3.{number}", 800, 800
        image.PixelData = bytes(2 * 2 * 800 * 800)
    send(node.start().ready(), large, calling="CT1")
    until(lambda: len(node.items(queue="pacs", state="held")) == 3)  # this PACS takes no Enhanced CT
    slices = send(node, ct_series(3), calling="CT2")
    until(lambda: slices <= set(map(source_of, pacs.datasets())), 20)
    assert node.metric("denoised_total") == 3
    busy.unlink()
    until(lambda: not node.items(queue="filter"))
    until(lambda: len(node.workers()) == workers)
