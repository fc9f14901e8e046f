"""A worker process for the tests: python -m tests.workers.worker ROLE URL ARGUMENT..."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import anyio

from anyretry import CircuitBreaker, CircuitOpen, RateLimit
from anyretry.redis import RedisStore


def limited(store, runtime):
    """Call as fast as the shared limit allows, and print when each call started."""
    limit, starts = RateLimit(200, burst=5, name="api", store=store), []

    @limit
    def call():
        starts.append(time.time())

    @limit
    async def async_call():
        starts.append(time.time())

    def thread():
        while time.time() < end:
            call()

    async def task():
        while time.time() < end:
            await async_call()

    async def tasks():
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(task)

    if runtime != "sync":
        anyio.run(anyio.sleep, 0, backend=runtime)
    print("ready", flush=True)
    end = float(input())
    if runtime == "sync":
        with ThreadPoolExecutor() as pool:
            for future in [pool.submit(thread) for _ in range(3)]:
                future.result()
    else:
        anyio.run(tasks, backend=runtime)
    print(*starts)


def prober(store, open_for):
    """Wait for the circuit to open, and hammer it. A call that gets in hangs until told to end."""
    breaker = CircuitBreaker(open_for=float(open_for), probes=2, name="db", store=store)

    @breaker
    def call():
        print("in", time.time(), flush=True)
        input()

    print("ready", flush=True)
    while breaker.state == "closed":
        time.sleep(0.005)
    while breaker.state != "closed":
        try:
            call()
        except CircuitOpen:
            time.sleep(0.002)
    print("closed", flush=True)


if __name__ == "__main__":
    role, url, *arguments = sys.argv[1:]
    globals()[role](RedisStore(url), *arguments)
