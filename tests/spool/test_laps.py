"""Every loop ends by itself, however slow, and a resend is no loop. The clock is simulated."""

from dataclasses import replace

import pytest

from quietscan.daemon.spool.versions import REMEMBER_S
from rig.simulation import Image, series

DAY_S = 86400
ALTERATIONS = {
    "nothing": lambda image, lap: image,
    "the encoding": lambda image, lap: replace(image, encoding=f"lap {lap}"),
    "an attribute": lambda image, lap: replace(image, content=f"lap {lap}"),
}


def loop(spool, archive, lap_s, alter, route_back=lambda image: True, **how):
    """The PACS routes the whole study to the node whenever anything of it is stored. Returns each lap's stores."""
    laps = []
    while len(laps) < 30:
        spool.clock.now += lap_s
        for image in filter(route_back, archive.values()):
            spool.receive(alter(image, len(laps)), sender="ROUTER", **how)
        if not (sent := spool.deliver_all()):
            return laps
        archive |= {image.uid: image for image in sent}
        laps.append(sent)
    pytest.fail("the loop does not end")


def study():
    return {image.uid: image for image in series("A", 2)}


@pytest.mark.parametrize("lap_s", [125, DAY_S])
@pytest.mark.parametrize("altering", ["nothing", "the encoding"])
def test_a_known_pacs_gets_each_derived_image_once_and_nothing_is_filtered_twice(spool, lap_s, altering):
    how = {"filtered": True, "comes_from": ("pacs",)}
    assert loop(spool, archive := study(), lap_s, ALTERATIONS[altering], **how) == [series("A", 2, derived=True)]
    assert spool.receive(archive["A.1"], sender="ROUTER", **how).queues == () and spool.items() == []


@pytest.mark.parametrize("lap_s", [1, 3600, 10 * DAY_S])
@pytest.mark.parametrize("altering", ALTERATIONS)
@pytest.mark.parametrize("way", ["known", "unknown", "unknown, originals only", "unknown, no filter"])
def test_every_loop_ends(spool, lap_s, altering, way):
    how = {"filtered": "no filter" not in way, "comes_from": ("pacs",) if way == "known" else ()}
    laps = loop(spool, study(), lap_s, ALTERATIONS[altering], lambda image: not image.derived or "," not in way, **how)
    assert len(laps) <= (20 if altering == "an attribute" else 10)
    if way == "unknown" and altering != "an attribute" and lap_s < DAY_S:
        assert len(laps) <= 3 and spool.items() == []
    assert {item.cause for item in spool.items()} <= {"loop"}


def test_two_archives_that_route_to_each_other_come_to_rest_with_nothing_held(spool):
    sent, trips = [Image("A")], 0
    while sent:
        sender, other = [("east", "west"), ("west", "east")][trips % 2]
        spool.receive(sent[0], sender=sender, to=("east", "west"), comes_from=(sender,))
        sent, trips = spool.deliver_all(other), trips + 1
        assert trips <= 11
    assert spool.items() == []


@pytest.mark.parametrize("comes_from", [("pacs",), ()], ids=["known", "unknown"])
def test_a_scanners_resend_goes_through_whole_after_a_loop_has_ended(spool, comes_from):
    archive = {}
    for _ in range(3):
        for image in series("A", 2):
            spool.receive(image, filtered=True)
        sent = spool.deliver_all()
        assert sent == series("A", 2) + series("A", 2, derived=True)
        archive |= {image.uid: image for image in sent}
        loop(spool, archive, 125, ALTERATIONS["the encoding"], filtered=True, comes_from=comes_from)


def test_a_scanner_may_resend_slowly_for_long_and_again_after_a_quiet_spell(spool):
    def resend(after_s):
        spool.clock.now += after_s
        spool.receive(Image("A"))
        return len(spool.deliver_all())

    assert [resend(200) for _ in range(11)] == [1] * 10 + [0]
    assert resend(3600) == 1 and spool.items() == []


def test_a_correction_made_in_the_pacs_and_its_undoing_both_reach_the_derived_image(spool):
    for content in ("first", "corrected", "first"):
        for again in (False, True):
            spool.receive(Image("A", content=content), sender="PACS", filtered=True, comes_from=("pacs",))
            assert spool.deliver_all() == ([] if again else [Image("A", content=content, derived=True)])


def test_another_strength_or_destination_is_no_repeat(spool):
    how = {"sender": "PACS", "filtered": True, "comes_from": ("pacs",)}
    spool.receive(Image("A"), **how)
    spool.deliver_all()
    spool.receive(Image("A"), to=("pacs", "viewer"), **how)
    assert spool.deliver_all() == [] and len(spool.deliver_all("viewer")) == 2
    assert spool.receive(Image("A"), method="paper", **how).queues == ("filter",)


def test_what_is_remembered_is_forgotten_but_for_a_correction_whose_first_version_still_waits(spool):
    def rows_after_a_month():
        spool.clock.now += REMEMBER_S
        for _ in range(256):
            spool.clock.now += 60
            spool.spool.upkeep.forget_old()
        with spool.spool.database.reading() as sql:
            tables = ("versions", "arrivals", "taken", "batches")
            return [sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]

    spool.receive(Image("A"), to=("old",))
    for image in (Image("A", content="corrected"), *series("B", 5)):
        spool.receive(image)
    spool.deliver_all()
    assert rows_after_a_month() == [0, 0, 1, 1]
    spool.spool.admin.retry(spool.items(), to="pacs")
    assert spool.deliver_all() == [] and rows_after_a_month() == [0, 0, 0, 0]


def test_a_copy_of_an_earlier_version_is_held_unless_it_is_a_scanners_resend_of_what_only_the_pacs_changed(spool):
    for content in ("first", "corrected"):
        spool.receive(Image("A", content=content))
        spool.receive(Image("B", content=content), sender="PACS", comes_from=("pacs",))
    spool.deliver_all()
    for name in "AB":
        spool.receive(Image(name, encoding="other"), sender="CT2")
    assert spool.deliver_all() == [Image("B", encoding="other")]
    assert [(item.stored.series, item.cause) for item in spool.items()] == [("A", "superseded")]


def test_a_copy_that_the_pacs_has_altered_does_not_outrank_a_correction_on_its_way_there(spool):
    spool.receive(Image("A"))
    spool.deliver_all()
    spool.receive(Image("A", content="corrected"))
    spool.receive(Image("A", content="first, coerced"), sender="PACS", comes_from=("pacs",))
    assert spool.deliver_all() == [Image("A", content="corrected")]
