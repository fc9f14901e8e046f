"""Random guards, shared by random policies in random orders, under random cancellation."""

import gc
import random
from collections import Counter, defaultdict
from contextlib import nullcontext

import anyio
import pytest

from anyretry import (
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    Hedge,
    PerKey,
    RateLimit,
    Timeout,
    retrying,
    scope,
)
from anyretry._admission.call import Call
from tests.support.ways import HTTPError
from tests.support.worlds import Threads, busiest

CALLS, KEYS = 60, 3
ENDINGS = {"ok", "Aborted", "AttemptTimeout", "TimeoutError", "ConnectionError", "HTTPError"}
ENDINGS |= {"BulkheadFull", "CircuitOpen", "RateLimited"}


class Model:
    """Keeps its own account of each gate, from what the backend sees."""

    def __init__(self, world, seed):
        self.world, self.rng = world, random.Random(seed)
        self.inside, self.starts = Counter(), defaultdict(list)
        self.violations, self.gates = [], []

    def gate(self):
        rng = self.rng
        max_wait = rng.choice([None, None, None, 0, 0.3, 2])
        kind = rng.randrange(5)
        if kind == 0:
            gate = CircuitBreaker(min_calls=3, open_for=0.3, probes=rng.randint(1, 2))
        elif kind <= 2:
            gate = Bulkhead(rng.randint(1, 4), max_wait)
        else:
            cost = rng.choice([None, lambda key, size: size])
            gate = RateLimit(rng.choice([5, 20, 60]), 1, rng.randint(1, 4), max_wait, cost=cost)
        self.gates.append(gate)
        return gate

    def guard(self):
        if self.rng.random() < 0.25:
            return PerKey(lambda key, size: key, lambda key: [self.gate(), self.gate()])
        return self.gate()

    def callable(self, pool):
        rng, world = self.rng, self.world
        guards = rng.sample(pool, rng.randint(1, len(pool)))

        async def backend(key, size):
            gates = [g for it in guards for g in (it[key] if isinstance(it, PerKey) else [it])]
            self.enter(gates, size)
            try:
                await world.request(rng.choice([0, 0.01, 0.1, 0.1, 0.7]))
            finally:
                self.inside.subtract(gates)
            if rng.random() < 0.2:
                # A hint would have a cost refunded, which this account does not follow.
                hint = 0 if any(getattr(gate, "cost", None) for gate in gates) else 0.2
                raise rng.choice([ConnectionError(), HTTPError(429, retry_after=hint)])

        extras = [Timeout(0.5, "cooperative"), *[Hedge(0.05, 2)] * world.is_async]
        mixed = guards + [extra for extra in extras if rng.random() < 0.4]
        rng.shuffle(mixed)
        split = rng.randint(0, len(mixed))

        def decorate(fn):
            for guard in mixed[:split]:
                fn = guard(fn)
            return retrying(guards=mixed[split:], base_delay=0.02, rng=rng.random)(fn)

        return world.guard(decorate, backend)

    def enter(self, gates, size):
        self.inside.update(gates)
        for gate in gates:
            if isinstance(gate, Bulkhead) and self.inside[gate] > gate.limit:
                self.violations.append(f"over {gate}")
            elif isinstance(gate, CircuitBreaker) and gate.state == "open":
                self.violations.append(f"through {gate}")
            elif isinstance(gate, RateLimit):
                self.starts[gate].append((self.world.now(), size if gate.cost else 1))

    async def caller(self, call):
        rng, world, token = self.rng, self.world, CancelToken()

        async def cancel():
            await world.sleep(rng.random())
            token.cancel()

        if rng.random() < 0.15:
            world.spawn(cancel)
        is_cut = world.is_async and rng.random() < 0.2
        with (
            scope(token, rng.choice([None, None, 0.2, 2]), priority=rng.choice([0, 0, 0, 1, -1])),
            anyio.fail_after(rng.random()) if is_cut else nullcontext(),
        ):
            await call(rng.randrange(KEYS), rng.choice([0, 1, 3]))

    async def scenario(self):
        pool = [self.guard() for _ in range(self.rng.randint(1, 4))]
        callables = [self.callable(pool) for _ in range(3)]
        self.began = self.world.now()
        for _ in range(CALLS):
            self.world.spawn(self.world.note, self.caller, self.rng.choice(callables))
            await self.world.sleep(self.rng.choice([0, 0, 0.01, 0.1]))


@pytest.mark.parametrize("seed", range(40))
def test_no_limit_is_exceeded_nothing_leaks_and_nobody_starves(world, seed):
    model = Model(world, seed)
    world.run(model.scenario)

    assert world.outcomes.total() == CALLS
    assert world.outcomes.keys() <= ENDINGS
    assert not model.violations
    for limit, starts in model.starts.items():
        times, costs = zip(*starts, strict=True)
        assert busiest(times, 1, costs) <= limit.rate * 1.02 + limit.burst + max(costs) - 1
    for gate in model.gates:
        assert gate._line is None
        assert not getattr(gate, "_running", None)
        assert not isinstance(gate, CircuitBreaker) or not gate._local.circuit.probes


@pytest.mark.parametrize("seed", range(5))
def test_no_call_is_left_for_the_collector(seed, no_collector):
    world = Threads()  # An event loop makes cycles of its own out of a cancellation.
    before = sum(type(it) is Call for it in gc.get_objects())
    world.run(Model(world, seed).scenario)
    assert sum(type(it) is Call for it in gc.get_objects()) == before
