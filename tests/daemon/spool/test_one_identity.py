"""A series is filtered under one identity, whatever changes while it is arriving."""

import time
from collections import Counter
from contextlib import closing

import numpy as np

from quietscan.daemon.spool.spool import Spool
from quietscan.filters.ct import Database, load_database
from rig.catalogue import assert_one_derived_series, ct, ct_series, source_of
from rig.node import CT_RULE
from rig.scripted import send


def derived(pacs):
    return [dataset for dataset in pacs.datasets() if source_of(dataset)]


def save_database(path, every):
    patches = np.ascontiguousarray(load_database(None, "paper").arrays["patches"][::every])
    Database("paper", {"patches": patches}).save(path)
    return load_database(path, "paper").digest[:12]


def test_a_site_database_rebuilt_in_place_splits_no_series_and_serves_the_next(stand, monkeypatch):
    site, pacs = stand.folder / "site.npz", stand.pacs().start()
    old = save_database(site, 50)
    node = stand.node(pacs, rules=[CT_RULE | {"method": "paper", "database": str(site)}]).start()
    first = ct_series(4)
    send(node, first[:1])
    new = save_database(site, 51)
    send(node, first[1:2])
    node.reload()
    send(node, first[2:3])
    node.kill()
    send(node.start(), [first[3], ct(1, "Next")])
    site.write_bytes(site.read_bytes()[:1000])  # as while `cp` overwrites it
    send(node, [ct(1, "Third")])
    assert node.settle(180) == []
    images = {dataset.SOPInstanceUID: dataset for dataset in derived(pacs)}.values()
    by_series = Counter((image.SeriesInstanceUID, image.DerivationDescription) for image in images)
    assert sorted((count, old in how, new in how) for (_, how), count in by_series.items()) == [
        (1, False, True),
        (1, False, True),
        (4, True, False),
    ]

    node.kill()
    with closing(Spool.take(node.spool)) as spool:
        spool.databases.forget_old()
        assert len(list((node.spool / "databases").iterdir())) == 2
        later = time.monotonic() + 2 * 86400
        monkeypatch.setattr(time, "monotonic", lambda: later)
        spool.history.forget_old(keep_days=1)
        spool.databases.forget_old()
        assert list((node.spool / "databases").iterdir()) == []


def test_a_reload_splits_no_series_and_a_resend_gets_the_new_settings(stand):
    pacs, images = stand.pacs().start(), ct_series(4)
    node = stand.node(pacs).start()
    send(node, images[:2])
    node.reload(rules=[CT_RULE | {"strength": "high"}])
    send(node, images[2:])
    node.settle()
    assert_one_derived_series(pacs.datasets(), {image.SOPInstanceUID for image in images})
    send(node, images)
    node.settle()
    assert Counter(image.SeriesDescription for image in derived(pacs)) == {
        "Chest denoised": 4,
        "Chest denoised high": 4,
    }


def test_two_rules_with_one_identity_give_a_series_one_name(stand):
    pacs = stand.pacs().start()
    early = CT_RULE | {"name": "early", "match": {"InstanceNumber": 1}, "series_number": 700}
    node = stand.node(pacs, rules=[early, CT_RULE]).start()
    send(node, ct_series(2))
    node.settle()
    assert [image.SeriesNumber for image in derived(pacs)] == [700, 700]
