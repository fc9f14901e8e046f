"""Long queues, many keys and many threads: what each call costs as they grow."""

import asyncio
import gc
import sys
import threading
import time
import tracemalloc
from itertools import count

from anyretry import Bulkhead, CircuitBreaker, PerKey, RateLimit, retrying
from tests.benchmarks.peers import work
from tests.benchmarks.timing import calling, race
from tests.support.simulation import simulate

QUEUES = {
    "A rate limit and a bulkhead": lambda: [RateLimit(1000), Bulkhead(8, None)],
    "The same, and a breaker for each tenth call": lambda: [
        RateLimit(1000),
        Bulkhead(8, None),
        PerKey(lambda n: n // 10, lambda key: CircuitBreaker()),
    ],
}


async def drain(guards, size):
    """Queue calls all at once, and give the bytes that each then holds, if those are traced."""

    @retrying(guards=guards())
    async def call(n):
        await asyncio.sleep(0.01)

    tasks = [asyncio.create_task(call(n)) for n in range(size)]
    await asyncio.sleep(0)
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    for task in tasks:
        await task
    return used / size


def long_queues():
    yield "| Queued at | Calls | Time for each | Memory for each |"
    yield "|---|--:|--:|--:|"
    for name, guards in QUEUES.items():
        for size in 10_000, 100_000:
            gc.collect()
            tracemalloc.start()
            used = simulate(drain(guards, size))
            start = time.process_time()
            simulate(drain(guards, size))
            each = (time.process_time() - start) / size * 1e6
            yield f"| {name} | {size:,} | {each:.0f} µs | {used:,.0f} B |"


def many_keys():
    def keyed(keys):
        numbers = count()
        return PerKey(lambda x: next(numbers) % keys, lambda key: CircuitBreaker())(work)

    calls = {keys: keyed(keys) for keys in (10, 10_000)}
    for keys, call in calls.items():
        calling(call)(keys)
    costs = race({keys: calling(call) for keys, call in calls.items()}, calling(work))
    one_off, blocks = keyed(10**9), []
    for _ in range(10):
        calling(one_off)(100_000)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    yield ""
    yield f"With a breaker for each key, a call costs {costs[10]:,.0f} ns among 10 live keys, and"
    yield f"{costs[10_000]:,.0f} ns among 10,000. Python held {blocks[0]:,} memory blocks after"
    yield f"100,000 keys that were each used once, and {blocks[-1]:,} after a million."


def many_threads():
    def cost(threads, calls=100_000):
        guards = [[CircuitBreaker(), RateLimit(1e9), Bulkhead(9)] for _ in range(threads)]
        loops = [calling(retrying(guards=own)(work)) for own in guards]
        running = [threading.Thread(target=loop, args=[calls // threads]) for loop in loops]
        start = time.perf_counter()
        for step in threading.Thread.start, threading.Thread.join:
            for thread in running:
                step(thread)
        return (time.perf_counter() - start) / calls * 1e9

    one, eight = map(min, zip(*[(cost(1), cost(8)) for _ in range(5)], strict=True))
    yield ""
    yield f"A retry with three gates takes {one:,.0f} ns a call in one busy thread, and"
    yield f"{eight:,.0f} ns in eight that each have their own gates."
