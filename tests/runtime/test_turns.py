"""When the event loop polls, sleeps and leaves a gap. The clock is the test's own, so nothing here is timed."""

import types

import gevent
import pytest

from ninep_mcp.runtime import loop_polling, pacing, polling


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0)
    for module in loop_polling, pacing, polling:
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    monkeypatch.setattr(polling, "_not_before", float("-inf"))
    return clock


@pytest.fixture
def looks(clock, monkeypatch):
    """A function that sends a message, and counts the looks for the next if each takes so many seconds."""

    def count(seconds):
        def give_way():
            clock.now += seconds
            made.append(seconds)

        made = []
        monkeypatch.setattr(polling.os, "sched_yield", give_way)
        loop_polling.poll_briefly()
        with gevent.Timeout(20):
            while loop_polling._watcher.active:
                gevent.sleep(0.001)
        return len(made)

    return count


def test_polling_ends_with_its_window(looks):
    assert [looks(polling.WINDOW / 9.5) for _ in range(2)] == [10, 10]


def test_polling_is_left_off_for_a_while_once_another_process_has_kept_the_core(clock, looks):
    assert [looks(0.004), looks(polling.WINDOW / 9.5)] == [1, 0]
    clock.now += polling.FIRST_BACK_OFF
    assert looks(polling.WINDOW / 9.5) == 10


def test_polling_is_left_off_for_longer_while_the_core_stays_busy(clock, looks):
    assert looks(0.004) == 1
    clock.now += polling.FIRST_BACK_OFF
    for _ in range(2):
        assert looks(0.004) == 1
        clock.now += polling.BACK_OFF - 0.01
        assert looks(0.004) == 0
        clock.now += 0.02
    clock.now += 1
    assert looks(0.004) == 1
    clock.now += polling.FIRST_BACK_OFF
    assert looks(polling.WINDOW / 9.5) == 10


@pytest.mark.parametrize(("seconds", "timeouts"), [(polling.WINDOW / 3.5, [0, 0, 0, None]), (0.004, [None])])
def test_the_relay_sleeps_after_the_window_or_once_its_core_is_wanted(clock, monkeypatch, seconds, timeouts):
    def give_way():
        clock.now += seconds

    made = []
    monkeypatch.setattr(polling.os, "sched_yield", give_way)
    polling.await_events(types.SimpleNamespace(poll=lambda timeout=None: made.append(timeout)))
    assert made == timeouts


@pytest.mark.parametrize(("step", "gap"), [(0.001, 0), (0.02, 0.003)])
def test_only_a_step_that_overruns_is_followed_by_a_gap(clock, monkeypatch, step, gap):
    def work():
        for _ in range(3):
            pacing.pause()
            clock.now += step

    delays, schedule = [], pacing._schedule
    monkeypatch.setattr(pacing, "_schedule", lambda delay: (delays.append(delay), schedule(delay)))
    gevent.spawn(work).get(timeout=20)
    assert delays == [0, gap, gap]


@pytest.mark.parametrize(("kept_for", "offers"), [(0.0001, 3), (0.004, 1)])
def test_long_work_offers_its_core_before_each_turn_until_another_process_keeps_it(
    clock, monkeypatch, kept_for, offers
):
    def give_way():
        clock.now += kept_for
        made.append(kept_for)

    made = []
    monkeypatch.setattr(polling.os, "sched_yield", give_way)
    gevent.spawn(lambda: [pacing.pause() for _ in range(3)]).get(timeout=20)
    assert len(made) == offers
