"""A derived series is decided once, is whole or flagged, follows its source, and goes with it."""

import json
from dataclasses import replace

import pytest

from quietscan.daemon.deliver.channel import Refused
from quietscan.daemon.observe.wording import derived_advice
from quietscan.daemon.spool.derived.review import troubled
from quietscan.daemon.spool.derived.series import forget_lost
from quietscan.daemon.spool.history.records import Query
from rig.simulation import AnswerLost, Image, Note, series

THIN = {"name": "thin", "match": {"ProtocolName": "thin"}, "filter": "lc-nlm"}
REST = {"name": "rest", "match": {}}
FROM_PACS = {"sender": "PACS", "comes_from": ("pacs",)}


def rules(*written):
    return {"rules": json.dumps(written)}


def derived_at(node, name="pacs"):
    return sorted((one.number, one.strength, one.content) for one in node.has[name].values() if one.derived)


def notes_at(node, name="pacs"):
    return [(sorted(one.cites), one.reason) for one in node.has[name].values() if isinstance(one, Note)]


def entries(node):
    node.spool.history.take_finished(0)
    return list(node.spool.history.find(Query(series="A")))


@pytest.mark.parametrize(("first", "made"), [("thin", 3), ("thick", 0)])
def test_the_first_image_decides_for_its_series_across_a_restart(simulate, first, made):
    node = simulate()
    for number, protocol in enumerate((first, "thick", "thin"), start=1):
        node.receive(Image("A", number, protocol=protocol), **rules(THIN | {"forward_original": False}, REST))
        node.restart()
    node.run()
    (entry,) = [entry for entry in entries(node) if entry.rule == ("thin" if made else "rest")]
    assert (len(derived_at(node)), entry.received, entry.denoised) == (made, 3, made)
    assert sorted(one.number for one in node.has["pacs"].values() if not one.derived) == ([2] if made else [1, 2, 3])


@pytest.mark.parametrize("overruled_first", [True, False])
def test_filter_measurements_is_decided_once_too_until_the_whole_series_comes_again(simulate, overruled_first):
    node, images = simulate(), [Image("A", number, name="Tumour monitoring") for number in (1, 2)]
    for image, is_overruled in zip(images, (overruled_first, not overruled_first), strict=True):
        node.receive(image, filtered=True, filter_measurements=is_overruled)
    assert [item.filtering.settings.filter_measurements for item in node.items(queue="filter")] == [
        True
    ] * 2 * overruled_first
    node.run()
    node.receive(*images, filtered=True, filter_measurements=True)
    node.run()
    assert len(derived_at(node)) == 2


def test_where_the_results_go_is_decided_once_until_the_whole_series_comes_again(simulate):
    node, images = simulate(names=("pacs", "test")), series("A", 2, protocol="thin")
    pilot, live = (rules(THIN | {"to": "pacs", "derived_to": to}, REST) for to in ("test", "pacs"))
    node.receive(images[0], **pilot)
    node.receive(images[1], **live)
    node.run()
    assert (len(derived_at(node, "test")), derived_at(node)) == (2, [])
    node.receive(*images, **live)
    node.run()
    assert len(derived_at(node)) == 2


def test_a_series_that_was_not_filtered_is_filtered_whole_when_it_is_resent_under_new_rules(simulate):
    node, images = simulate(), [Image("A", 1, protocol="thin"), Image("A", 2)]
    node.receive(*images, **rules(REST))
    node.receive(images[0], **rules(THIN, REST))
    node.run()
    assert derived_at(node) == []
    node.receive(*images, **rules(THIN, REST))
    node.restart()
    node.run()
    assert len(derived_at(node)) == 2 and entries(node)[0].denoised == 2


def test_only_corrected_images_leave_the_queue_and_every_derived_series_follows(simulate):
    node = simulate(names=("pacs", "second"))
    on_demand = THIN | {"name": "high", "match": {"CalledAETitle": "HIGH"}, "strength": "high"}
    how, node.off = FROM_PACS | rules(on_demand, THIN, REST), {"pacs"}
    for called in ("QUIETSCAN", "HIGH"):
        node.receive(*series("A", 2, content="wrong", protocol="thin"), called=called, **how)
        node.wait(5)
    node.receive(*series("A", 2, content="right", protocol="thin"), **how)
    node.off, before = set(), len(node.stored)
    node.run()
    assert {one.content for _, one in node.stored[before:]} == {"right"}
    assert derived_at(node) == derived_at(node, "second") == [(n, s, "right") for n in (1, 2) for s in ("", "high")]


def test_a_series_that_lacks_an_image_is_flagged_until_it_is_whole(simulate):
    node, images = simulate(), series("A", 3)
    node.answers["pacs"] = lambda one: Refused("no") if one.derived and one.number == 2 else None
    node.receive(*images, filtered=True)
    node.run()
    node.spool.admin.drop(node.items())
    (entry,) = entries(node)
    assert entry.review.lacking == {"pacs": 1} and [one.entry for one in troubled(node.spool.database, 9)] == [entry.id]
    node.answers.clear()
    node.receive(*images, filtered=True, background=True, **FROM_PACS)
    node.run()
    assert [entry.review.lacking for entry in entries(node)] == [{}, {}] and troubled(node.spool.database, 9) == []


def test_a_note_is_followed_by_ours_for_what_went_and_the_rest_never_goes(simulate):
    node, images = simulate(names=("pacs", "test", "away")), series("A", 3)
    node.off, node.answers["test"] = {"away"}, lambda one: AnswerLost("lost") if one.number == 2 else None
    how = rules(THIN | {"match": {}, "to": "pacs", "derived_to": ["pacs", "test", "away"]})
    node.receive(*images, **how)
    node.wait(5)
    node.receive(Note.of(images[:2], "113037"), **how)
    node.off, node.answers["test"] = set(), lambda one: None
    node.receive(*images, **how)
    node.run()
    ours = ["A.1.derived", "A.2.derived"]
    assert sorted(notes_at(node)) == [(["A.1", "A.2"], "113037"), (ours, "113037")]
    assert notes_at(node, "test") == [(ours[:1], "113037"), (ours[1:], "113037")]
    assert (notes_at(node, "away"), derived_at(node, "away")) == ([], [(3, "", "first")])
    assert [(entry.outcome, entry.review.lacking) for entry in entries(node)] == [("delivered", {})]


def test_a_note_does_not_overtake_the_images_that_it_cites_and_one_that_comes_first_still_counts(simulate):
    node, images = simulate(), series("A", 3)
    node.receive(*images[:2], Note.of(images), images[2], filtered=True)
    stored = node.run()
    assert not any(one.derived for one in stored) and stored.index(Note.of(images)) > stored.index(images[1])


def test_one_hospitals_copy_of_a_series_reaches_nothing_at_the_other(simulate):
    node, how = simulate(names=("east", "west")), rules(THIN | {"match": {}, "to": "sender"})
    for name in ("east", "west"):
        node.receive(*series("A", 2, content=name), sender=name, comes_from=(name,), **how)
        node.run()
    node.receive(Note.of(series("A", 2, content="west")), sender="west", comes_from=("west",), **how)
    node.run()
    assert list(node.has["east"].values()) == series("A", 2, content="east", derived=True)
    assert derived_at(node, "west") == [(1, "", "west"), (2, "", "west")] and len(notes_at(node, "west")) == 1


def test_a_hospital_gets_the_derived_series_of_its_own_copy_whatever_the_other_sends(simulate):
    node, how = simulate(names=("east", "west")), rules(THIN | {"match": {}, "to": "sender"})
    node.off, own = {"east"}, series("A", 2, content="east")
    node.receive(*own, sender="east", comes_from=("east",), **how)
    node.wait(5)
    node.receive(*series("A", 3, content="west"), sender="west", comes_from=("west",), **how)
    node.off = set()
    made = series("A", 2, content="east", derived=True)
    assert [one for one in node.run() if one.content == "east"] == made
    assert [entry.review.lacking for entry in entries(node)] == [{}, {}]
    for asked in range(5):
        node.receive(*own, sender="east", comes_from=("east",), **how)
        assert node.run() == (made if asked < 3 else [])


def test_a_correction_that_is_routed_to_another_hospital_leaves_the_first_as_it_was(simulate):
    node = simulate(names=("east", "west"))
    each = (THIN | {"name": name, "match": {"ProtocolName": name}, "to": name} for name in ("east", "west"))
    how = rules(*each, REST | {"to": "sender"})
    for name, count in (("east", 2), ("west", 3)):
        node.receive(*series("A", count, content=name, protocol=name), **how)
        node.run()
    assert {one.content for one in node.has["east"].values()} == {"east"}
    assert derived_at(node, "west") == [(number, "", "west") for number in (1, 2, 3)]


def test_a_correction_follows_to_a_destination_that_has_only_some_of_the_originals(simulate):
    node, how = simulate(names=("pacs", "test")), rules(THIN | {"to": ["pacs", "test"]}, REST | {"to": "pacs"})
    for content in ("wrong", "right"):
        node.receive(Image("A", 1, content, protocol="thin"), Image("A", 2, content), **how)
        node.run()
    assert derived_at(node, "test") == [(1, "", "right"), (2, "", "right")]


def test_a_rejected_source_that_comes_again_is_not_denoised_and_the_history_says_so(simulate):
    node = simulate()
    for arrival in (Image("A"), Note.of([Image("A")]), Image("A")):
        node.receive(arrival, filtered=True)
        stored = node.run()
    assert stored == [Image("A")] and "a rejection note had cited" in derived_advice(entries(node)[0])


def test_an_image_for_a_sender_that_is_no_destination_is_held(simulate):
    node = simulate(names=("east", "west"))
    node.receive(Image("A"), **rules(REST | {"to": "sender"}))
    node.spool.upkeep.reconcile(["east", "west"], [])
    ((item),) = node.items()
    assert node.run() == [] and item.state == "held" and "its sender, which is no destination" in item.reason


def test_an_archives_edit_reaches_every_destination_of_the_series_whatever_its_rule_says(simulate):
    node = simulate(names=("pacs", "second"))
    how = FROM_PACS | rules(THIN | {"match": {}, "to": "pacs", "derived_to": ["pacs", "second"]})
    node.receive(Image("A"), **how)
    node.run()
    renamed = Image("A", derived=True, name="Renamed")
    node.receive(Image("A"), renamed, **how)
    assert node.run() == [renamed]
    node.receive(Image("A", content="merged"), **how)
    assert node.run() == [replace(renamed, content="merged")] * 2


def test_only_a_fetch_makes_a_withdrawn_series_again(simulate):
    node = simulate()
    withdrawal = node.spool.withdrawal
    node.receive(Image("A"), filtered=True, **FROM_PACS)
    node.run()
    withdrawal.stop(target := withdrawal.target("A", entries(node)[0].recipe), ["pacs"])
    withdrawal.reject(target, "pacs", None)
    withdrawal.finish(target)
    node.receive(*series("A", 2), filtered=True, **FROM_PACS)
    assert [one.cites for one in node.run()] == [{"A.1.derived"}] and entries(node)[0].outcome == "withdrawn"
    node.receive(*series("A", 2), filtered=True, background=True, **FROM_PACS)
    assert node.run() == series("A", 2, derived=True) and entries(node)[0].outcome == "delivered"


def test_a_withdrawn_series_stays_away_from_a_destination_that_the_fetch_leaves_out(simulate):
    node = simulate(names=("pacs", "test"))
    pilot, live = (FROM_PACS | rules(THIN | {"match": {}, "to": "pacs", "derived_to": to}) for to in ("test", "pacs"))
    node.receive(Image("A"), **pilot)
    node.run()
    node.spool.withdrawal.stop(node.spool.withdrawal.target("A", entries(node)[0].recipe), ["pacs", "test"])
    node.receive(Image("A"), background=True, **live)
    node.receive(*series("A", 2, content="right"), **live)
    node.run()
    assert (derived_at(node, "test"), derived_at(node)) == ([(1, "", "first")], [(1, "", "right"), (2, "", "right")])


def test_a_fetch_replaces_an_edited_image_only_where_the_archive_no_longer_lists_its_series(simulate):
    node = simulate()
    for image in (Image("A"), Image("A", content="coerced", derived=True)):
        node.receive(image, filtered=True, **FROM_PACS)
        node.run()
    for listed, remade in ((["A", "A.derived"], []), (["A"], [Image("A", derived=True)])):
        with node.spool.database.transaction() as sql:
            forget_lost(sql, "A", "pacs", listed)
        node.receive(Image("A"), filtered=True, background=True, **FROM_PACS)
        assert node.run() == remade
