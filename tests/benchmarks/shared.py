"""Shared guards beside `limits`, on one Redis, and the most that the server can serve."""

import asyncio
import csv
import io
import subprocess
import time

import limits

from anyretry import Bulkhead, CircuitBreaker, RateLimit
from anyretry.redis import RedisStore
from anyretry.redis import _layout as layout
from examples import servers
from tests.benchmarks.peers import async_work, work
from tests.benchmarks.timing import OURS, Result, awaiting, calling, race

PLENTY = 10**9
TASKS = 100


def crowd_of(fn):
    """Each pass is one call in each of 100 tasks."""
    loop = awaiting(fn)

    async def crowd(n):
        await asyncio.gather(*[loop(n) for _ in range(TASKS)])

    return crowd


def guards():
    if not servers.find("redis-server"):
        print("redis-server is not installed, so the shared guards are not timed")
        return
    with servers.Redis() as server, RedisStore(server.url) as store:
        ours = RateLimit(PLENTY, burst=PLENTY, name="bench", store=store)
        quota = limits.RateLimitItemPerSecond(PLENTY)
        # The fixed window is the quickest of its strategies.
        theirs = limits.strategies.FixedWindowRateLimiter(limits.storage.RedisStorage(server.url))
        loops = {OURS: calling(ours(work)), "limits": calling(lambda x: theirs.hit(quota))}
        yield Result("shared RateLimit", "ns", race(loops, calling(work)))

        for case, form, calls, fn in [
            ("async", awaiting, 1, async_work),
            (f"{TASKS} tasks", crowd_of, TASKS, yield_once),  # So that they really take turns.
        ]:
            storage = limits.aio.storage.RedisStorage(
                f"async+{server.url}", implementation="redispy"
            )
            hit = limits.aio.strategies.FixedWindowRateLimiter(storage).hit

            async def limited(x, hit=hit, fn=fn):
                await hit(quota)
                await fn(x)

            loops = {OURS: form(ours(fn)), "limits": form(limited)}
            figures = {name: ns / calls for name, ns in race(loops, form(fn)).items()}
            yield Result(f"shared RateLimit, {case}", "ns", figures)

        # The calls above come so fast that they are sent spare slots. These get none.
        sparse = RateLimit(PLENTY, burst=PLENTY, name="sparse", store=store)
        call = sparse(work)
        loops = {
            OURS: calling(lambda x: setattr(sparse._slots, "_taken_at", 0) or call(x)),
            "limits": calling(lambda x: theirs.hit(quota)),
        }
        yield Result("shared RateLimit, a round trip for each call", "ns", race(loops))

        loops = {
            OURS: calling(CircuitBreaker(name="bench", store=store)(work)),
            "a local one": calling(CircuitBreaker()(work)),
        }
        yield Result("shared CircuitBreaker, closed", "ns", race(loops, calling(work)))


def throughput():
    if not servers.find("redis-server"):
        return
    with servers.Redis() as server, RedisStore(server.url) as store:
        rates = []
        for guard in (
            RateLimit(PLENTY, burst=PLENTY, name="bench", store=store),
            Bulkhead(TASKS // 2, max_wait=None, name="bench", store=store),
        ):
            start = time.perf_counter()
            asyncio.run(crowd_of(guard(yield_once))(500))
            rates.append(500 * TASKS / (time.perf_counter() - start))

        script = layout.book("bench", [1e-9], slack=1, first_within=0, rest_within=0)
        command = [word if isinstance(word, bytes) else str(word) for word in script.command]
        options = ["-h", "127.0.0.1", "-p", str(server.port), "-n", "200000", "--csv"]
        report = subprocess.check_output(["redis-benchmark", *options, *command], text=True)
        served = float(list(csv.reader(io.StringIO(report)))[-1][1])
    yield f"One worker with {TASKS} asyncio tasks made {rates[0]:,.0f} calls a second through a"
    yield f"shared limit, and {rates[1]:,.0f} through a shared bulkhead of {TASKS // 2} places."
    yield f"Under `redis-benchmark` with 50 connections, one server made {served:,.0f} bookings a"
    yield "second."


async def yield_once(x):
    await asyncio.sleep(0)
