"""Crowds of waiting calls, and a million calls in a row."""

import gc
import sys
import time
import tracemalloc
from contextlib import suppress

import anyio

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    RateLimit,
    RetryBudget,
    retrying,
    scope,
)

WAITS = {
    "backoff": lambda: {"base_delay": 3600, "max_delay": 3600, "jitter": "none"},
    "RateLimit": lambda: {"attempts": 1, "guards": [RateLimit(1, per=3600)]},
    "Bulkhead": lambda: {"guards": [Bulkhead(1, max_wait=None)]},
}


async def crowd(wait, size):
    """Give the microseconds to park and to wake each call, and its bytes if they are traced."""
    token, ended = CancelToken(), []

    @retrying(cancel=token, **WAITS[wait]())
    async def call():
        if wait == "Bulkhead":
            await woken.wait()
        raise ConnectionError

    async def task():
        try:
            await call()
        except (Aborted, ConnectionError):
            ended.append(None)

    woken = anyio.Event()
    async with anyio.create_task_group() as group:
        start = time.perf_counter()
        for _ in range(size):
            group.start_soon(task)
        while len(token._latch.sleepers) + len(token._latch.children) < size - 1:
            await anyio.sleep(0)
        used, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        parked = time.perf_counter()
        token.cancel()
        woken.set()
        while len(ended) < size:
            await anyio.sleep(0)
        done = time.perf_counter()
    return (parked - start) / size * 1e6, (done - parked) / size * 1e6, used / size


def crowds():
    yield "| Waiting in | Runtime | Calls | To start waiting | To wake | Memory |"
    yield "|---|---|--:|--:|--:|--:|"
    for wait in WAITS:
        for backend in "asyncio", "trio":
            for size in 10_000, 100_000:
                gc.collect()
                park, wake, _ = anyio.run(crowd, wait, size, backend=backend)
                tracemalloc.start()
                _, _, used = anyio.run(crowd, wait, size, backend=backend)
                figures = f"{park:.0f} µs | {wake:.0f} µs | {used:,.0f} B"
                yield f"| {wait} | {backend} | {size:,} | {figures} |"


def a_million_calls():
    token = CancelToken()
    guards = [CircuitBreaker(window=1), RateLimit(1e9, burst=1000), Bulkhead(5)]

    @retrying(base_delay=0, cancel=token, guards=guards, budget=RetryBudget(window=1))
    def call(n):
        if n % 20 == 0:
            raise ConnectionError

    memory = []
    for _ in range(10):
        for n in range(100_000):
            with suppress(ConnectionError), scope(cancel=CancelToken(token)):
                call(n)
        gc.collect()
        memory.append(sys.getallocatedblocks())
    yield ""
    yield "Through one policy, token, budget and three guards, with one call in twenty failing,"
    yield f"Python held {memory[0]:,} memory blocks after 100,000 calls,"
    yield f"and {memory[-1]:,} after a million."
