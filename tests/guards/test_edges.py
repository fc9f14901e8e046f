"""Unusual meetings of guards and callers."""

import itertools
import threading
from contextlib import suppress

import anyio
import httpx
import pytest

from anyretry import (
    AttemptTimeout,
    Bulkhead,
    CircuitBreaker,
    CircuitOpen,
    PerKey,
    Policy,
    RateLimit,
    Timeout,
    is_throttled,
    retrying,
    scope,
)
from anyretry.guards import Gate
from anyretry.testing import VirtualClock, virtual_time
from examples.servers import wait_until
from tests.guards.test_together import by
from tests.support.ways import HTTPError, Script
from tests.support.worlds import Asyncio


@pytest.mark.parametrize("outcome", ["done", ConnectionError])
def test_a_predicate_that_raises_does_not_repeat_the_work(call_way, outcome):
    work, broken = Script(outcome), Script(KeyError)
    policy = Policy(retry_on=(KeyError, lambda error: broken()), retry_on_result=lambda _: broken())
    with pytest.raises(KeyError):
        call_way.call(policy.replace(base_delay=0, guards=[Bulkhead(1)]), work)
    assert work.calls == 1


@pytest.mark.parametrize("history", [[0.85] * 20, [0.1] * 20 + [0.9] * 5, [0.1, 0.5, 0.9] * 7])
def test_a_hang_opens_the_circuit_even_after_slow_successes(world, history):
    latencies = itertools.chain(history, itertools.repeat(1e5))

    async def scenario():
        call = world.guard(CircuitBreaker(window=10), lambda: world.request(next(latencies)))
        world.steadily(by(1, call), 2, 40)

    world.run(scenario)
    assert world.outcomes["CircuitOpen"] > 20


def test_a_hung_stream_that_its_callers_cancel_opens_the_circuit():
    world = Asyncio()

    async def scenario():
        @CircuitBreaker()
        async def rows():
            yield await anyio.sleep_forever()

        async def impatiently():
            with anyio.fail_after(1):
                await anext(rows())

        world.steadily(impatiently, 5, 15)

    world.run(scenario)
    assert world.outcomes["CircuitOpen"] > 20


def test_an_old_stray_timeout_does_not_let_a_batch_open_the_circuit(world):
    async def scenario():
        call = world.guard(breaker := CircuitBreaker(), world.request)
        await call(0.1)
        await world.note(by(1, call), 9)
        await call(0.1)
        await world.sleep(20)
        world.crowd(by(1, lambda: call(9)), 50)
        await world.sleep(2)
        assert breaker.state == "closed"

    world.run(scenario)


def opened(**settings):
    breaker = CircuitBreaker(min_calls=1, clock=(clock := VirtualClock()), **settings)
    with suppress(ConnectionError):
        breaker(Script(ConnectionError))()
    clock.advance(10)
    return breaker


def test_lowering_the_probes_leaves_no_circuit_half_open():
    call = (breaker := opened(probes=3))(Script("ok"))
    call()
    breaker.update(probes=1)
    assert (call(), breaker.state) == ("ok", "closed")


def test_calls_that_nest_through_one_breaker_can_close_it():
    inner = (breaker := opened())(Script("ok"))
    outer = breaker(lambda: inner())
    with pytest.raises(CircuitOpen):
        outer()
    assert (outer(), breaker.state) == ("ok", "closed")


def test_throttling_counts_if_it_is_listed():
    breaker = CircuitBreaker(min_calls=1, failure_on=is_throttled)
    with suppress(HTTPError):
        breaker(Script(HTTPError(429)))()
    assert breaker.state == "open"


def test_a_slow_limit_does_not_stretch_a_bulkheads_max_wait(world):
    async def scenario():
        guards = [RateLimit(1, per=60, burst=10), Bulkhead(1, max_wait=0.5)]
        world.spawn(call := world.guard(retrying(guards=guards), lambda: world.sleep(99)))
        await world.sleep(1)
        start = world.now()
        await world.note(call)
        assert world.now() - start == pytest.approx(0.5)

    world.run(scenario)
    assert world.outcomes == {"BulkheadFull": 1}


def test_a_faster_rate_is_believed_at_once(world):
    async def scenario():
        call = world.guard(limit := RateLimit(1), lambda: world.sleep(0))
        world.crowd(call, 100)
        await world.sleep(0.5)
        limit.update(rate=1000, max_wait=5)
        await world.note(by(5, call))

    world.run(scenario)
    assert world.outcomes == {"ok": 101}


def test_nobody_is_refused_on_an_estimate_that_will_be_refunded(world):
    async def scenario():
        limit = RateLimit(1000, cost=lambda: 500, actual_cost=lambda _: 10)
        world.crowd(by(3, world.guard(limit, lambda: world.sleep(0.001))), 50)

    world.run(scenario)
    assert world.outcomes == {"ok": 50}


@pytest.mark.parametrize("common", [False, True])
def test_a_slow_key_gets_no_quick_one_shed(world, common):
    async def scenario():
        per_key = PerKey(lambda seconds: seconds, lambda key: RateLimit(10))
        guards = [per_key, *[Bulkhead(999)] * common]
        call = world.guard(retrying(guards=guards), world.request)
        for _ in range(40):
            for seconds, deadline in (0.01, 2), (0.01, 2), (8, 60), (8, 60):
                world.spawn(world.note, by(deadline, call), seconds)
            await world.sleep(0.5)

    world.run(scenario)
    assert world.outcomes == {"ok": 160}


def test_an_unwanted_result_is_paid_for_and_a_block_has_none(retry_clock):
    asked = []
    limit = RateLimit(1, actual_cost=lambda result: asked.append(result) or result)
    policy = Policy(base_delay=0, guards=[limit])
    assert policy.replace(retry_on_result=bool).call(Script(50, 0)) == 0
    for attempt in policy:
        with attempt:
            pass
    assert (asked, retry_clock.now()) == ([50, 0], pytest.approx(50))


def test_an_abandoned_threads_late_response_is_closed():
    response, release = httpx.Response(200, stream=httpx.ByteStream(b"")), threading.Event()
    with pytest.raises(AttemptTimeout):
        Timeout(0.01, "abandon")(lambda: release.wait() and response)()
    release.set()
    wait_until(lambda: response.is_closed)


def test_past_the_deadline_no_thread_is_started():
    with scope(max_time=0), pytest.raises(AttemptTimeout) as caught:
        Timeout(9, "abandon")(Script("ok"))()
    assert not caught.value.still_running


def test_a_real_pause_outlasts_virtual_time():
    (limit := RateLimit(1)).pause(900)
    with virtual_time():
        limit.pause(9999)
    assert 800 < limit.snapshot()["paused_for"] <= 900


def test_mistakes_show_no_secrets():
    with pytest.raises(TypeError, match="lambda key"):
        PerKey(id, id).update(build=CircuitBreaker)
    with pytest.raises(TypeError, match="not a str") as caught:
        RateLimit(1, cost=str)(id)("hunter2")
    assert "hunter2" not in str(caught.value)


def test_a_gate_of_your_own_always_has_max_wait():
    (gate := Gate()).update(max_wait="3s")
    assert gate.max_wait == 3
