"""Telling an outage from a bad image and from a limit on connections, by the real delivery stage."""

import random

import pytest

from quietscan.daemon.deliver.channel import AlreadyStored, ProcessingFailure, Refused, Unavailable, Unreachable
from quietscan.daemon.deliver.statuses import store_failure, stow_failure
from rig.simulation import Image, series


@pytest.mark.parametrize(
    ("code", "by_c_store", "by_stow"),
    [
        (0x0110, ProcessingFailure, ProcessingFailure),
        (0x0111, AlreadyStored, AlreadyStored),
        (45070, type(None), AlreadyStored),
        (45071, type(None), Unavailable),
        (0xB007, type(None), Refused),
        *((code, Unavailable, Unavailable) for code in (0x0213, 0xA700, 0xA76F, 0xA77A, 0xA7FF)),
        *((code, Refused, Refused) for code in (0x0122, 0xA770, 0xA778, 0xA779, 43264, 43265, 0xC000)),
    ],
)
def test_each_answer_means_what_dcm4chee_and_azure_mean_by_it(code, by_c_store, by_stow):
    assert (type(store_failure(code)), type(stow_failure(code))) == (by_c_store, by_stow)


@pytest.mark.parametrize(("count", "length"), [(1, 1), (1, 20), (20, 1), (5, 10)])
@pytest.mark.parametrize("outage_s", [6, 120])
def test_a_database_that_is_down_holds_nothing_and_is_not_hammered(simulate, count, length, outage_s):
    day = simulate(store_s=0.01)
    day.scan(series("before", 3))
    day.run()
    day.answers["pacs"] = lambda image: store_failure(0x0110)
    for number in range(count):
        day.scan(series(f"S{number}", length))
    day.run(for_s=outage_s)
    assert day.is_down() and len(day.tries) - 3 <= 30 + outage_s / 2
    day.answers["pacs"] = lambda image: None
    day.run(for_s=17)
    assert len(day.stored) == 3 + count * length and not day.is_down()


@pytest.mark.parametrize("seed", range(2))
def test_a_pacs_that_fails_half_of_all_stores_at_random_holds_nothing(simulate, seed):
    day, rng = simulate(), random.Random(seed)
    day.answers["pacs"] = lambda image: store_failure(0x0110) if rng.random() < 0.5 else None
    for number in range(4):
        day.scan(series(f"S{number}", 25), start_s=20 * number, every_s=1)
    day.run(for_s=600)
    assert len(day.stored) == 100


@pytest.mark.parametrize(("status", "held"), [(0x0110, 1), (0xA700, 0)])
def test_one_bad_slice_delays_nothing_and_is_held_only_for_a_processing_failure(simulate, status, held):
    day, bad = simulate(), Image("A", 3)
    day.answers["pacs"] = lambda image: store_failure(status) if image == bad else None
    day.scan([*series("A", 20), *series("B", 20)])
    day.run(for_s=25 * day.store_s)
    assert len(day.stored) == 39
    day.run(for_s=60, until=day.is_down)
    assert not day.is_down() and len(day.items(state="held")) == held and len(day.items()) == 1


def test_a_series_that_always_fails_is_held_in_the_end_and_slows_no_other(simulate):
    day = simulate()
    day.answers["pacs"] = lambda image: store_failure(0x0110) if image.series == "bad" else None
    day.scan(series("bad", 20))
    for number in range(5):
        day.scan(series(f"good{number}", 30), start_s=10 + 60 * number)
    day.run(for_s=600)
    for name, times in day.times().items():
        assert len(times) == 30 and times[-1] - day.arrived[name][0] < 1.2 * 30 * day.store_s
    assert len(day.items(state="held")) == 20


@pytest.mark.parametrize("allowed", [1, 2])
def test_a_pacs_that_turns_away_parallel_stores_loses_little_time_and_raises_no_alarm(simulate, allowed):
    day, ends = simulate(), []

    def answer(image):
        if sum(end > day.clock.now + 1e-9 for end in ends) >= allowed:
            return store_failure(0xA700)
        return ends.append(day.clock.now + day.store_s)

    day.answers["pacs"] = answer
    day.scan([image for name in "ABCD" for image in series(name, 40)])
    day.run(for_s=1.05 * 160 * day.store_s / allowed, until=day.is_down)
    assert len(day.stored) == 160 and day.is_in_order() and len(day.tries) <= 170


def test_retry_after_stops_the_queue_in_plain_sight_and_an_operators_retry_starts_it(simulate):
    day = simulate()
    day.answers["pacs"] = lambda image: Unreachable("HTTP 429", retry_after_s=3600)
    day.receive(Image("A"))
    day.spool.admin.retry(day.items())
    day.wait(600)
    assert len(day.tries) == 1 and day.stages["pacs"].contact.state.retry_at == pytest.approx(day.clock.time() + 3000)
    day.answers.clear()
    day.spool.admin.retry(day.items())
    assert day.wait(1) == [Image("A")] and not day.is_down()


def test_a_backlog_does_not_read_as_failing_once_the_outage_is_over(simulate):
    day = simulate()
    day.answers["pacs"] = lambda image: store_failure(0xA700)
    day.receive(*series("A", 20))
    day.wait(60)
    assert day.spool.overview.failing()
    day.answers.clear()
    day.run(until=lambda: len(day.stored) > 1)
    assert day.items() and not day.spool.overview.failing()


def test_a_claim_is_released_if_dispatching_raises(simulate, monkeypatch):
    day = simulate()
    day.receive(Image("A"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("rig.simulation._Channel.is_ready_for", lambda *_: 1 / 0)
        day.run()
    assert day.run() == [Image("A")]
