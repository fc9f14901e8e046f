import anyio
import pytest

from anyretry import Policy, RateLimit, RateLimited
from anyretry.testing import virtual_time
from tests.support.processes import in_thread, python
from tests.support.ways import Script

POLICY = Policy(attempts=9, multiplier=1, max_delay=100)


def test_async_sleeps_overlap_and_end_in_order(loop, retry_clock):
    ended = []

    async def task(delay, failures):
        work = Script(*[ConnectionError] * failures, retry_clock.now)
        ended.append(await POLICY.replace(base_delay=delay).acall(loop.function(work)))

    async def main():
        async with anyio.create_task_group() as group:
            for plan in (10, 1), (1, 3), (4, 2):
                group.start_soon(task, *plan)

    loop.run(main)
    assert ended == [3, 8, 10]


def test_threads_sleeps_add_up(retry_clock):
    policy = POLICY.replace(base_delay=10)
    for call in [in_thread(policy.call, Script(ConnectionError, "ok")) for _ in range(3)]:
        call.result()
    assert retry_clock.now() == 30


def test_a_guard_is_not_left_booked_up_afterwards():
    limited = RateLimit(1, per=60, max_wait=60)(Script("ok"))
    with virtual_time() as clock:
        for _ in range(11):
            limited()
    assert clock.sleeps == pytest.approx([60] * 10)
    with virtual_time() as clock:
        limited()
    assert clock.now() <= 60


def test_real_time_comes_back():
    with virtual_time() as outer, virtual_time() as inner:
        inner.advance(5)
    assert outer.now() == 5
    limited = RateLimit(1, per=60, max_wait=0)(Script("ok"))
    limited()
    with pytest.raises(RateLimited):
        limited()
    POLICY.replace(base_delay=0.001).call(Script(ConnectionError, "ok"))
    assert outer.sleeps == inner.sleeps == []


def test_the_plugin_imports_nothing_until_it_is_used():
    check = "import sys, pytest_anyretry; print({'anyretry', 'wrapt'} & set(sys.modules))"
    assert python("-c", check) == "set()\n"
