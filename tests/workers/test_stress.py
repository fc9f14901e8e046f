"""Random sets of shared gates, under random deadlines, priorities and cancellation."""

import random
import time
from contextlib import suppress

import anyio
import pytest

from anyretry import Bulkhead, CircuitBreaker, Policy, RateLimit, Rejected, scope
from examples.servers import wait_until
from tests.workers.support import free_places

RATE, BURST, PLACES, LARGEST_COST = 1500, 20, 3, 8


@pytest.mark.parametrize("seed", range(2))
def test_no_bound_is_passed_and_nothing_leaks_or_hangs(seed, loop, worker, client):
    draw, in_flight, most, spent = random.Random(seed), [], [0], []

    def gates(store):
        return {
            "limit": RateLimit(RATE, burst=BURST, cost=lambda n, _: n, name="a", store=store),
            "places": Bulkhead(PLACES, draw.choice([None, 0.05]), name="a", store=store),
            "other limit": RateLimit(400, name="b", store=store),
            "breaker": CircuitBreaker(name="a", store=store),
        }

    async def work(cost, names):
        spent.append(cost * ("limit" in names))
        assert sum(spent) <= RATE * (time.monotonic() - began) + BURST + LARGEST_COST
        if "places" in names:
            in_flight.append(None)
            most.append(len(in_flight))
            try:
                await anyio.sleep(draw.random() / 100)
            finally:
                in_flight.pop()

    async def caller(own):
        for _ in range(15):
            names = draw.sample(sorted(own), draw.randint(1, 4))
            policy = Policy(attempts=1, guards=[own[name] for name in names])
            with (
                suppress(Rejected, TimeoutError),
                anyio.move_on_after(draw.choice([0.002, 0.02, 100, 100])),
                scope(max_time=draw.choice([0.01, 0.1, None, None]), priority=draw.randint(0, 1)),
            ):
                await policy.acall(work, draw.randint(0, LARGEST_COST), names)

    async def main():
        with anyio.fail_after(90):
            async with anyio.create_task_group() as group:
                for own in fleet * 8:
                    group.start_soon(caller, own)

    began, fleet = time.monotonic(), [gates(worker()) for _ in range(3)]
    loop.run(main)
    assert len(spent) > 30
    assert max(most) <= PLACES
    assert not any(gate.queued for own in fleet for gate in own.values())
    wait_until(lambda: not client.keys("*:places:*"))
    assert free_places(Bulkhead(PLACES, name="a", store=worker())) == PLACES
