import asyncio
import contextlib
import pickle
from concurrent.futures import wait

import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import AdaptiveBulkhead, BulkheadFull, Policy, Timeout, scope, time_left
from anyretry._guards.adaptive_bulkhead.capacity import Capacity
from examples.servers import wait_until
from tests.support.backends import Workers, keep_busy
from tests.support.processes import in_thread
from tests.support.simulation import now, simulate
from tests.support.ways import HTTPError, Response, Runtime, Script


def holding(guard):
    @contextlib.contextmanager
    @guard
    def hold():
        yield

    return hold()


async def settle(backend, call, seconds=20, callers=50):
    await keep_busy(call, callers, seconds / 2)
    backend.start_counting()
    await keep_busy(call, callers, seconds)


class ReadTimeout(Exception):
    """Named as clients name theirs, and like most of them, no TimeoutError."""


def wrapped(error):
    (outer := RuntimeError()).__cause__ = error
    return outer


@pytest.mark.parametrize(
    "settings",
    [
        {"count": 1, "work": "even"},
        {"count": 3, "work": "even"},
        {"count": 4, "work": "even", "room": 12},
        {"count": 15, "work": "even"},
        {"count": 15, "work": "exponential"},
        {"count": 15, "work": "two speeds"},
        {"count": 15, "room": 18},
        {"count": 15, "faults": 0.05},
        {"count": 15, "faults": 0.15, "work": "even"},
    ],
    ids=str,
)
def test_finds_the_capacity(settings):
    async def main():
        backend = Workers(**settings)
        seconds = 300 / settings["count"]
        await settle(backend, AdaptiveBulkhead()(backend.__call__), seconds)
        assert backend.used() > 0.88
        assert backend.slowdown() < 1.8
        assert backend.failed() < backend.faults + 0.05

    simulate(main())


def test_follows_a_backend_that_shrinks_slows_and_grows():
    async def main():
        backend = Workers(10, "even")
        call = AdaptiveBulkhead()(backend.__call__)
        for count, backend.mean in (10, 0.1), (4, 0.1), (4, 0.3), (12, 0.3):
            backend.change_to(count)
            await settle(backend, call, 200 * backend.mean)
            assert backend.used() > 0.8
            assert backend.slowdown() < 1.8

    simulate(main())


def test_recovers_from_an_outage():
    async def main():
        backend, guard = Workers(15, "even"), AdaptiveBulkhead(min_limit=2)
        call = guard(backend.__call__)
        await keep_busy(call, 50, 5)
        backend.faults = 1
        await keep_busy(call, 50, 5)
        assert guard.limit == 2
        backend.faults = 0
        await settle(backend, call)
        assert backend.used() > 0.9

    simulate(main())


def test_grows_only_while_it_is_used_and_only_to_max_limit():
    async def main():
        guard = AdaptiveBulkhead(max_limit=50)
        call, first = guard(asyncio.sleep), guard.limit
        for latency in 0.1, 1, 0.1, 3:
            await keep_busy(lambda latency=latency: call(latency), 1, 700 * latency)
            assert guard.limit == first
        await keep_busy(lambda: call(3), 100, 60)
        assert guard.limit == 50

    simulate(main())


@pytest.mark.parametrize(
    ("outcome", "is_overload"),
    [
        (HTTPError(503), True),
        (Response(504), True),
        (TimeoutError(), True),
        (wrapped(ReadTimeout()), True),
        (wrapped(HTTPError(529)), True),
        (HTTPError(429), False),
        (Response(429, retry_after="1"), False),
        (HTTPError(500), False),
        (Response(404), False),
        (KeyError(), False),
    ],
    ids=lambda value: getattr(value, "status_code", repr(value)),
)
def test_only_timeouts_and_503s_cost_places(runtime, outcome, is_overload):
    guard = AdaptiveBulkhead()
    first, call = guard.limit, guard(runtime.function(Script(outcome)))
    for _ in range(30):
        with contextlib.suppress(type(outcome) if isinstance(outcome, Exception) else ()):
            runtime.run(call)
    assert (guard.limit, guard.in_flight) == (1 if is_overload else first, 0)


def test_quick_errors_do_not_pass_for_the_baseline():
    async def main():
        backend, turns = Workers(15, "even"), iter(range(10**9))

        @AdaptiveBulkhead()
        async def fetch():
            if next(turns) % 3 and now() % 10 < 5:
                raise KeyError
            await backend()

        async def call():
            with contextlib.suppress(KeyError):
                await fetch()

        await settle(backend, call)
        assert backend.used() > 0.9

    simulate(main())


@pytest.mark.parametrize("ended_by", ["Timeout", "deadline", "wait_for"])
def test_a_hang_costs_places_whoever_ends_the_wait(ended_by):
    async def main():
        guard, latency = AdaptiveBulkhead(max_limit=30), 0.1

        async def backend():
            await asyncio.wait_for(asyncio.sleep(latency), time_left())

        fetch = guard(Timeout(1)(backend) if ended_by == "Timeout" else backend)

        async def call():
            if ended_by == "wait_for":
                return await asyncio.wait_for(fetch(), 1)
            with scope(max_time=1 if ended_by == "deadline" else None):
                await fetch()

        await keep_busy(call, 30, 5)
        assert guard.limit == 30
        latency = 1000
        for _ in range(20):
            await asyncio.gather(*[call() for _ in range(guard.limit)], return_exceptions=True)
        assert guard.limit == 1

    simulate(main())


def test_impatient_callers_and_a_cancelled_batch_cost_nothing():
    async def main():
        guard = AdaptiveBulkhead(max_limit=30)
        call = guard(asyncio.sleep)
        await keep_busy(lambda: call(0.1), 40, 3.05)
        await keep_busy(lambda: asyncio.wait_for(call(0.1), 0.02), 20, 2)
        assert (guard.limit, guard.in_flight) == (30, 0)

    simulate(main())


def test_a_generators_latency_is_the_wait_for_its_first_item():
    async def main():
        guard, reading = AdaptiveBulkhead(max_limit=30), 0

        @guard
        async def rows():
            await asyncio.sleep(0.1)
            yield

        async def call():
            async for _ in rows():
                await asyncio.sleep(reading)

        await keep_busy(call, 30, 5)
        reading = 2
        await keep_busy(call, 30, 15)
        assert guard.limit == 30

    simulate(main())


@pytest.mark.parametrize(("max_wait", "max_time"), [(0, None), (0.01, None), (None, 0.01)])
def test_rejects_when_full(way, max_wait, max_time):
    guard = AdaptiveBulkhead(1, 1, max_wait, name="db")
    policy = Policy(guards=[guard])
    with holding(guard), scope(max_time=max_time), pytest.raises(BulkheadFull, match="'db'"):
        way.call(policy, Script("ok"))
    assert way.call(policy, lambda: guard.in_flight) == 1
    assert guard.in_flight == 0


def test_raising_the_bounds_frees_waiters_of_every_runtime():
    guard = AdaptiveBulkhead(max_limit=1, name="db")
    with holding(guard):
        runtimes = map(Runtime, ["sync", "asyncio", "trio"])
        calls = [in_thread(runtime.call, guard, Script("ok")) for runtime in runtimes]
        wait_until(lambda: guard.queued == 3)
        figures = {"in_flight": 1, "limit": 1, "queued": 3}
        assert guard.snapshot() == {"kind": "adaptive_bulkhead", "name": "db"} | figures
        guard.update(min_limit=20, max_limit=20)
        assert not wait(calls, 20).not_done
    assert [call.result() for call in calls] == ["ok"] * 3
    assert guard.limit == pickle.loads(pickle.dumps(guard)).limit == 20


def test_reset_forgets_the_limit_but_not_the_calls_in_flight():
    guard = AdaptiveBulkhead()
    first = guard.limit
    with holding(guard):
        for _ in range(6):
            guard(Script(Response(503)))()
        assert guard.limit < first
        guard.reset()
        assert (guard.limit, guard.in_flight) == (first, 1)
    assert guard.in_flight == 0


@pytest.mark.parametrize(
    "bad", [{"min_limit": 0}, {"max_limit": 1.5}, {"min_limit": 1001}, {"max_wait": -1}], ids=str
)
def test_a_bad_setting_is_named_and_changes_nothing(bad):
    guard, [name] = AdaptiveBulkhead(), bad
    for make in AdaptiveBulkhead, guard.update:
        with pytest.raises((TypeError, ValueError), match=name):
            make(**bad)
    assert repr(guard) == repr(AdaptiveBulkhead())


@given(st.integers(1, 20), st.integers(0, 30), st.randoms(use_true_random=True))
def test_no_history_takes_the_limit_out_of_bounds(lowest, room, draw):
    capacity, time, tickets = Capacity(lowest, lowest + room), 1000.0, []
    steps = draw.choice([[0], [0, 1e-9], [0.01], [0, 0.01, 1e4]])
    drops = draw.choice([0, 0.05, 0.9])
    for _ in range(500):
        time += draw.choice(steps)
        while len(tickets) < capacity.limit:
            tickets.append(capacity.start(time, len(tickets) + 1))
        ticket = tickets.pop(draw.randrange(len(tickets)))
        if draw.random() < drops:
            draw.choice([capacity.dropped, capacity.ignore])(ticket)
        else:
            capacity.succeeded(ticket, time, time - ticket.started)
        assert lowest <= capacity.limit <= lowest + room
