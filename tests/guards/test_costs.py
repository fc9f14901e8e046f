"""A rate limit's pauses and costs."""

import itertools
import math
from contextlib import suppress

import pytest

from anyretry import Bulkhead, Policy, RateLimit, RateLimited, retrying
from tests.support.ways import HTTPError, Response, Script


def waits(clock, call, *arguments):
    """Make calls in turn, and give the time that each had to wait."""
    times = [clock.now()]
    for argument in arguments:
        with suppress(HTTPError):
            call(argument)
        times.append(clock.now())
    return pytest.approx([end - start for start, end in itertools.pairwise(times)], abs=1e-3)


def test_one_throttled_call_pauses_everybody(world, arrange):
    starts = []

    async def backend():
        starts.append(world.now())
        await world.sleep(0.01)
        if len(starts) == 3:
            raise HTTPError(429, retry_after=7)

    async def scenario():
        world.crowd(world.guard(arrange([RateLimit(10)]), backend), 20)

    world.run(scenario)
    assert world.outcomes == {"ok": 20}
    assert starts[3] - starts[2] == pytest.approx(7.01)
    assert starts[4] - starts[3] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("settings", "outcome", "pause"),
    [
        ({}, HTTPError(429, retry_after=7), 7),
        ({}, Response(429, retry_after=7), 7),
        ({}, HTTPError(403, retry_after=7), 7),
        ({}, HTTPError(429), 0),
        ({}, HTTPError(503, retry_after=7), 0),
        ({}, HTTPError(429, retry_after=9999), 60),
        ({"max_delay": 1}, HTTPError(429, retry_after=7), 7),
        ({"max_hint": 300}, HTTPError(429, retry_after=9999), 300),
        ({"retry_on": KeyError}, HTTPError(429, retry_after=7), 7),
        ({"delay_hint": lambda error: 3}, HTTPError(429), 3),
        ({"delay_hint": None}, HTTPError(429, retry_after=7), 0),
    ],
)
def test_how_long_the_pause_is(runtime, retry_clock, settings, outcome, pause):
    limit = RateLimit(1e6)
    with suppress(HTTPError):
        runtime.call(retrying(attempts=1, guards=[limit], **settings), Script(outcome))
    assert runtime.call(limit, retry_clock.now) == pytest.approx(pause, abs=1e-3)


def test_with_no_policy_a_pause_is_a_minute_at_most(retry_clock):
    call = RateLimit(1e6)(Script(HTTPError(429, retry_after=9999), "ok"))
    assert waits(retry_clock, call, 0, 0) == [0, 60]


def test_a_pause_by_hand_has_any_length_and_is_never_shortened(retry_clock):
    limit = RateLimit(10, max_wait=60)
    limit.pause("2h")
    limit.pause(1)
    with pytest.raises(RateLimited, match="paused") as caught:
        limit(id)(1)
    assert caught.value.retry_after == pytest.approx(7200)


def test_each_call_waits_for_those_before_it_to_be_paid_for(call_way, retry_clock):
    policy = Policy(guards=[RateLimit(100, burst=50, cost=lambda *args: args[-1])])
    call = lambda size: call_way.call(policy, Script("ok"), size)  # noqa: E731
    assert waits(retry_clock, call, 40, 1000, 0, 0, 10, 1) == [0, 0, 9.91, 0, 0, 0.1]


@pytest.mark.parametrize(
    ("actual", "expected"), [(None, [0, 10, 10]), (30, [0, 3, 3]), (500, [0, 50, 50]), (0, [0] * 3)]
)
def test_the_actual_cost_settles_the_difference(retry_clock, actual, expected):
    limit = RateLimit(10, cost=lambda _: 100, actual_cost=lambda result: result)
    assert waits(retry_clock, limit(lambda result: result), *[actual] * 3) == expected


def test_a_refund_lifts_it_no_higher_than_its_burst(retry_clock):
    limit = RateLimit(1, burst=2, cost=lambda size: size, actual_cost=lambda size: min(size, 1))
    call = limit(lambda size: retry_clock.advance(2000 * (size > 1)) or size)
    assert waits(retry_clock, call, 1000, 1, 1, 1) == [2000, 0, 0, 1]


def test_a_refund_wakes_the_queue(world):
    ends = []

    async def scenario():
        limit = RateLimit(1, cost=lambda: 1000, actual_cost=lambda _: 1)
        call, start = world.guard(limit, lambda: world.sleep(2)), world.now()
        world.crowd(call, 2)
        await world.sleep(0.1)
        await call()
        ends.append(world.now() - start)

    world.run(scenario)
    assert ends[0] < 7


@pytest.mark.parametrize(("headers", "wait"), [({"retry_after": 2}, 2), ({}, 10)])
def test_a_throttled_call_is_refunded_only_along_with_a_pause(retry_clock, headers, wait):
    call = RateLimit(10, cost=lambda _: 100)(Script(HTTPError(429, **headers), "ok"))
    assert waits(retry_clock, call, 0, 0) == [0, wait]


def test_a_cost_can_be_added_while_it_runs(retry_clock):
    call = (limit := RateLimit(10))(abs)
    call(0)
    limit.update(cost=abs)
    assert waits(retry_clock, call, 50, 0) == [0.1, 5]


@pytest.mark.parametrize(
    ("cost", "error"),
    [
        (-1, ValueError),
        (math.nan, ValueError),
        (math.inf, ValueError),
        ("9", TypeError),
        (None, TypeError),
        (ConnectionError, ConnectionError),
    ],
)
def test_a_bad_cost_fails_that_call_and_changes_nothing(call_way, retry_clock, cost, error):
    bulkhead, work = Bulkhead(1), Script("ok")
    policy = Policy(guards=[bulkhead, RateLimit(1, cost=Script(cost, 1), name="api")])
    with pytest.raises(error) as caught:
        call_way.call(policy, work)
    assert "the cost of RateLimit 'api'" in caught.value.__notes__[0]
    assert (work.calls, bulkhead.in_flight) == (0, 0)
    assert (call_way.call(policy, work), retry_clock.sleeps) == ("ok", [])


@pytest.mark.parametrize("actual", [-1, math.nan, "hunter2", KeyError("hunter2")])
def test_a_bad_actual_cost_does_not_lose_the_result(retry_clock, caplog, actual):
    call = RateLimit(1, cost=lambda: 5, actual_cost=Script(actual))(Script("paid for"))
    assert [call(), call(), retry_clock.now()] == ["paid for", "paid for", pytest.approx(5)]
    assert "actual_cost failed" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_resumed_stream_pays_for_its_new_arguments(runtime, retry_clock):
    def rows(count):
        yield count
        if count > 1:
            raise ConnectionError

    costs = []
    limit = RateLimit(1, cost=lambda count: costs.append(count) or count)
    decorate = retrying(base_delay=0, guards=[limit], resume=lambda last: {"count": last - 1})
    assert runtime.drain(decorate(runtime.generator(rows))(3)) == costs == [3, 2, 1]


def test_a_block_has_no_arguments_to_cost():
    with pytest.raises(TypeError, match=r"cost.*a block"):
        iter(Policy(guards=[RateLimit(1, cost=len)]))
