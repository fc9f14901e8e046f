"""What guards promise when they are used together, judged by outcomes in simulated time."""

import itertools
import random
from functools import partial

import anyio
import pytest

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    Hedge,
    PerKey,
    RateLimit,
    RetryBudget,
    Timeout,
    retrying,
    scope,
)
from tests.guards.conftest import ARRANGEMENTS
from tests.support.ways import HTTPError
from tests.support.worlds import WORLDS, Asyncio, busiest

# For the long scenarios: every world and every arrangement, but not every pair of them.
each_once = pytest.mark.parametrize(
    ("world", "arrange"), list(zip(WORLDS, ARRANGEMENTS, strict=True)), indirect=True
)


def by(seconds, call, **limits):
    async def scoped(*args):
        with scope(max_time=seconds, **limits):
            return await call(*args)

    return scoped


def timeout(seconds):
    return Timeout(seconds, sync="cooperative")


@pytest.mark.parametrize(
    ("gate", "demand", "latency"),
    [
        (partial(RateLimit, 20), 24, 0.2),
        (partial(RateLimit, 10), 50, 0.55),
        (partial(Bulkhead, 3, None), 25, 0.3),
    ],
)
@each_once
def test_overload_sheds_and_does_not_collapse(world, arrange, gate, demand, latency):
    rng, limit = random.Random(1), gate.args[0] / (1 if gate.func is RateLimit else latency)

    async def backend():
        await world.request(latency * rng.uniform(0.92, 1.08))

    async def scenario():
        call = world.guard(arrange([CircuitBreaker(), gate(), timeout(5)]), backend)
        world.steadily(by(1, call), demand, 15)

    world.run(scenario)
    assert world.outcomes["ok"] >= 0.85 * limit * 15


def test_a_slow_spell_does_not_shed_calls_that_need_not_wait(world):
    latency = [0.9]

    async def scenario():
        call = world.guard(Bulkhead(1, None), lambda: world.request(latency[0]))
        world.crowd(by(5, call), 5)
        await world.sleep(10)
        latency[0] = 0.01
        world.steadily(by(0.1, call), 5, 2)

    world.run(scenario)
    assert world.outcomes == {"ok": 15}


def test_shedding_follows_a_backend_that_slows_down(world):
    latency = [0.05]

    async def scenario():
        call = world.guard(Bulkhead(1, None), lambda: world.request(latency[0]))
        world.steadily(by(1, call), 25, 20)
        await world.sleep(3)
        latency[0] = 0.3
        await world.sleep(7)
        world.outcomes.clear()

    world.run(scenario)
    assert world.outcomes["ok"] >= 0.85 * 10 / 0.3


def test_one_slow_call_does_not_get_every_waiter_shed(world):
    latencies = iter([0.1, 0.9, 0.05, 0.05])

    async def scenario():
        call = world.guard(Bulkhead(1, None), lambda: world.request(next(latencies)))
        world.crowd(by(5, call), 2)
        await world.sleep(2)
        world.crowd(by(1, call), 2)

    world.run(scenario)
    assert world.outcomes == {"ok": 4}


def test_a_waiter_that_wakes_past_its_deadline_does_not_start(world):
    async def scenario():
        world.crowd(by(2, world.guard(RateLimit(1), lambda: world.sleep(0.01))), 2)
        await world.sleep(0.5)
        world.stall(3)

    world.run(scenario)
    assert world.outcomes == {"ok": 1, "RateLimited": 1}


def test_a_queue_that_never_empties_is_not_taken_for_a_long_one(world):
    async def scenario():
        call = world.guard(RateLimit(10, max_wait=1), lambda: world.sleep(0.01))
        world.crowd(call, 5)
        world.steadily(call, 10, 4)

    world.run(scenario)
    assert world.outcomes == {"ok": 45}


@pytest.mark.parametrize("ended_by", ["Timeout", "deadline", "cancellation"])
@pytest.mark.parametrize("healthy_for", [0, 3])
@each_once
def test_a_backend_that_hangs_opens_the_circuit(world, arrange, ended_by, healthy_for):
    hung = []

    async def scenario():
        hangs_at = world.now() + healthy_for

        async def backend():
            if world.now() >= hangs_at:
                hung.append(1)
                await world.request(1e5)
            await world.request(0.04)

        async def cancelled():
            with anyio.fail_after(1):
                await call()

        guards = [CircuitBreaker(window=10), timeout(1 if ended_by == "Timeout" else 30)]
        call = world.guard(arrange(guards, attempts=1), backend)
        way = cancelled if ended_by == "cancellation" and world.is_async else by(1, call)
        world.steadily(call if ended_by == "Timeout" else way, 5, healthy_for + 60)

    world.run(scenario)
    assert len(hung) <= 60
    assert world.outcomes["CircuitOpen"] >= 240


def test_impatient_callers_do_not_lock_out_patient_ones(world, arrange):
    async def scenario():
        call = world.guard(arrange([CircuitBreaker()]), lambda: world.request(0.3))
        world.steadily(by(0.1, call), 10, 15)
        world.steadily(call, 2, 15)

    world.run(scenario)
    assert world.outcomes == {"ok": 30, "TimeoutError": 150}


@pytest.mark.parametrize("warm", [False, True])
def test_cancelling_a_batch_does_not_open_the_circuit(simulated, warm):
    breaker = CircuitBreaker(min_calls=2)
    call = breaker(Bulkhead(20, None)(anyio.sleep))

    async def main():
        if warm:
            await call(0)
        with anyio.move_on_after(0.05):
            async with anyio.create_task_group() as group:
                for _ in range(50):
                    group.start_soon(call, 3600)

    simulated.run(main)
    assert breaker.state == "closed"


@pytest.mark.parametrize(("seconds", "state"), [(4, "closed"), (7, "open")])
def test_before_any_success_it_takes_five_seconds_to_call_it_a_hang(world, seconds, state):
    async def scenario():
        call = world.guard(breaker := CircuitBreaker(), lambda: world.request(9))
        world.steadily(by(0.1, call), 10, seconds)
        await world.sleep(seconds + 1)
        assert breaker.state == state

    world.run(scenario)


@pytest.mark.parametrize(("gap", "successes"), [(3600, 0), (5, 1)])
def test_two_batches_that_are_cut_off_are_not_one_hang(world, gap, successes):
    async def scenario():
        call = world.guard(breaker := CircuitBreaker(), world.request)
        await call(0.1)
        for _ in range(2):
            world.crowd(by(1, lambda: call(9)), 20)
            await world.sleep(2)
            assert breaker.state == "closed"
            world.crowd(lambda: call(0.1), successes)
            await world.sleep(gap)

    world.run(scenario)


def test_a_long_queue_is_no_outage_and_no_reason_to_hedge(world, arrange):
    sent = []

    async def backend():
        sent.append(1)
        await world.request(0.1)

    async def scenario():
        guards = [CircuitBreaker(slow_after=0.5), RateLimit(30), timeout(0.5), Bulkhead(2, None)]
        world.crowd(world.guard(arrange(guards + [Hedge(0.2)] * world.is_async), backend), 60)

    world.run(scenario)
    assert (world.outcomes, len(sent)) == ({"ok": 60}, 60)


@each_once
def test_the_queue_for_a_dead_backend_is_told_at_once(world, arrange):
    sent, ends = [], []

    async def backend():
        sent.append(world.now())
        await world.sleep(0.01)
        raise ConnectionRefusedError

    async def scenario():
        guards = [RateLimit(1, per=30), CircuitBreaker(min_calls=3, open_for=600)]
        call = world.guard(arrange(guards, attempts=1), backend)

        async def caller():
            await world.note(call)
            ends.append(world.now())

        for _ in range(200):
            world.spawn(caller)

    world.run(scenario)
    assert world.outcomes == {"ConnectionRefusedError": 3, "CircuitOpen": 197}
    assert max(ends) - sent[-1] < 1


def test_failures_in_a_row_open_the_circuit_however_far_apart(world):
    async def backend():
        await world.sleep(20)
        raise TimeoutError

    async def scenario():
        call = world.guard(CircuitBreaker(), backend)
        for _ in range(12):
            await world.note(call)

    world.run(scenario)
    assert world.outcomes == {"TimeoutError": 10, "CircuitOpen": 2}


def test_a_second_of_throttling_does_not_open_the_circuit(world, arrange):
    async def scenario():
        until = world.now() + 1

        async def backend():
            await world.sleep(0.01)
            if world.now() < until:
                raise HTTPError(429, retry_after=1)

        world.crowd(world.guard(arrange([CircuitBreaker()]), backend), 100)

    world.run(scenario)
    assert world.outcomes == {"ok": 100}


@pytest.mark.parametrize("cause", ["a stall", "a slow spell"])
@pytest.mark.parametrize(("rate", "burst"), [(10, 1), (25, 4)])
@each_once
def test_calls_that_pile_up_do_not_start_together(world, arrange, cause, rate, burst):
    starts = []

    async def backend():
        starts.append(world.now())
        if cause == "a stall" and len(starts) == 7:
            world.stall(4)
        await world.sleep(4 if cause == "a slow spell" and len(starts) <= 5 else 0.01)

    async def scenario():
        guards = [RateLimit(rate, burst=burst), Bulkhead(5, None)]
        world.crowd(world.guard(arrange(guards), backend), 8 * rate)

    world.run(scenario)
    assert rate <= busiest(starts) <= (rate + burst) * 1.02


def test_a_busy_event_loop_still_reaches_the_limit():
    world, starts = Asyncio(), []

    async def backend():
        starts.append(world.now())

    async def scenario():
        world.crowd(RateLimit(1000)(backend), 2000)
        while len(starts) < 2000:
            world.stall(0.005)
            await world.sleep(0)

    world.run(scenario)
    assert 2000 / (starts[-1] - starts[0]) > 800


@each_once
def test_two_limits_both_hold_and_the_tighter_is_used(world, arrange):
    rng, starts, sizes = random.Random(2), [], []

    async def backend(size):
        starts.append(world.now())
        sizes.append(size)

    async def scenario():
        call = world.guard(arrange([RateLimit(60, "1m"), RateLimit(9000, "1m", cost=int)]), backend)
        for _ in range(240):
            world.spawn(call, rng.choice([20, 50, 170]))

    world.run(scenario)
    assert busiest(starts, 60) <= 61 * 1.02
    assert busiest(starts, 60, sizes) <= 9170 * 1.02
    assert starts[-1] - starts[0] < 240 / 0.9


def test_a_jam_at_one_guard_holds_up_nobody_else(world, arrange):
    waits = []

    async def search(asked):
        waits.append(world.now() - asked)

    async def scenario():
        quota = RateLimit(20)
        world.crowd(world.guard(arrange([quota, Bulkhead(1, None)]), lambda: world.sleep(5)), 6)
        quick = world.guard(arrange([quota]), search)
        world.steadily(lambda: quick(world.now()), 5, 20)

    world.run(scenario)
    assert max(waits) < 0.2


def test_a_call_that_needs_two_busy_gates_is_not_starved(world):
    done, rng = {"both": 0, "one": 0}, random.Random(3)

    async def scenario():
        first, second, until = Bulkhead(1, None), Bulkhead(1, None), world.now() + 20

        async def worker(kind, guards):
            call = world.guard(
                retrying(guards=guards), lambda: world.sleep(rng.uniform(0.05, 0.15))
            )
            while world.now() < until:
                await call()
                done[kind] += 1

        for guards in [[first], [second]] * 2:
            world.spawn(worker, "one", guards)
        world.spawn(worker, "both", [first, second])

    world.run(scenario)
    assert done["both"] >= 20
    assert done["one"] >= 150


def test_a_turn_that_a_cancelled_call_had_kept_is_free_at_once(world):
    starts = {}

    async def scenario():
        first, second, token = Bulkhead(1, None), Bulkhead(1, None), CancelToken()
        began = world.now()

        async def at(time, guards, seconds):
            async def backend():
                starts[time] = round(world.now() - began)
                await world.sleep(seconds)

            await world.sleep(time)
            await world.guard(retrying(guards=guards), backend)()

        # The call that needs both is sent to and fro, so from 20 s it keeps its turn at the second.
        world.spawn(world.note, by(None, at, cancel=token), 1, [first, second], 1)
        for plan in (0, [first], 10), (5, [second], 15), (15, [first], 15), (21, [second], 1):
            world.spawn(at, *plan)
        await world.sleep(23)
        token.cancel()

    world.run(scenario)
    assert starts == {0: 0, 5: 5, 15: 15, 21: 23}


@each_once
def test_a_jam_refuses_only_those_whose_slots_fall_in_it(world, arrange):
    count = itertools.count()

    async def scenario():
        backend = lambda: world.sleep(3 if 10 <= next(count) < 15 else 0.01)  # noqa: E731
        world.crowd(world.guard(arrange([RateLimit(10), Bulkhead(5)]), backend), 150)

    world.run(scenario)
    assert 20 <= world.outcomes["BulkheadFull"] <= 30


@pytest.mark.parametrize("paced", [False, True])
def test_max_wait_holds_for_every_waiter(world, paced):
    ends = []

    async def scenario():
        start, guards = world.now(), [Bulkhead(2, max_wait=5), *[RateLimit(100)] * paced]
        call = world.guard(retrying(guards=guards), lambda: world.sleep(60))

        async def caller(rank):
            await world.note(by(None, call, priority=rank))
            ends.append(world.now() - start)

        for n in range(40):
            world.spawn(caller, n % 3)

    world.run(scenario)
    assert world.outcomes == {"ok": 2, "BulkheadFull": 38}
    assert all(4.99 < end < 5.6 for end in ends[:38])


def test_a_call_that_never_starts_costs_nothing(world):
    starts = []

    async def backend():
        starts.append(world.now())

    async def scenario():
        call, token = world.guard(RateLimit(1, per=10), backend), CancelToken()
        await call()
        world.crowd(by(None, call, cancel=token), 50)
        world.crowd(by(5, call), 50)
        await world.sleep(1)
        token.cancel()
        await call()

    world.run(scenario)
    assert world.outcomes == {Aborted.__name__: 50, "RateLimited": 50}
    assert starts[1] - starts[0] == pytest.approx(10)


def test_a_higher_priority_goes_first_and_equals_go_in_turn(world, arrange):
    order, ranks = [], [0, 0, -1, 5, 0, 5, 1, -1]

    async def backend(n):
        order.append(n)
        await world.sleep(1)

    async def scenario():
        call = world.guard(arrange([RateLimit(2), Bulkhead(1, None)]), backend)
        for n, rank in enumerate(ranks):
            world.spawn(by(None, call, priority=rank), n)
            await world.sleep(0.01)

    world.run(scenario)
    assert order == [0, 3, 5, 6, 1, 4, 2, 7]


def test_many_priorities_stay_in_order_while_waiters_come_and_go(world):
    rng, order = random.Random(4), []

    async def backend(rank):
        order.append(rank)
        await world.sleep(1)

    async def scenario():
        call = world.guard(Bulkhead(1, None), backend)
        for n in range(120):
            rank, patience = rng.randrange(1000), 0.01 if n % 2 else None
            world.spawn(world.note, by(patience, call, priority=rank), rank)
            await world.sleep(0.001)

    world.run(scenario)
    assert world.outcomes == {"ok": 60, "BulkheadFull": 60}
    assert order[1:] == sorted(order[1:], reverse=True)


def test_the_budget_keeps_an_outage_flat(world):
    starts = []

    async def scenario():
        fails_at = world.now() + 5

        async def backend():
            if world.now() > fails_at:
                starts.append(world.now() - fails_at)
                raise ConnectionRefusedError

        policy = retrying(budget=RetryBudget(min_per_second=2, window=4))
        world.steadily(world.guard(policy, backend), 40, 15)

    world.run(scenario)
    assert 44 < busiest([start for start in starts if start > 1]) <= 40 * 1.45


def test_an_update_reaches_those_who_are_waiting(world):
    starts = []

    async def backend():
        starts.append(world.now())
        await world.sleep(100)

    async def scenario():
        limit, bulkhead = RateLimit(1, per="1h"), Bulkhead(1, None)
        world.crowd(world.guard(retrying(guards=[limit, bulkhead]), backend), 9)
        await world.sleep(1)
        limit.update(rate=3600)
        bulkhead.update(limit=4)
        await world.sleep(10)
        bulkhead.update(max_wait=0)

    world.run(scenario)
    assert [start - starts[0] for start in starts] == pytest.approx([0, 2, 3, 4], abs=0.03)
    assert world.outcomes == {"ok": 4, "BulkheadFull": 5}


@pytest.mark.parametrize("keys", [1, 10**6])
def test_the_work_for_each_call_does_not_grow_with_the_queue(keys):
    def questions(size):
        world, asked = Asyncio(), itertools.count()

        class Counting(Bulkhead):
            def delay(self, call, now):
                next(asked)
                return super().delay(call, now)

        async def scenario():
            per_key = PerKey(lambda n: n % keys, lambda key: Bulkhead(9, None))
            guards = [RateLimit(100), Counting(3, None), per_key]
            call = world.guard(retrying(guards=guards), lambda n: world.sleep(0.02 + n % 3 / 100))
            for n in range(size):
                world.spawn(call, n)

        world.run(scenario)
        return next(asked) / size

    assert questions(1000) < 1.1 * questions(200) < 8
