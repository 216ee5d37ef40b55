"""Real scans from DCMTK's storescu, through the node, to storescp and to Orthanc."""

import os
import signal
import stat

import numpy as np
import pydicom
import pytest

from needs import program, shared
from quietscan.daemon.dicom.header import read_header
from quietscan.daemon.process.worker import usable_cpus
from rig.catalogue import assert_one_derived_series, ct, ct_series, other, source_of, tomo, write
from rig.node import CT_RULE, Node
from rig.peers import dciodvfy_errors, storescu
from rig.processes import until
from rig.scripted import Scanner, encoded, send, send_files, without_meta
from rig.tuned import TunedNode


@pytest.mark.parametrize(("kind", "every"), [("storescp", 3), ("orthanc", 20)])
def test_a_real_series_and_spect_arrive_with_one_derived_series_each(stand, kind, every):
    files = [*sorted(shared("data/ct/series").iterdir())[::every], shared("data/nm/counts/tomo_cardiac.dcm")]
    pacs = getattr(stand, kind)().start()
    node = stand.node(pacs, workers=2, spawned=kind == "storescp").start().ready()
    storescu(node, *files)
    assert node.settle(120) == []
    sent = {dataset.SOPInstanceUID: dataset for dataset in map(pydicom.dcmread, files)}
    arrived = pacs.datasets()
    assert len(sent) == len(files)
    assert_one_derived_series(arrived, sent)
    for result in filter(source_of, arrived):
        before, after = sent[source_of(result)].pixel_array, result.pixel_array
        assert (before != after).any()
        if result.Modality == "CT":
            padding = before == before[0, 0]  # not the value that the header declares
            assert padding.sum() > 50_000 and np.array_equal(padding, after == before[0, 0])
        else:
            assert np.array_equal(before.sum(axis=(1, 2)), after.sum(axis=(1, 2)))
        if result.Modality == "NM" or source_of(result) == next(iter(sent)):
            known = dciodvfy_errors(sent[source_of(result)].filename)
            assert dciodvfy_errors(write(result, stand.folder / "derived.dcm")) <= known
    assert node.empties()
    assert (node.metric("received_total"), node.metric("delivered_total")) == (len(files), 2 * len(files))
    (ended,) = node.events("association ended")
    assert (ended["stored"], ended["ending"]) == (len(files), "released")


def test_slices_stream_out_while_the_association_is_open_and_late_ones_join_the_series(stand):
    pacs = stand.pacs().start()
    node = stand.node(pacs).start()
    first, *rest = images = ct_series(20)
    with Scanner(node) as scanner:
        assert scanner.send(first) == 0
        until(lambda: any(map(source_of, pacs.datasets())))
    assert node.stop() == 0
    send(node.start().ready(), [*rest, first])
    node.settle()
    assert_one_derived_series(pacs.datasets(), {image.SOPInstanceUID for image in images})


def test_the_same_input_gives_the_same_bytes_whatever_the_number_of_workers(stand):
    results = []
    for workers in (1, 3):
        pacs = stand.pacs().start()
        node = stand.node(pacs, workers=workers).start().ready()
        send(node, [*ct_series(9, size=128), tomo()])
        node.settle()
        results.append(sorted(pacs.kept))
    assert len(results[0]) == 20 and results[0] == results[1]


def test_rules_choose_filter_and_destinations_and_the_rest_goes_everywhere_unchanged(stand):
    pacs, research = stand.pacs().start(), stand.pacs().start()
    trial = CT_RULE | {
        "name": "trial",
        "match": {"CalledAETitle": "TRIAL"},
        "to": "research",
        "forward_original": False,
    }
    destinations = {"pacs": pacs.entry(), "research": research.entry()}
    rules = [trial, CT_RULE | {"to": ["pacs"]}, {"name": "rest", "match": {}}]
    node = stand.node(destinations=destinations, rules=rules).start()
    routine, study, stray = ct(1, "Routine"), ct(2), other(3)
    localizer = ct(4, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    iodine = ct(5, RescaleType="MGML")  # found ineligible only in the worker
    send(node, [routine, stray])
    send(node, [study, localizer, iodine], called="trial")
    node.settle()
    for destination, unchanged, denoised in (
        (pacs, [routine, stray], routine),
        (research, [stray, localizer, iodine], study),
    ):
        originals = [
            kept for kept, read in zip(destination.kept, destination.datasets(), strict=True) if not source_of(read)
        ]
        assert sorted(map(without_meta, originals)) == sorted(map(encoded, unchanged))
        assert list(filter(None, map(source_of, destination.datasets()))) == [denoised.SOPInstanceUID]
    assert [node.metric("passed_through_total", reason=why) for why in ("no_filter", "localizer", "other_units")] == [
        1,
        1,
        1,
    ]


@pytest.mark.parametrize("accepts", ["+xa", "+x=", "+xi"], ids=["every syntax", "uncompressed", "implicit VR"])
def test_every_vendors_objects_reach_a_pacs_whatever_syntaxes_it_takes(stand, accepts):
    files = [*shared("data/ct/variety").glob("*/*.dcm"), *shared("data/nm/variety").glob("*.dcm")]
    headers = {path: read_header(path) for path in sorted(files)}
    pacs = stand.storescp(accepts, "+B", "+uf").start()
    node = stand.node(pacs, workers=2).start()
    recoded = [path for path in headers if path.name.startswith("ge_")]  # one image, whose copies would merge
    for paths in ([path for path in headers if path not in recoded], *([path] for path in recoded)):
        send_files(node, {path: headers[path] for path in paths})
        assert node.settle(120) == []
    arrived = pacs.datasets()
    originals = [dataset for dataset in arrived if not source_of(dataset)]
    assert (len(originals), len(arrived) - len(originals)) == (len(files), 31)
    if accepts == "+xa":
        kept = {without_meta(path.read_bytes()).rstrip(b"\0") for path in pacs.files()}
        assert all(path.read_bytes()[header.offset :].rstrip(b"\0") in kept for path, header in headers.items())
        return
    assert {dataset.file_meta.TransferSyntaxUID.is_compressed for dataset in arrived} == {False}
    for source in map(pydicom.dcmread, files):
        copies = [dataset for dataset in originals if dataset.SOPInstanceUID == source.SOPInstanceUID]
        if source.get("PixelData"):
            copies = [copy for copy in copies if np.array_equal(copy.pixel_array, source.pixel_array)]
        assert source.PatientName in [copy.PatientName for copy in copies], source.filename


def test_a_private_class_is_relayed_and_a_hostile_uid_stays_out_of_paths(stand):
    pacs = stand.storescp("--promiscuous", "+B", "+uf").start()
    node = stand.node(pacs).start()
    private = ct(SOPClassUID="1.3.6.1.4.1.99999.7.1", SOPInstanceUID="../../x")
    send(node, [private])
    assert node.settle() == []
    assert [without_meta(path.read_bytes()) for path in pacs.files()] == [encoded(private)]
    assert node.metric("passed_through_total", reason="other_class") == 1
    assert not list(stand.folder.rglob("x*"))


def test_sigterm_finishes_what_is_in_hand_and_leaves_no_process(stand):
    pacs = stand.pacs().start()
    patient = {"receive.listener.YIELD_AFTER_S": 600, "node.DRAIN_S": 600}
    node = stand.add(TunedNode, pacs, constants=patient).start().ready()
    workers, images = node.workers(), ct_series(10)
    with Scanner(node) as scanner:
        assert scanner.send(images[0]) == 0
        node.process.send_signal(signal.SIGTERM)
        until(lambda: node.get("/readyz")[0] == 503)
        assert [scanner.send(image) for image in images[1:]] == [0] * 9
    assert node.process.wait(60) == 0
    assert_one_derived_series(pacs.datasets(), {image.SOPInstanceUID for image in images})
    assert workers and not any(worker.is_running() for worker in workers)


def test_the_spool_is_private_and_takes_one_node_only(stand):
    node = stand.node(stand.pacs()).start().ready()
    send(node, [ct()])
    until(lambda: len(node.items(queue="pacs")) == 2)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [node.spool, *node.spool.rglob("*")]} == {0}
    second = stand.node(stand.pacs(), spool={"path": str(node.spool)}).run("run")
    assert second.returncode == 1 and "in use by another node" in second.stderr
    assert len(node.files()) == 2
    with Scanner(node) as idle:  # which does not keep it from stopping
        assert node.stop() == 0 and idle.association.connection.has_input()


def test_a_port_in_use_is_named(stand):
    pacs = stand.pacs().start()
    done = stand.node(stand.pacs(), metrics={"port": pacs.port}).run("run")
    assert done.returncode == 1
    assert f"config.yaml: metrics: cannot listen on 127.0.0.1:{pacs.port}: Address already in use" in done.stderr


class OneCpuNode(Node):
    def command(self):
        return [program("taskset"), "--cpu-list", min(os.sched_getaffinity(0)), *super().command()]


def test_the_worker_count_follows_the_cpus_that_the_process_may_use(stand):
    assert stand.add(OneCpuNode, stand.pacs(), workers=None).start().metric("workers") == 1
    assert usable_cpus(cgroups=stand.folder) == len(os.sched_getaffinity(0))
    (stand.folder / "cpu.max").write_text("50000 100000\n")
    assert usable_cpus(cgroups=stand.folder) == 1
