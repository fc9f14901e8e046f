import time
from contextlib import ExitStack, suppress
from functools import partial

import anyio
import pytest

from anyretry import Aborted, Bulkhead, BulkheadFull, CancelToken, PerKey, Policy, RateLimit
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import Script
from tests.workers.support import (
    Gauge,
    admits,
    callers,
    fill,
    free_places,
    in_cancellable_thread,
    load_on,
    patient,
)

KEY = "anyretry:v1:places:{db}"


def pool(store, limit=3, max_wait=0):
    return Bulkhead(limit, max_wait, name="db", store=store)


def test_workers_share_the_places(runtime, worker):
    first, second = pool(worker()), pool(worker())
    with ExitStack() as held:
        assert fill(first, held) == first.in_flight == 3
        with pytest.raises(BulkheadFull, match="all 3 places"):
            runtime.call(second, Script("ok"))
    wait_until(lambda: free_places(second) == 3)
    assert runtime.call(second, Script("ok")) == "ok"


def test_a_waiter_gets_the_place_that_another_worker_frees(runtime, worker):
    second = pool(worker(), max_wait=None)
    with ExitStack() as held:
        fill(pool(worker()), held)
        waiter = in_thread(runtime.call, second, Script("ok"))
        wait_until(lambda: second.queued)
        time.sleep(0.1)
        assert not waiter.done()
    assert waiter.result(20) == "ok"


def test_max_wait_runs_for_every_waiter_at_once(loop, worker, stack):
    fill(pool(worker()), stack)
    call, refused = pool(worker(), max_wait=0.3)(loop.function(Script("ok"))), []

    async def task():
        with pytest.raises(BulkheadFull):
            await call()
        refused.append(time.monotonic() - began)

    async def main():
        with anyio.fail_after(30):  # One after another, they would take a minute.
            async with anyio.create_task_group() as group:
                for _ in range(200):
                    group.start_soon(task)

    began = time.monotonic()
    loop.run(main)
    assert len(refused) == 200
    assert min(refused) >= 0.29


@pytest.mark.parametrize(("limit", "max_wait"), [(1, None), (6, None), (2, 0)])
def test_the_limit_holds_and_no_worker_starves(limit, max_wait, worker):
    work = Gauge(0.005)

    def job(bulkhead, n):
        with suppress(BulkheadFull):
            bulkhead(work)(n)

    jobs = [partial(job, pool(worker(), limit, max_wait), n) for n in range(4)]
    with callers(*[jobs[0]] * 8):
        wait_until(lambda: work.most == limit)
        with callers(*jobs[1:]):
            wait_until(lambda: all(work.done.count(n) >= 3 for n in range(4)), 60)
    assert work.most == limit


def test_200_waiters_cost_the_server_under_600_commands_a_second(worker, client, stack):
    fill(pool(worker()), stack)
    bulkheads = [pool(worker(), max_wait=None) for _ in range(8)]
    with callers(*[bulkhead(time.time) for bulkhead in bulkheads] * 25):
        wait_until(lambda: sum(bulkhead.queued for bulkhead in bulkheads) == 200)
        wait_until(lambda: client.hlen(KEY) == 9)
        time.sleep(0.2)
        assert 0 < load_on(client, 1.5) < 600


def test_a_lease_is_renewed_while_its_event_loop_is_blocked(loop, worker, client):
    def expiry():
        [row] = client.hvals(KEY)
        return int(row.split()[-1])

    other = pool(worker(), 1)

    @pool(worker(lease=3), 1)
    async def blocked():
        first = expiry()
        wait_until(lambda: expiry() > first)
        return admits(other)

    assert loop.run(blocked) is False


def test_an_emptied_server_learns_of_the_places_again(worker, client):
    waiting = pool(worker(), max_wait=None)
    with ExitStack() as held:
        fill(pool(worker()), held)
        waiter = in_thread(waiting(abs), -1)
        wait_until(lambda: client.hlen(KEY) == 2)
        client.flushall()
        wait_until(lambda: any(row.startswith(b"3 ") for row in client.hvals(KEY)))
        assert not admits(pool(worker()))
        assert not waiter.done()
    assert waiter.result(20) == 1


def test_a_place_for_a_cancelled_call_goes_back(worker, proxy):
    bulkhead, token = pool(worker(patient(proxy.url)), 1), CancelToken()
    assert admits(bulkhead)
    other = pool(worker(), 1)
    wait_until(lambda: admits(other))
    with proxy.holding():
        call = in_cancellable_thread(token, bulkhead(abs), 1)
        wait_until(lambda: bulkhead.queued)
        token.cancel()
        assert isinstance(call.exception(), Aborted)
    time.sleep(0.05)
    wait_until(lambda: admits(other))


def test_calls_that_wait_for_a_limit_leave_the_places_to_others(worker):
    store = worker()
    limit = RateLimit(1, per=3600, name="api", store=store)
    policy = Policy(guards=[limit, pool(store, max_wait=None)])
    other = pool(worker())
    with callers(*[partial(policy.call, time.time)] * 10):
        wait_until(lambda: limit.queued == 10)
        wait_until(lambda: free_places(other) == 3)


def test_a_shared_bulkhead_and_a_shared_limit_hold_together(worker):
    def job(store):
        guards = [RateLimit(200, name="api", store=store), pool(store, 2, None)]
        return partial(Policy(guards=guards).call, work, store)

    work, began, stores = Gauge(0.01), time.monotonic(), [worker() for _ in range(3)]
    with callers(*list(map(job, stores)) * 4):
        wait_until(lambda: all(work.done.count(store) >= 20 for store in stores), 60)
    assert work.most <= 2
    assert len(work.done) <= 200 * (time.monotonic() - began) + 1


def test_update_reaches_waiters(worker, stack):
    fill(pool(worker(), 1), stack)
    bulkhead = pool(worker(), 1, None)
    waiter = in_thread(bulkhead(abs), -1)
    wait_until(lambda: bulkhead.queued)
    bulkhead.update(limit=2)
    assert waiter.result(20) == 1


def test_each_key_has_its_own_shared_places(worker):
    def per_host(store):
        return PerKey(str, lambda host: Bulkhead(1, name=host, store=store))

    first, second = per_host(worker()), per_host(worker())
    assert first(lambda host: [admits(second, "a"), admits(second, "b")])("a") == [False, True]


def test_an_idle_bulkhead_leaves_no_key(worker, client):
    assert free_places(pool(worker())) == 3
    wait_until(lambda: not client.exists(KEY))
