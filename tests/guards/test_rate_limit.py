import asyncio
from contextlib import suppress

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import Aborted, CancelToken, Policy, RateLimit, RateLimited, scope
from anyretry.testing import VirtualClock
from examples.servers import wait_until
from tests.support.processes import in_thread
from tests.support.ways import Script


def test_allows_a_burst_and_then_spaces_calls(way):
    clock = VirtualClock()
    policy = Policy(guards=[RateLimit(4, burst=2, clock=clock)])
    assert [way.call(policy, clock.now) for _ in range(4)] == [0, 0, 0.25, 0.5]
    clock.advance(100)
    assert [way.call(policy, clock.now) for _ in range(3)] == [100.5, 100.5, 100.75]


def test_tasks_wait_in_turn_with_one_sleep_each(loop, retry_clock):
    started = []
    note = RateLimit(10)(loop.function(lambda: started.append(retry_clock.now())))

    async def main():
        async with anyio.create_task_group() as group:
            for _ in range(200):
                group.start_soon(note)

    loop.run(main)
    assert started == pytest.approx([n / 10 for n in range(200)], abs=1e-6)
    assert len(retry_clock.sleeps) == 199


@pytest.mark.parametrize(("max_wait", "max_time"), [(1.5, None), (None, 1.5)])
def test_too_long_a_wait_is_refused_at_once_and_costs_no_slot(
    runtime, retry_clock, max_wait, max_time
):
    limit = RateLimit(1, per=2, max_wait=max_wait, name="api")
    runtime.call(limit, Script("ok"))
    with scope(max_time=max_time), pytest.raises(RateLimited, match=r"'api'.*in 2 s") as caught:
        runtime.call(limit, Script("ok"))
    assert (caught.value.retry_after, retry_clock.sleeps) == (pytest.approx(2), [])
    retry_clock.advance(1)
    assert runtime.call(limit, retry_clock.now) == pytest.approx(2)


def test_a_cancelled_wait_gives_its_slot_back(runtime):
    limit, token = RateLimit(1, per=3600), CancelToken()
    runtime.call(limit, Script("ok"))
    with scope(cancel=token):
        call = in_thread(runtime.call, limit, Script("ok"))
        wait_until(lambda: any(latch.sleepers for latch in token._latch.children))
        token.cancel()
        assert isinstance(call.exception(10), Aborted)
    with scope(max_time=1), pytest.raises(RateLimited) as caught:
        runtime.call(limit, Script("ok"))
    assert caught.value.retry_after < 3601


def test_callers_who_time_out_do_not_starve_the_rest(retry_clock):
    served = []

    @RateLimit(10)
    async def request():
        served.append(retry_clock.now())

    async def main():
        tasks = []
        for _ in range(400):  # Twice the rate, each giving up after a second.
            tasks.append(asyncio.create_task(request()))
            await retry_clock.asleep(0.05)
            if len(tasks) > 20:
                tasks.pop(0).cancel()
        for task in tasks:
            task.cancel()

    asyncio.run(main())
    assert 90 <= sum(when > 10 for when in served) <= 101


def test_a_stream_pays_once(runtime, retry_clock):
    def rows():
        yield from "abc"

    stream = RateLimit(1)(runtime.generator(rows))
    assert runtime.drain(stream()) + runtime.drain(stream()) == list("abcabc")
    assert retry_clock.sleeps == pytest.approx([1])


@given(st.integers(1, 5), st.lists(st.sampled_from([0, 0, 0, 1, 2, 3, 4, 30]), min_size=30))
def test_against_a_token_bucket(burst, gaps):
    clock = VirtualClock()
    limited = RateLimit(1, per=0.4, burst=burst, max_wait=0, clock=clock)(Script(True))
    quarters = 4 * burst
    for tenths in gaps:
        clock.advance(tenths / 10)
        quarters = min(quarters + tenths, 4 * burst)
        admitted = False
        with suppress(RateLimited):
            admitted = limited()
        assert admitted == (quarters >= 4)
        quarters -= 4 * admitted
