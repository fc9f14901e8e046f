"""Threads, two asyncio loops and a trio run share every guard, under failures and cancellations.

For a long run: python -m tests.guards.stress 1000000
"""

import collections
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    Hedge,
    Policy,
    RateLimit,
    Rejected,
    RetryBudget,
    Timeout,
    attempt_number,
    scope,
)
from examples.servers import wait_until

THREADS, LOOPS, TASKS = 4, ("asyncio", "asyncio", "trio"), 6
LIMIT, RATE, BURST = 5, 5000, 10


class Backend:
    def __init__(self):
        self.lock = threading.Lock()
        self.counts = collections.Counter()
        self.start = time.monotonic()

    def count(self, outcome):
        with self.lock:
            self.counts[outcome] += 1

    @contextmanager
    def request(self, rng):
        with self.lock:
            counts = self.counts
            counts["attempts"] += 1
            counts["inside"] += 1
            counts["most inside"] = max(counts["most inside"], counts["inside"])
            counts["over rate"] += (
                counts["attempts"] > (time.monotonic() - self.start) * RATE + BURST
            )
            in_outage = counts["attempts"] % 1000 > 960
        try:
            yield rng.choice([0, 0, 0, 0, 0.0002, 0.003])
            if in_outage or rng.random() < 0.15:
                raise rng.choice([ConnectionError, ConnectionError, KeyError])
        finally:
            with self.lock:
                counts["inside"] -= 1


def run(calls, seed=1):
    backend = Backend()
    bulkhead = Bulkhead(LIMIT, max_wait=None)
    breaker = CircuitBreaker(min_calls=8, window=0.02, open_for=0.002, probes=2)
    gates = [breaker, RateLimit(RATE, burst=BURST), bulkhead]
    policy = Policy(
        base_delay=0.0002,
        budget=RetryBudget(0.1, 0, window=1e6),
        on_event=lambda event: backend.count(f"event {event.kind}"),
    )
    sync_policy = policy.replace(guards=[Timeout(0.02, "abandon"), *gates])
    async_policy = policy.replace(guards=[Timeout(0.02), Hedge(0.004), *gates])
    share = -(-calls // (THREADS + len(LOOPS) * TASKS))

    @contextmanager
    def one_call(rng):
        token = CancelToken()
        if rng.random() < 0.1:
            token.cancel_after(rng.random() / 500)
        backend.count("calls")
        try:
            with scope(cancel=token, max_time=rng.choice([None, None, 0.005])):
                yield
        except (Aborted, ConnectionError, KeyError, Rejected, TimeoutError) as error:
            backend.count(type(error).__name__)
        assert attempt_number() == 1

    def work(rng):
        with backend.request(rng) as seconds:
            time.sleep(seconds)

    async def async_work(rng):
        with backend.request(rng) as seconds:
            await anyio.sleep(seconds)

    def thread(rng):
        for _ in range(share):
            with one_call(rng):
                sync_policy.call(work, rng)
            time.sleep(0.001 * (breaker.state != "closed"))

    async def task(rng):
        for _ in range(share):  # A stray CancelledError would end this early, and be counted short.
            with one_call(rng), anyio.fail_after(rng.choice([None] * 9 + [rng.random() / 500])):
                await async_policy.acall(async_work, rng)
            await anyio.sleep(0.001 * (breaker.state != "closed"))

    async def tasks(rng):
        async with anyio.create_task_group() as group:
            for _ in range(TASKS):
                group.start_soon(task, random.Random(rng.random()))

    rngs = (random.Random(seed * 100 + n) for n in range(100))
    with ThreadPoolExecutor(THREADS + len(LOOPS)) as pool:
        futures = [pool.submit(thread, next(rngs)) for _ in range(THREADS)]
        futures += [pool.submit(anyio.run, tasks, next(rngs), backend=name) for name in LOOPS]
        for future in futures:
            future.result()

    counts = backend.counts
    assert counts["calls"] >= calls
    assert counts["most inside"] <= LIMIT
    assert not counts["over rate"]
    assert counts["event retry"] + counts["event hedge"] <= 0.1 * counts["calls"]
    wait_until(lambda: bulkhead.in_flight == counts["inside"] == 0)  # Abandoned threads end late.
    assert not breaker._local.circuit.probes
    return counts


if __name__ == "__main__":
    import logging

    logging.disable(logging.WARNING)
    print(*sorted(run(int(sys.argv[1])).items()), sep="\n")
