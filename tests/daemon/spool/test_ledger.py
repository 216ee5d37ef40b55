"""The ledger over days and months, and in orders that a real network seldom gives. The clock is simulated."""

from dataclasses import replace

import pytest

from quietscan.daemon.deliver.channel import Refused, Unavailable
from quietscan.daemon.spool.derived.series import Flag
from quietscan.daemon.spool.history.records import Query
from quietscan.daemon.spool.ledger import REMEMBER_S
from rig.simulation import SYNTAXES, Image, series

DAY_S = 86400
FROM_PACS = {"sender": "PACS", "comes_from": ("pacs",), "filtered": True}


def route_whole_study(node, order=1, each_alone=False, alter=lambda image, round_: image, rounds=30, **how):
    """As a PACS does whenever anything of the study is stored. Returns what it is sent in each round."""
    stores = []
    while len(stores) < rounds:
        images = [alter(image, len(stores)) for image in node.has["pacs"].values()][::order]
        for association in [[image] for image in images] if each_alone else [images]:
            node.receive(*association, **how)
        if not (stored := node.run()):
            break
        stores.append(stored)
        node.wait(5)
    return stores


def with_study(node):
    node.has["pacs"] = {image.uid: image for image in series("A", 2)}
    return node


@pytest.mark.parametrize("each_alone", [False, True], ids=["on one association", "on one each"])
@pytest.mark.parametrize("order", [1, -1], ids=["sources first", "derived first"])
def test_a_pacs_that_routes_whole_studies_settles_and_gets_a_deleted_image_at_the_first_asking(
    simulate, order, each_alone
):
    node = with_study(simulate())
    recoded = {"alter": lambda image, round_: replace(image, syntax=SYNTAXES[round_ % 4])}
    stores = route_whole_study(node, order, each_alone, **recoded, **FROM_PACS)
    assert stores == [series("A", 2, derived=True)[::order]] * (2 if each_alone and order < 0 else 1)
    del node.has["pacs"]["A.2.derived"]
    node.wait(5)
    assert route_whole_study(node, order, each_alone, **FROM_PACS) == [[Image("A", 2, derived=True)]]
    assert node.items() == []


@pytest.mark.parametrize("way", ["unknown", "unknown, altering", "known, altering"])
def test_any_other_loop_slows_to_a_few_rounds_a_day_and_nothing_is_held(simulate, way):
    node, how = with_study(simulate()), FROM_PACS if way.startswith("known") else {"sender": "ROUTER", "filtered": True}
    alter = (lambda image, round_: replace(image, content=f"{round_}")) if "," in way else lambda image, _: image
    assert len(route_whole_study(node, alter=alter, rounds=24, **how)) == 24
    times = node.times(derived=True)["A"]
    assert times[-1] - times[-5] >= DAY_S / 4 and node.items() == []


def test_two_archives_that_route_to_each_other_settle_and_one_still_restores_what_the_other_has_lost(simulate):
    node = simulate(names=("east", "west"))
    for name, passed_on in [("east", True), ("west", False), ("east", False), ("west", False)]:
        node.receive(Image("A"), sender=name, comes_from=(name,))
        assert node.run() == [Image("A")] * passed_on
    node.wait(7 * DAY_S)
    node.receive(Image("A"), sender="west", comes_from=("west",))
    assert node.run() == [Image("A")] and node.has["east"]


def test_a_night_of_retries_is_thinned_and_named_and_is_forgotten_in_days(simulate):
    node = simulate()
    for _ in range(100):
        node.receive(Image("A"))
        node.wait(300)
    (repeating,) = node.spool.overview.repeating()
    assert (repeating.sender, repeating.images, len(node.items())) == ("CT1", 1, 1) and 10 < len(node.stored) < 25
    assert [(tally.oldest_at, tally.delayed) for tally in node.spool.overview.tallies()] == [(None, 1)]
    node.wait(2 * DAY_S)
    node.receive(Image("A"))
    assert node.wait(1) == [Image("A")]


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_equal_copies_merge_whether_they_are_waiting_or_held(simulate, syntax):
    node = simulate()
    for image in (Image("A"), Image("A", syntax=syntax)):
        node.receive(image, filtered=True)
    assert len(node.items()) == 2 and node.run() == [Image("A"), Image("A", derived=True)]
    node.receive(Image("A", content="corrected"), **FROM_PACS)
    node.run()
    for image in (Image("A"), Image("A", syntax=syntax)):
        node.receive(image, filtered=True)
    assert node.run() == [] and [item.cause for item in node.items()] == ["superseded"] * 2


def test_a_change_that_crosses_a_correction_on_its_way_to_the_pacs_is_held(simulate):
    node = simulate(names=("pacs", "second"))
    node.receive(Image("A"))
    node.run()
    node.receive(Image("A", content="corrected"))
    node.receive(Image("A", content="first, coerced"), sender="PACS", comes_from=("pacs",))
    assert node.run() == [Image("A", content="corrected")] * 2
    assert [(item.queue, item.cause) for item in node.items()] == [("second", "superseded")]


def test_a_pacs_that_changes_a_study_again_while_our_derived_image_waits_for_it_has_nothing_held(simulate):
    node = simulate(names=("pacs", "second"))
    node.receive(Image("A"), filtered=True)
    node.run()
    node.answers["pacs"] = lambda image: Unavailable("busy")
    for patient in ("B", "C"):
        node.receive(Image("A", content=patient), Image("A", content=patient, derived=True), **FROM_PACS)
        node.run(for_s=0.5)
    node.answers.clear()
    node.run()
    assert node.items() == []
    assert [image.content for image in node.has["second"].values()] == ["C", "C"]


def test_a_scanners_retry_does_not_undo_the_correction_of_another_machine_with_the_same_title(simulate):
    node = simulate()
    for content, address in (("first", "192.0.2.1"), ("corrected", "192.0.2.2"), ("first", "192.0.2.1")):
        node.receive(Image("A", content=content), address=address)
        node.run()
    assert node.has["pacs"]["A.1"].content == "corrected"
    assert [item.cause for item in node.items()] == ["superseded"]


def test_a_remake_keeps_the_archives_name_and_outranks_no_other_edit(simulate):
    node, renamed = simulate(), Image("A", derived=True, name="Renamed")
    node.receive(Image("A"), **FROM_PACS)
    node.run()
    for edited, remade in ((renamed, [renamed]), (replace(renamed, content="coerced"), [])):
        node.receive(edited, **FROM_PACS)
        node.wait(5)
        node.receive(Image("A"), **FROM_PACS)
        assert node.run() == remade
    assert Flag.NOT_REMADE in {entry.review.flag for entry in node.spool.history.find(Query())}


def test_a_pacs_that_routes_only_originals_gets_three_remakes_and_then_needs_a_fetch(simulate):
    node, rounds = simulate(), []
    for _ in range(6):
        node.receive(*series("A", 2), **FROM_PACS)
        rounds.append(len(node.run()))
    (entry,) = node.spool.history.find(Query())
    assert rounds == [2, 2, 2, 2, 0, 0] and (entry.review.flag, entry.outcome) == (Flag.NOT_REMADE, "delivered")
    node.receive(*series("A", 2), **FROM_PACS, background=True)
    assert len(node.run()) == 2 and next(node.spool.history.find(Query())).review.flag == Flag.NONE


@pytest.mark.parametrize(
    ("resent", "how", "strength", "outcome"),
    [
        ([2], {}, "", "delivered"),
        ([1, 2, 3], {}, "", "delivered"),
        ([2, 1], {}, "high", "delivered"),
        ([1], {"background": "the rest"}, "", "delivered"),
        ([1], {"background": True}, "high", "partial"),
    ],
    ids=[
        "a slice",
        "an interrupted series",
        "the whole series",
        "a fetch of what is missing",
        "a whole fetch, cut short",
    ],
)
def test_new_settings_reach_a_series_only_if_it_comes_again_whole(simulate, resent, how, strength, outcome):
    node = simulate()
    node.receive(*series("A", 2), **FROM_PACS)
    node.run()
    node.receive(*(Image("A", number) for number in resent), **FROM_PACS, **how, strength="high")
    assert set(node.run()) == {Image("A", number, derived=True, strength=strength) for number in resent}
    assert [entry.outcome for entry in node.spool.history.find(Query())] == [outcome] + ["delivered"] * bool(strength)


def rows(node, *tables):
    with node.spool.database.reading() as sql:
        return [sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


def tidy(node, minutes=1):
    for _ in range(minutes):
        node.clock.now += 60
        node.spool.upkeep.forget_old()
    node.spool.commitments.forget_old()
    node.spool.databases.forget_old()
    node.spool.history.forget_old(90)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("years", [1, -1])
def test_a_clock_that_is_a_year_out_for_a_while_makes_the_node_forget_nothing(simulate, years, restart):
    node = simulate()
    for wrong_by_s, name in ((0, "A"), (years * 365 * DAY_S, "B"), (0, "C")):
        node.clock.wrong_by_s = wrong_by_s
        if restart:
            node.restart()
        tidy(node)
        node.receive(Image(name), filtered=True)
        node.spool.commitments.requested(name, "CT1", "127.0.0.1", "QUIETSCAN", [])
        assert len(node.run()) == 2
        node.receive(Image("A", content=name), filtered=True)
        assert len(node.run()) == 2
    tidy(node, 256)
    assert rows(node, "history", "requests", "decisions", "taken") == [3, 3, 3, 6]


def test_what_is_remembered_is_forgotten_but_for_a_correction_whose_first_version_still_waits(simulate):
    def rows_after_a_month():
        node.clock.now += REMEMBER_S
        tidy(node, 256)
        return rows(node, "versions", "repeats", "taken")

    node = simulate(names=("pacs", "old"))
    node.answers["old"] = lambda image: Refused("no")
    node.receive(Image("A"), to=("old",))
    node.receive(Image("A", content="corrected"), *series("B", 5), to=("pacs",))
    node.run()
    assert rows_after_a_month() == [0, 0, 1]
    node.spool.admin.retry(node.items(), to="pacs")
    assert node.run() == [] and rows_after_a_month() == [0, 0, 0]
