"""Real worker processes, and a real server."""

import bisect
import select
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

from anyretry import CircuitBreaker
from anyretry.redis import RedisStore
from tests.support.processes import ROOT, script
from tests.support.ways import Script


@pytest.fixture
def spawn(redis_server):
    def spawn(role, arguments):
        command = [sys.executable, "-m", "tests.workers.worker", role, redis_server.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        workers = [subprocess.Popen([*command, a], cwd=ROOT, **pipes) for a in arguments]
        for worker in workers:
            stack.enter_context(worker)
            stack.callback(worker.kill)
        assert {worker.stdout.readline() for worker in workers} == {b"ready\n"}
        return workers

    with ExitStack() as stack:
        yield spawn


def test_eight_processes_hold_one_limit(spawn):
    workers = spawn("limited", (["sync", "asyncio", "trio"] * 3)[:8])
    begin = time.time()
    for worker in workers:
        worker.stdin.write(b"%f\n" % (begin + 5))
    starts = sorted(float(t) - begin for worker in workers for t in worker.stdout.read().split())
    rate = (bisect.bisect(starts, 4.5) - bisect.bisect(starts, 0.5)) / 4
    most_ahead = max(n - 200 * start for n, start in enumerate(starts, 1))
    print(f"{rate} calls a second; at most {most_ahead:.1f} calls ahead of the limit")
    assert rate == pytest.approx(200, rel=0.05)
    assert most_ahead <= 5


def test_the_fleet_sends_only_its_probes_even_if_a_prober_dies(spawn, redis_server):
    open_for = 1.5
    workers = spawn("prober", [str(open_for)] * 6)

    def entrants(count):
        found = {}
        while True:
            patience = 20 if len(found) < count else 0.5
            ready, _, _ = select.select([worker.stdout for worker in workers], [], [], patience)
            if not ready:
                return found
            for worker in workers:
                if worker.stdout in ready:
                    found[worker] = float(worker.stdout.readline().split()[1])

    with RedisStore(redis_server.url) as store, suppress(ConnectionError):
        breaker = CircuitBreaker(min_calls=1, open_for=open_for, name="db", store=store)
        breaker(Script(ConnectionError))()

    first = entrants(2)
    assert len(first) == 2
    killed, passed = first
    killed.kill()
    workers.remove(killed)
    passed.stdin.write(b"\n")

    [(replacement, when)] = entrants(1).items()
    assert when - first[killed] > open_for - 0.2
    replacement.stdin.write(b"\n")
    assert {worker.stdout.readline() for worker in workers} == {b"closed\n"}


def test_works_after_a_fork_and_sends_its_news_at_exit(redis_server):
    printed = script(
        """
        import os, signal, sys, time
        from anyretry import *
        from anyretry.redis import RedisStore

        store = RedisStore(sys.argv[1])
        breaker = CircuitBreaker(name="db", store=store)
        limited = RateLimit(1, per=3600, burst=2, max_wait=0, name="api", store=store)(id)
        limited(1)
        if os.fork():
            limited(1)
            breaker.force_open()
            sys.exit()
        signal.alarm(20)
        while breaker.state == "closed":
            time.sleep(0.01)
        try:
            limited(1)
        except RateLimited:
            print("shared")
        """,
        redis_server.url,
    )
    assert printed == "shared\n"
