"""Which image goes next, by the real delivery stage on a simulated clock."""

import pytest

from quietscan.daemon.deliver.channel import Unavailable
from quietscan.daemon.spool.queue.scheduler import Capacity
from rig.simulation import Image, series


def backlog(day, count, length, **how):
    """Series that arrive while the PACS is off."""
    day.is_off = True
    for number in range(count):
        day.scan(series(f"old{number}", length), **how)
    day.run(for_s=5)
    day.is_off = False
    day.run(until=lambda: day.stored)


def test_three_scanners_originals_take_no_longer_than_without_the_node_and_each_series_is_in_order(simulate):
    day = simulate(filter_s=lambda item: 0.02 + 0.05 * (item.id % 3 == 0))  # so that workers overtake each other
    for name in "ABC":
        day.scan(series(name, 30), every_s=0.02, sender=name, filtered=True)
    started = day.clock.now
    day.run()
    assert max(times[-1] for times in day.times().values()) - started <= 1.05 * 30 * day.store_s
    assert len(day.stored) == 180 and day.is_in_order()


@pytest.mark.parametrize("connections", [1, 4])
def test_after_an_outage_originals_go_first_and_a_series_that_is_started_is_finished(simulate, connections):
    day = simulate(connections=connections)
    backlog(day, 6, 10, filtered=True)
    day.run()
    assert [image.derived for _, image in day.stored] == [False] * 60 + [True] * 60 and day.is_in_order()
    for times in (*day.times().values(), *day.times(derived=True).values()):
        assert times[-1] - times[0] == pytest.approx(9 * day.store_s)


def test_an_original_does_not_wait_for_derived_images_that_are_on_their_way(simulate):
    day = simulate(store_s=5)
    for name in "ABCDE":
        day.scan(series(name, 3), filtered=True, comes_from=("pacs",))
    day.scan([Image("urgent")], start_s=2)
    day.run()
    assert day.times()["urgent"] == [day.arrived["urgent"][0] + day.store_s]


def test_a_fresh_studys_derived_images_pass_one_long_series_on_a_spare_connection(simulate):
    day = simulate()
    backlog(day, 1, 100)
    day.scan(series("fresh", 5), filtered=True)
    day.run(for_s=1.5)
    assert len(day.times(derived=True)["fresh"]) == 5


@pytest.mark.parametrize(("connections", "length"), [(1, 20), (4, 20), (1, 300)])
def test_fresh_studies_at_two_thirds_of_the_pace_pass_a_backlog_that_still_moves(simulate, connections, length):
    day = simulate(connections=connections)
    backlog(day, 300 // length, length)
    every_s = day.store_s / connections * 1.5
    for number in range(6):
        day.scan(series(f"fresh{number}", 20), start_s=number * 20 * every_s, every_s=every_s)
    day.run(for_s=120 * every_s + 45 * day.store_s)
    times = day.times()
    for name in (f"fresh{number}" for number in range(6)):
        assert len(times[name]) == 20 and times[name][-1] - day.arrived[name][-1] <= 45 * day.store_s
    assert len(times["old0"]) >= 20 and day.is_in_order()


@pytest.mark.parametrize("connections", [1, 4])
def test_series_that_were_tried_during_a_long_outage_keep_neither_a_fresh_scan_nor_each_other_waiting(
    simulate, connections
):
    day = simulate(connections=connections)
    day.is_off = True
    for number in range(9):
        day.scan(series(f"old{number}", 20), start_s=60 * number, sender=f"CT{number % 3}")
    day.wait(600)
    day.is_off = False
    day.run(until=lambda: day.stored)
    day.scan(series("fresh", 5), start_s=3 * day.store_s)
    day.run()
    times = day.times()
    assert times["fresh"][-1] - day.arrived["fresh"][0] <= 9 * day.store_s
    assert max(each[-1] - each[0] for each in times.values()) <= 1.5 * 20 * day.store_s


def test_the_derived_images_of_scans_since_an_outage_go_before_those_of_other_senders_backlogs(simulate):
    day = simulate(connections=1)
    day.is_off = True
    for number in range(6):
        day.scan(series(f"old{number}", 6), sender=f"NM{number}", filtered=True)
    day.wait(5)
    day.is_off = False
    day.run(until=lambda: day.stored)
    for number in range(3):
        day.scan(series(f"fresh{number}", 2), start_s=0.5 + number / 2, filtered=True)
    day.run()
    assert list(day.times(derived=True))[:3] == ["fresh0", "fresh1", "fresh2"]


def test_fresh_studies_that_never_let_up_do_not_starve_the_backlog(simulate):
    day = simulate(connections=1)
    backlog(day, 10, 10)
    for number in range(30):
        day.scan(series(f"fresh{number}", 10), start_s=number * 0.9)
    day.run(for_s=27)
    assert 20 <= sum(image.series.startswith("old") for _, image in day.stored) <= 60


def test_senders_take_turns_and_a_bulk_transfer_buries_no_other_senders_scan(simulate):
    day = simulate(connections=1)
    day.scan([image for number in range(30) for image in series(f"bulk{number}", 5)], every_s=0.02)
    day.scan(series("gamma", 5), start_s=1, sender="NM1")
    day.run()
    assert day.times()["gamma"][-1] - day.arrived["gamma"][0] <= 25 * day.store_s and day.is_in_order()


@pytest.mark.parametrize("connections", [1, 4])
def test_background_work_delays_a_live_scan_by_no_more_than_the_image_in_hand(simulate, connections):
    day = simulate(connections=connections)
    fetched = [image for number in range(30) for image in series(f"prior{number}", 4)]
    day.scan(fetched, every_s=0.005, filtered=True, background=True, comes_from=("pacs",))
    day.scan(series("live", 10), start_s=0.3, filtered=True)
    day.run(for_s=0.3 + 21.5 * day.store_s)
    assert len(day.times()["live"]) == len(day.times(derived=True)["live"]) == 10
    assert [tally.oldest_at for tally in day.spool.overview.tallies()] == [None]
    day.run()
    assert len(day.stored) == 140 and day.is_in_order()


def test_background_work_may_take_a_quarter_of_the_room_counting_its_derived_images(simulate):
    day = simulate()
    day.receive(*series("live", 10), filtered=True)
    assert day.spool.room.takes_background(0) and not day.spool.room.takes_background(-1)
    day.receive(*series("prior", 10), filtered=True, background=True, comes_from=("pacs",))
    taken = sum(item.stored.size + item.stored.decoded_bytes for item in day.items() if item.stored.background)
    assert day.spool.room.takes_background(4 * taken) and not day.spool.room.takes_background(2.9 * taken)


@pytest.mark.parametrize("dropped", [1, 7])
def test_one_dropped_association_costs_a_slice_neither_its_place_nor_an_alarm(simulate, dropped):
    day = simulate(connections=1)
    day.scan([image for name in "ABC" for image in series(name, 10)])
    errors = {Image("A", dropped): Unavailable("the peer aborted the association")}
    day.answers["pacs"] = lambda image: errors.pop(image, None)
    day.run(until=day.is_down)
    assert [image for _, image in day.stored[:10]] == series("A", 10) and len(day.stored) == 30


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("slow_sender", ["NM1", "CT1"])
def test_slow_filter_work_gets_its_share_of_the_workers_time_and_no_more(simulate, workers, slow_sender):
    day = simulate(workers=workers, filter_s=lambda item: 3 if item.stored.series == "slow" else 0.03)
    day.is_off = True
    day.scan(series("slow", 20), sender=slow_sender, filtered=True, method="paper")
    day.scan(series("quick", 100), start_s=1, every_s=0.05 / workers, filtered=True)
    day.run(for_s=1 + 3 + 2 * 100 * 0.03 / workers + 3 * (workers == 1))
    done = [image.series for _, image in day.filtered]
    assert done.count("quick") == 100 and done.count("slow") >= 2


def steps_of_a_claim(day):
    steps = []
    with day.spool.database.reading() as sql:
        sql.set_progress_handler(lambda: steps.append(1), 1)
        item = day.queues.take("pacs", lambda: Capacity(4))
        sql.set_progress_handler(None, 1)
    with day.queues.holding(item):
        day.queues.delivered(item, archived=False)
    return len(steps)


@pytest.mark.parametrize("per_series", [1, 1000])
def test_a_claim_takes_the_same_few_steps_however_many_images_wait(simulate, per_series):
    day, most = simulate(), []
    for numbers in (range(30), range(30, 300)):
        day.receive(*(Image(f"S{number // per_series}", number) for number in numbers))
        most.append(max(steps_of_a_claim(day) for _ in range(20)))
    assert most[1] <= 1.2 * most[0]
