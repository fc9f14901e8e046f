import asyncio
import contextvars
import pickle
import threading
import time

import anyio
import pytest

from anyretry import (
    AttemptTimeout,
    Bulkhead,
    BulkheadFull,
    CircuitBreaker,
    Hedge,
    Policy,
    RateLimit,
    Timeout,
    attempt_number,
    retrying,
    scope,
    time_left,
)
from anyretry.testing import VirtualClock
from examples.servers import wait_until
from tests.support.ways import Pause, Script, story
from tests.support.worlds import Asyncio

request_id = contextvars.ContextVar("request_id")


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def hang(runtime, release):
    """Work that lasts as long as the test does."""
    return lambda: Pause(3600) if runtime.is_async else release.wait()


def test_a_slow_attempt_times_out_and_is_retried(call_way, events, hang):
    timeout = Timeout(0.01, sync="abandon")
    policy = Policy(
        base_delay=0, guards=[timeout], before_retry=lambda _: timeout.update(seconds=60)
    )

    def work():
        return hang() if attempt_number() == 1 else (request_id.get(), time_left())

    def run():
        request_id.set(7)
        return call_way.call(policy, work)

    seen, left = contextvars.copy_context().run(run)
    assert seen == 7
    assert 0 < left <= 60
    assert story(events) == ["timeout", "retry", "recovered"]


def test_other_errors_come_out_as_they_are(runtime):
    error = TimeoutError("the client's own")
    with pytest.raises(TimeoutError) as caught:
        runtime.call(Timeout(60, sync="abandon"), Script(error))
    assert caught.value is error


@pytest.mark.parametrize(
    ("seconds", "max_time", "state"), [(0.01, 60, "open"), (60, 0.01, "closed")]
)
def test_a_deadline_shortens_it_but_leaves_no_verdict(runtime, hang, seconds, max_time, state):
    breaker = CircuitBreaker(min_calls=1)
    guards = [breaker, Timeout(seconds, sync="abandon")]
    with scope(max_time=max_time), pytest.raises(AttemptTimeout):
        runtime.call(retrying(attempts=1, guards=guards), hang)
    assert breaker.state == state


def test_clean_up_that_converts_the_cancellation_is_still_a_timeout(loop, events):
    @retrying(attempts=2, base_delay=0, guards=[Timeout(0.01)])
    async def call():
        try:
            await anyio.sleep_forever()
        finally:
            raise KeyError

    with pytest.raises(AttemptTimeout):
        loop.run(call)
    assert story(events) == ["timeout", "retry", "timeout", "exhausted"]


def test_asyncio_clean_up_can_await():
    closed = []

    @Timeout(0.01)
    async def call():
        try:
            await asyncio.sleep(3600)
        finally:
            closed.append(await asyncio.sleep(0.01, "closed"))

    with pytest.raises(AttemptTimeout):
        asyncio.run(call())
    assert closed == ["closed"]


def test_a_late_result_is_kept(runtime):
    blocking = lambda: time.sleep(0.02) or time_left()  # noqa: E731
    assert runtime.call(Timeout(0.001, sync="cooperative"), blocking) == 0


def test_stays_on_real_time(loop, retry_clock):
    work = Script(lambda: retry_clock.advance(99) or Pause(0.01, lambda: "ok"))
    assert loop.call(Timeout(60), work) == "ok"


def test_sync_code_must_say_how():
    with pytest.raises(TypeError, match="sync='cooperative'"):
        retrying(guards=[Timeout(1)])(id)


@pytest.mark.parametrize(
    "arrange",
    [
        lambda first, second, fn: retrying(attempts=1, guards=[first, second])(fn),
        lambda first, second, fn: retrying(attempts=1, guards=[second, first])(fn),
        lambda first, second, fn: first(second(fn)),
        lambda first, second, fn: first(retrying(attempts=1)(second(fn))),
    ],
)
def test_an_abandoned_thread_keeps_its_place_but_fails_at_once(arrange, release):
    bulkhead, breaker = Bulkhead(1), CircuitBreaker(min_calls=1)
    call = breaker(arrange(bulkhead, Timeout(0.01, sync="abandon"), release.wait))
    with pytest.raises(AttemptTimeout) as caught:
        call()
    assert (bulkhead.in_flight, breaker.state) == (1, "open")
    assert pickle.loads(pickle.dumps(caught.value)).still_running
    release.set()
    wait_until(lambda: bulkhead.in_flight == 0)


def test_only_so_many_threads_are_abandoned(release):
    timeout = Timeout(0.01, sync="abandon", max_abandoned=2)
    limit = RateLimit(1, per=3600, burst=3, max_wait=0)
    call = limit(timeout(release.wait))
    for error in AttemptTimeout, AttemptTimeout, BulkheadFull, BulkheadFull:
        with pytest.raises(error):
            call()
    release.set()
    wait_until(lambda: timeout.snapshot()["abandoned"] == 0)
    timeout.update(seconds=60)
    assert call()  # The refused calls took no slot.


@pytest.mark.parametrize("listed", [False, True])
def test_on_an_async_generator_it_bounds_each_item_but_not_the_consumer(simulated, listed):
    timeout, got = Timeout(1), []

    async def rows():
        for seconds in 0.8, 0.9, 1.1:
            await anyio.sleep(seconds)
            yield seconds

    async def main():
        async for row in (retrying(guards=[timeout]) if listed else timeout)(rows)():
            got.append(row)
            await anyio.sleep(5)

    with pytest.raises(AttemptTimeout):
        simulated.run(main)
    assert got == [0.8, 0.9]


def test_a_stream_that_stalls_is_resumed(simulated):
    @retrying(base_delay=0, guards=[Timeout(0.02)], resume=lambda last: {"start": last + 1})
    async def rows(start=0):
        yield start
        if start < 3:
            await anyio.sleep_forever()

    assert simulated.drain(rows()) == [0, 1, 2, 3]


def test_of_two_the_shorter_is_the_backends_fault(simulated, arrange):
    breaker = CircuitBreaker(min_calls=1, clock=VirtualClock())
    guards = [breaker, Timeout(1, name="short"), Timeout(60)]
    with pytest.raises(AttemptTimeout, match="'short'") as caught:
        simulated.call(arrange(guards, attempts=1), Script(Pause(3600)))
    assert (breaker.state, caught.value.by_deadline) == ("open", False)


def test_a_cooperative_one_does_not_make_a_longer_one_abandon_the_work(arrange):
    guards = [Timeout(0.001, sync="cooperative"), Timeout(60, sync="abandon")]
    assert arrange(guards, attempts=1)(lambda: time.sleep(0.02) or time_left())() == 0


def test_an_iterator_that_an_abandoned_thread_may_yet_read_is_not_sent_again(events, release):
    with pytest.raises(AttemptTimeout):
        policy = Policy(guards=[Timeout(0.01, sync="abandon")])
        policy.call(lambda rows: release.wait(), (n for n in range(9)))
    assert story(events) == ["timeout", "spent_argument"]


def test_a_cancel_scope_that_fires_just_after_it_still_catches_its_cancellation():
    world, caught = Asyncio(), []

    @Timeout(1)
    @Hedge(60)
    async def call():
        world.stall(3)  # So that both timers are due.
        await asyncio.sleep(3600)

    async def scenario():
        with anyio.move_on_after(2) as cancel_scope:
            await call()
        caught.append(cancel_scope.cancelled_caught)

    world.run(scenario)
    assert caught == [True]


def test_a_stream_is_timed_while_it_handles_an_error_that_was_thrown_in(simulated):
    @Timeout(1)
    async def rows():
        try:
            yield 1
        except KeyError:
            await anyio.sleep(2)
            yield 2

    async def throw(reader):
        await anext(reader)
        await reader.athrow(KeyError())

    with pytest.raises(AttemptTimeout):
        simulated.consume(throw, rows())
