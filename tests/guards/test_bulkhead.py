import asyncio
import contextlib
import gc

import anyio
import pytest

from anyretry import Aborted, Bulkhead, BulkheadFull, CancelToken, PerKey, Policy, retrying, scope
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import Runtime, Script
from tests.support.worlds import Threads


def holding(bulkhead):
    @contextlib.contextmanager
    @bulkhead
    def hold():
        yield

    return hold()


@pytest.mark.parametrize(("max_wait", "max_time"), [(0, None), (0.01, None), (None, 0.01)])
def test_a_full_bulkhead_rejects(way, max_wait, max_time):
    bulkhead = Bulkhead(1, max_wait, name="db")
    policy = Policy(guards=[bulkhead])
    with holding(bulkhead), scope(max_time=max_time), pytest.raises(BulkheadFull, match="'db'"):
        way.call(policy, Script("ok"))
    assert way.call(policy, lambda: bulkhead.in_flight) == 1
    assert bulkhead.in_flight == 0


def test_first_come_first_served_across_runtimes():
    bulkhead, order, calls = Bulkhead(1, None), [], []
    with holding(bulkhead):
        for n, name in enumerate(["trio", "sync", "asyncio"] * 2):
            calls.append(in_thread(Runtime(name).call, bulkhead, order.append, n))
            wait_until(lambda n=n: bulkhead.queued == n + 1)
    for call in calls:
        call.result(10)
    assert order == list(range(6))


def test_no_place_is_held_through_a_backoff(way):
    bulkhead, seen = Bulkhead(1), []
    hook = lambda event: seen.append(bulkhead.in_flight)  # noqa: E731
    way.call(Policy(base_delay=0, guards=[bulkhead], before_retry=hook), Script(TimeoutError, 1))
    assert seen == [0]


def test_a_token_ends_the_wait(way):
    bulkhead, token = Bulkhead(1, None), CancelToken()
    with holding(bulkhead):
        call = in_thread(way.call, Policy(guards=[bulkhead], cancel=token), Script("ok"))
        wait_until(lambda: bulkhead.queued)
        token.cancel()
        assert isinstance(call.exception(10), Aborted)
    assert bulkhead.in_flight == bulkhead.queued == 0


def test_a_waiter_cancelled_as_it_is_granted_passes_its_place_on(simulated):
    bulkhead = Bulkhead(1, None)

    async def main():
        async with anyio.create_task_group() as group, anyio.create_task_group() as first:
            with holding(bulkhead):
                first.start_soon(bulkhead(anyio.sleep_forever))
                await anyio.sleep(1)
                group.start_soon(bulkhead(anyio.sleep), 1)
                await anyio.sleep(1)
                granted = anyio.current_time()
                first.cancel_scope.cancel()
        return anyio.current_time() - granted

    assert simulated.run(main) == pytest.approx(1)
    assert bulkhead.in_flight == 0


def test_a_sync_call_inside_a_loop_does_not_wait_for_that_loops_tasks(loop):
    bulkhead = Bulkhead(1, None)

    async def main():
        async with anyio.create_task_group() as group:
            with holding(bulkhead):
                group.start_soon(bulkhead(anyio.sleep), 0)
                await anyio.wait_all_tasks_blocked()
            return bulkhead(lambda: bulkhead.queued)()

    assert loop.run(main) == 1
    assert bulkhead.in_flight == bulkhead.queued == 0


def test_a_waiter_whose_loop_has_closed_is_passed_over():
    bulkhead, loop = Bulkhead(1, None), asyncio.new_event_loop()
    waiter = bulkhead(asyncio.sleep)(0)

    async def start():
        waiter.send(None)

    with holding(bulkhead):
        loop.run_until_complete(start())
        loop.close()
    assert bulkhead(lambda: bulkhead.in_flight)() == 1
    waiter.close()
    assert bulkhead.in_flight == bulkhead.queued == 0


def test_whoever_becomes_next_in_line_passes_over_a_closed_loop_too():
    world, bulkhead, token = Threads(), Bulkhead(1, None), CancelToken()
    per_key = PerKey(lambda *_: 0, lambda key: bulkhead)
    waiter = per_key(asyncio.sleep)(0)

    async def start():
        waiter.send(None)

    async def scenario():
        call = world.guard(per_key, lambda: world.sleep(1))
        with holding(bulkhead):
            asyncio.run(start())
            world.crowd(world.guard(retrying(cancel=token), call), 1)
            world.crowd(call, 1)
            await world.sleep(1)
            token.cancel()
            await world.sleep(1)

    with contextlib.closing(waiter):
        world.run(scenario)
    assert world.outcomes == {"Aborted": 1, "ok": 1}


@pytest.mark.parametrize("listed", [False, True])
def test_covers_a_streams_whole_iteration(runtime, listed):
    bulkhead = Bulkhead(1)

    def rows():
        yield from range(9)

    async def stop_early(reader):
        seen = [bulkhead.in_flight, await anext(reader), bulkhead.in_flight]
        await reader.aclose()
        return seen

    stream = (retrying(guards=[bulkhead]) if listed else bulkhead)(runtime.generator(rows))
    assert runtime.consume(stop_early, stream()) == [0, 0, 1]
    assert bulkhead.in_flight == 0


def test_the_collector_can_return_a_place_while_the_lock_is_held():
    bulkhead = Bulkhead(1, None)
    cycle = [holding(bulkhead)]
    cycle[0].__enter__()
    cycle.append(cycle)
    call = in_thread(bulkhead(Script("ok")))
    wait_until(lambda: bulkhead.queued)
    with bulkhead._joint.lock:
        del cycle
        gc.collect()
    assert call.result(10) == "ok"
