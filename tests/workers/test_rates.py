import itertools
import time
from contextlib import suppress

import anyio
import pytest

from anyretry import Aborted, CancelToken, Hedge, PerKey, Policy, RateLimit, RateLimited, scope
from anyretry.testing import virtual_time
from examples.servers import wait_until
from tests.support.ways import HTTPError, Pause, Script
from tests.workers.support import (
    admits,
    admitted,
    callers,
    commands,
    hourly,
    in_cancellable_thread,
    load_on,
    patient,
)

KEY = "anyretry:v1:rate:{api}"


def booked_ahead(client, key=KEY):
    until = float(client.get(key) or 0) / 1e6
    seconds, micros = client.time()
    return until - seconds - micros / 1e6


def wait_of(limit, *args):
    try:
        limit(Script(None))(*args)
    except RateLimited as error:
        return error.retry_after
    return 0


def test_workers_share_one_limit(runtime, worker):
    first, second = hourly(worker(), burst=3), hourly(worker(), burst=3)
    for limit in first, second, first:
        assert runtime.call(limit, Script("ok")) == "ok"
    with pytest.raises(RateLimited) as caught:
        runtime.call(second, Script("ok"))
    assert 3500 < caught.value.retry_after <= 3600


def test_a_crowd_gets_exactly_the_burst(loop, worker):
    calls = [hourly(worker(), burst=300)(loop.function(Script(1))) for _ in range(2)]
    done = []

    async def task(call):
        with suppress(RateLimited):
            done.append(await call())

    async def main():
        async with anyio.create_task_group() as group:
            for call in calls * 250:
                group.start_soon(task, call)

    loop.run(main)
    wait_until(lambda: loop.run(main) or len(done) >= 300)  # Slots that lapsed are given back.
    assert len(done) == 300


def test_a_long_queue_is_not_all_woken_for_each_few_slots(loop, worker):
    asked = itertools.count()

    class Counting(RateLimit):
        def delay(self, call, now):
            assert next(asked) < 30 * 500
            return super().delay(call, now)

    # A period this short makes slots lapse at once, so the server grants only a few at a time.
    call = Counting(100, per="5ms", name="api", store=worker())(loop.function(work := Script(1)))

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(500):
                group.start_soon(call)

    loop.run(main)
    assert work.calls == 500


@pytest.mark.parametrize("is_shared", [True, False])
def test_busy_tasks_do_not_go_on_queueing_at_a_limit_that_has_room(is_shared, loop, worker):
    limit = RateLimit(1e9, burst=10**9, name="api", store=worker() if is_shared else None)
    unqueued = itertools.count()

    @limit
    async def call():
        await anyio.sleep(0)
        return 0 if limit.queued else next(unqueued)

    async def task():
        while await call() < 1000:
            pass

    async def main():
        limit.pause(0.05)
        with anyio.fail_after(60):
            async with anyio.create_task_group() as group:
                for _ in range(100):
                    group.start_soon(task)

    loop.run(main)


def test_a_tight_loop_needs_few_round_trips(worker, client):
    call = RateLimit(1e9, burst=10**9, name="api", store=worker())(abs)
    assert sum(map(call, range(20_000))) == 199_990_000
    assert client.info("commandstats")["cmdstat_eval"]["calls"] < 2000


def test_a_queue_books_under_a_second_ahead_and_a_cancel_frees_it(loop, worker, client):
    limit = RateLimit(10, name="api", store=worker())
    call, ahead = limit(loop.function(work := Script("ok"))), []

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(1000):
                group.start_soon(call)
            while work.calls < 5:
                await anyio.sleep(0.01)
                ahead.append(booked_ahead(client))
            assert limit.queued > 500
            group.cancel_scope.cancel()

    loop.run(main)
    assert max(ahead) <= 1
    assert RateLimit(10, max_wait=1, name="api", store=worker())(abs)(-1) == 1


@pytest.mark.parametrize("taker", ["the same worker", "another", "another, after its own call"])
def test_slots_for_cancelled_calls_are_not_lost(taker, worker, proxy):
    limit = hourly(worker(patient(proxy.url)), burst=4)
    other = limit if taker == "the same worker" else hourly(worker(), burst=4)
    assert admits(limit)
    token = CancelToken()
    with proxy.holding():
        calls = [in_cancellable_thread(token, limit(abs), 1) for _ in range(3)]
        wait_until(lambda: limit.queued == 3)
        token.cancel()
        assert {type(call.exception()) for call in calls} == {Aborted}
        taken = [admits(other)] if "own call" in taker else []
    wait_until(lambda: taken.append(admits(other)) or sum(taken) >= 2 + ("own" not in taker))
    assert sum(taken) + admitted(other) <= 3


def test_no_worker_starves_behind_a_deep_queue(worker):
    limits = [RateLimit(40, name="api", store=worker()) for _ in range(4)]
    starts, began = [], time.monotonic()

    def job(n):
        return lambda: limits[n](starts.append)(n)

    with callers(*[job(0)] * 60, job(1), job(2), job(3)):
        wait_until(lambda: all(starts.count(n) >= 3 for n in range(4)))
    assert len(starts) <= 40 * (time.monotonic() - began) + 1


def test_a_slot_that_has_lapsed_is_not_used(worker, client):
    """The calls are held up after their slots have come, as a stalled event loop would do."""
    limit, starts = RateLimit(20, name="api", store=worker()), []

    @limit
    async def call():
        starts.append(time.monotonic())
        if len(starts) == 1:
            time.sleep(0.4)
            starts[0] = time.monotonic()

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(8):
                group.start_soon(call)

    anyio.run(main)
    assert starts[-1] - starts[0] >= 6 / 20 - 0.03


def test_an_event_loop_that_is_always_late_still_gets_its_slots(loop, worker):
    call = RateLimit(100, name="api", store=worker())(loop.function(Script("ok")))

    async def hog():
        while True:
            time.sleep(0.04)
            await anyio.sleep(0)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(hog)
            assert [await call(), await call()] == ["ok", "ok"]
            group.cancel_scope.cancel()

    loop.run(main)


def test_two_shared_limits_both_hold(worker):
    def policy(store):
        calls = RateLimit(100, name="calls", store=store)
        return Policy(guards=[calls, RateLimit(500, cost=abs, name="tokens", store=store)])

    policies, costs, began = [policy(worker()) for _ in range(2)], [], time.monotonic()
    jobs = [
        lambda p=policy, c=cost: p.call(costs.append, c) for policy in policies for cost in (1, 9)
    ]
    with callers(*jobs * 2):
        wait_until(lambda: len(costs) >= 100 and costs.count(9) >= 20)
    seconds = time.monotonic() - began
    assert len(costs) <= 100 * seconds + 1
    assert sum(costs) <= 500 * seconds + 9


def test_a_looser_limit_is_not_booked_far_ahead_of_a_tighter_one(worker, client):
    store, starts, ahead = worker(), [], []
    loose, tight = (RateLimit(rate, name=str(rate), store=store) for rate in (60, 50))
    with callers(*[lambda: Policy(guards=[loose, tight]).call(starts.append, 1)] * 30):
        wait_until(
            lambda: ahead.append(booked_ahead(client, "anyretry:v1:rate:{60}")) or len(starts) > 30
        )
    assert max(ahead) < 0.1  # Slots that it booked for the whole queue would lapse.


def test_costs_are_shared(runtime, worker):
    first, second = (hourly(worker(), burst=100, cost=lambda n: n) for _ in range(2))
    for limit, cost in (first, 60), (second, 0), (second, 39), (first, 500):
        assert runtime.call(limit, Script("ok"), cost) == "ok"
    assert wait_of(second, 1) == pytest.approx(500 * 3600, abs=100)


@pytest.mark.parametrize(("actual", "left"), [(10, 90), (80, 20), (0, 100), (None, 50)])
def test_actual_cost_is_settled_for_everybody(actual, left, worker, client):
    limit = hourly(worker(), burst=100, cost=lambda: 50, actual_cost=lambda result: actual)
    assert admits(limit)
    wait_until(lambda: abs(booked_ahead(client) / 3600 - (1 - left)) < 0.1)
    assert admitted(hourly(worker(), burst=100)) == left


def test_a_throttled_call_pauses_every_worker_and_its_refund_does_not_undo_that(worker):
    def limit():
        return RateLimit(1, burst=500, max_wait=0, cost=lambda: 100, name="api", store=worker())

    first, second = limit(), RateLimit(1, burst=500, max_wait=0, name="api", store=worker())
    with pytest.raises(HTTPError):
        first(Script(HTTPError(429, Retry_After="50")))()
    assert 20 < wait_of(first) <= 60
    wait_until(lambda: wait_of(second) > 20)
    assert wait_of(limit()) <= 60


def test_a_pause_stops_a_worker_that_holds_slots(worker, client):
    limit, starts = RateLimit(100, name="api", store=worker()), []
    with callers(*[lambda: limit(starts.append)(1)] * 50):
        wait_until(lambda: len(starts) > 10)
        RateLimit(100, name="api", store=worker()).pause("1h")
        wait_until(lambda: booked_ahead(client) > 3000)
        before = len(starts)
        wait_until(lambda: limit.snapshot()["paused_for"] > 3000)
        assert len(starts) - before <= 100  # A second's worth.
        limit.reset()
        before = len(starts)
        wait_until(lambda: len(starts) > before + 50)


def test_reset_and_update(worker):
    first, second = hourly(worker()), hourly(worker())
    assert [admits(first), admits(second)] == [True, False]
    second.reset()
    second.update(burst=3)
    assert admitted(second) == 3
    assert not admits(first)


def test_each_key_has_its_own_shared_limit(worker):
    def per_tenant(store):
        return PerKey(str, lambda tenant: hourly(store, f"tenant {tenant}", burst=2))

    guards = itertools.cycle([per_tenant(worker()), per_tenant(worker())])
    assert [admits(next(guards), tenant) for tenant in "aaabbb"] == [True, True, False] * 2


def test_idle_limits_cost_the_server_nothing(worker, client):
    store = worker()
    limits = [RateLimit(1000, name=str(n), store=store) for n in range(200)]
    assert all(admits(limit) for limit in limits for _ in range(2))
    assert commands(client) > 200
    wait_until(lambda: not client.keys("*:claims:*") and load_on(client, 1) <= 20)


def test_a_higher_priority_goes_first(loop, worker):
    limit, order = RateLimit(200, name="api", store=worker()), []
    call = limit(loop.function(order.append))

    async def task(priority):
        with scope(priority=priority):
            await call(priority)

    async def main():
        limit.pause(600)
        async with anyio.create_task_group() as group:
            for priority in [0, 2, 1] * 3:
                group.start_soon(task, priority)
            while limit.queued < 9:
                await anyio.sleep(0.001)
            limit.reset()

    loop.run(main)
    assert order == sorted(order, reverse=True)


@pytest.mark.parametrize(("burst", "copies"), [(1, 1), (2, 2)])
def test_a_hedge_starts_a_copy_only_if_a_slot_is_free(burst, copies, loop, worker):
    work = Script(Pause(0.3 if burst == 1 else 60), "ok")
    limit = RateLimit(1, per=3600, burst=burst, name="api", store=worker())
    loop.run(Policy(guards=[Hedge(0.01), limit]).acall, loop.function(work))
    assert work.calls == copies


def test_virtual_time_hangs_nothing(worker):
    call = RateLimit(50, name="api", store=worker())(abs)
    with virtual_time():
        assert [call(-1) for _ in range(3)] == [1] * 3
