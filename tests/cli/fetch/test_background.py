"""Fetched work gives way to today's scans, and a faulty setting's series can be made again."""

import json
import subprocess
import threading
from pathlib import Path

from rig.catalogue import source_of
from rig.cramped import CrampedNode
from rig.manual import blocks, page
from rig.node import CT_RULE
from rig.processes import QUIETSCAN, until
from rig.query import Queryable, scan
from rig.scripted import send


def test_behind_a_fetch_that_outgrows_the_spool_a_live_study_is_taken_whole_and_goes_first(stand):
    is_open, bulk = threading.Event(), bytes(1 << 20)
    priors = scan("P", 20, date="20200302", EncapsulatedDocument=bulk)  # half the spool, in one series
    priors += [
        image for number in range(22) for image in scan(f"P{number}", 1, date="20200301", EncapsulatedDocument=bulk)
    ]
    pacs = stand.keep(Queryable(priors, answer=lambda event: 0 if is_open.is_set() else 0xA700)).start()
    pacs.node = node = stand.add(CrampedNode, destinations={"pacs": pacs.entry(connections=1)}).start().ready()
    command = node.beside("fetch", "--before", "2021-01")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as fetching:
        try:
            assert any("Waiting for the node" in line for line in fetching.stdout)
            live = send(node, scan("LIVE", 20, EncapsulatedDocument=bulk[: 1 << 18]), calling=pacs.ae_title)
            until(lambda: not node.metric("queue_length", queue="filter"))
            assert node.metric("refused_total") == 0
            is_open.set()
            assert "Fetched 23 series, 42 images" in fetching.communicate(timeout=240)[0]
        finally:
            fetching.kill()
    until(node.drained)
    sources = [source_of(image) for image in pacs.datasets()]
    assert set(live) < set(sources[:21]) and set(sources) == {*live, *(image.SOPInstanceUID for image in priors)}


def test_the_manuals_recipe_remakes_the_series_of_a_faulty_setting(stand):
    faulty, sound = scan("A1", StationName="CT2") + scan("A2", StationName="CT2"), scan("A3", StationName="CT1")
    pacs = stand.keep(Queryable(faulty + sound)).start()
    pacs.node = node = stand.node(pacs, rules=[CT_RULE | {"strength": "high"}]).start()
    send(node, pacs.images, calling=pacs.ae_title)
    node.settle(240)
    node.reload(rules=[CT_RULE])
    recipe = blocks("sh", page("derived-series.md"))[-1]
    environment = {"PATH": f"{Path(QUIETSCAN).parent}:/usr/bin:/bin", "QUIETSCAN_CONFIG": str(node.config_path)}
    done = subprocess.run(["sh", "-ec", recipe], cwd=node.folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "2 derived series withdrawn" in done.stdout, done.stderr
    node.settle()
    old, new = pacs.datasets()[:6], pacs.datasets()[6:]
    assert sorted(map(source_of, new)) == sorted(image.SOPInstanceUID for image in faulty)
    assert all("strength medium" in image.DerivationDescription for image in new)
    to_delete = {image.SeriesInstanceUID for image in old if image.StationName == "CT2"}
    assert {row["derived_series"] for row in json.loads((node.folder / "faulty.json").read_text())} == to_delete
    assert all(uid in done.stdout for uid in to_delete)
