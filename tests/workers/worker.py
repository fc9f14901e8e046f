"""A worker process for the tests: python -m tests.workers.worker ROLE URL ARGUMENT...

Some roles are also run on release 0.1, so they use only what that has.
"""

import logging
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio

import anyretry
from anyretry import Bulkhead, CircuitBreaker, CircuitOpen, Policy, RateLimit, Rejected
from anyretry.redis import RedisStore

PLACES, TOKENS, BURST, LARGEST_COST, LEASE = 8, 1000, 50, 10, 3


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


class Reporter(logging.Handler):
    def emit(self, record):
        if "Redis" in (message := record.getMessage()):
            say("back" if "is back" in message else "down", time.monotonic())


def repeat(runtime, jobs):
    """Run each (decorator, work) over and over, until stdin closes. Work yields its sleeps."""
    stop = threading.Event()

    def thread(decorate, work):
        @decorate
        def call(cost):
            for seconds in work(cost):
                time.sleep(seconds)

        while not stop.is_set():
            call(draw.randint(1, LARGEST_COST))

    async def task(decorate, work):
        @decorate
        async def call(cost):
            for seconds in work(cost):
                await anyio.sleep(seconds)

        while not stop.is_set():
            await call(draw.randint(1, LARGEST_COST))

    async def tasks():
        async with anyio.create_task_group() as group:
            for job in jobs:
                group.start_soon(task, *job)

    draw = random.Random(0)
    say("ready")
    input()
    threading.Thread(target=lambda: sys.stdin.read() or stop.set(), daemon=True).start()
    if runtime == "sync":
        with ThreadPoolExecutor(len(jobs)) as pool:
            list(pool.map(thread, *zip(*jobs, strict=True)))
    else:
        anyio.run(tasks, backend=runtime)


def paced(store, runtime):
    def work(cost):
        say("start", time.monotonic(), anyretry.__file__)
        yield 0

    repeat(runtime, [(RateLimit(200, burst=5, name="api", store=store), work)] * 3)


def busy(store, runtime):
    """Call through a shared bulkhead and a shared token limit, and tell of each call."""

    def work(kind):
        def work(cost):
            say("start", time.monotonic(), kind, cost)
            yield 0.03 if "place" in kind else 0
            say("end", time.monotonic(), kind)

        return work

    bulkhead = Bulkhead(PLACES, max_wait=None, name="db", store=store)
    tokens = RateLimit(TOKENS, burst=BURST, cost=float, name="api", store=store)
    both = anyretry.retrying(Policy(attempts=1, guards=[tokens, bulkhead]))
    jobs = [(bulkhead, work("place"))] * 3 + [(tokens, work("tokens"))] * 2
    repeat(runtime, [*jobs, (both, work("place+tokens"))])


def obedient(store):
    """Do as each line says, and print what came of it."""
    limit = RateLimit(1, per=3600, burst=10, max_wait=0, name="api", store=store)
    breaker = CircuitBreaker(min_calls=1, open_for=600, name="db", store=store)

    def admits():
        with suppress(Rejected):
            return limit(callable)(limit)
        return False

    @anyretry.fallback(repr, on=ConnectionError)
    @breaker
    def fail():
        raise ConnectionError

    orders = {"admits": admits, "fail": fail, "reset": breaker.reset}
    orders |= {"state": lambda: breaker.state, "file": lambda: anyretry.__file__}
    say("ready")
    for line in sys.stdin:
        say(orders[line.strip()]())


def hoarder(store):
    """Take every place, queue 1,000 calls on a limit, and wait to be killed."""
    limit = RateLimit(10, name="api", store=store)

    async def main():
        async with anyio.create_task_group() as group:
            bulkhead = Bulkhead(3, max_wait=None, name="db", store=store)
            for _ in range(3):
                group.start_soon(bulkhead(anyio.sleep), 1000)
            for _ in range(1000):
                group.start_soon(limit(anyio.sleep), 0)
            while bulkhead.in_flight < 3 or not 0 < limit.queued < 998:
                await anyio.sleep(0.01)
            say("ready")

    anyio.run(main)


def prober(store, open_for):
    """Wait for the circuit to open, and hammer it. A call that gets in hangs until told to end."""
    breaker = CircuitBreaker(open_for=float(open_for), probes=2, name="db", store=store)

    @breaker
    def call():
        if breaker.state != "closed":
            say("in", time.monotonic())
            input()

    say("ready")
    while breaker.state == "closed":
        time.sleep(0.005)
    while breaker.state != "closed":
        try:
            call()
        except CircuitOpen:
            time.sleep(0.002)
    say("closed")


if __name__ == "__main__":
    role, url, *arguments = sys.argv[1:]
    if url.startswith("sentinel:"):
        from tests.workers.servers import through_sentinel

        url = through_sentinel(int(url.partition(":")[2]))
    if role in ("paced", "busy"):
        logging.getLogger("anyretry").addHandler(Reporter())
        logging.getLogger("anyretry").setLevel(logging.INFO)
    settings = {"lease": LEASE} if role in ("busy", "hoarder") else {}
    globals()[role](RedisStore(url, **settings), *arguments)
