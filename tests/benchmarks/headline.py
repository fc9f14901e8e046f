"""Four outcomes, beside tenacity and nopanic. Only the writes run in real time."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import suppress

import aiolimiter
import httpx
import nopanic
import tenacity

import anyretry
from examples import servers
from tests.benchmarks.outcomes import row, run
from tests.benchmarks.outcomes_peers import CONTENDERS
from tests.support.backends import Quota
from tests.support.simulation import now

LIBRARIES = ("anyretry", "nopanic", "tenacity")
THREE_TRIES = {"stop": tenacity.stop_after_attempt(3), "reraise": True}


async def succeeds(call):
    with suppress(Exception):
        await call()
        return True
    return False


async def steadily(call, per_second, seconds):
    tasks = []
    for _ in range(per_second * seconds):
        tasks.append(asyncio.create_task(succeeds(call)))
        await asyncio.sleep(1 / per_second)
    return sum(await asyncio.gather(*tasks))


async def batch(library):
    backend, jobs, counts = Quota("bucket", 10), iter(range(2000)), Counter()

    async def request():
        counts["sent"] += 1
        await backend()

    call = CONTENDERS[library](request, 10)

    async def worker():
        return sum([await succeeds(call) for _ in jobs])

    done = sum(await asyncio.gather(*[worker() for _ in range(100)]))
    return f"{done:,} done, {counts['sent'] - done:,} refusals"


async def overload(library):
    async def request():
        await asyncio.sleep(0.3 * random.uniform(0.9, 1.1))

    ours = anyretry.retrying(attempts=1, max_time=1, guards=[anyretry.RateLimit(64)])(request)
    theirs = nopanic.compose(nopanic.deadline(1), nopanic.rate_limit(64, burst=1, clock=now))(
        request
    )
    limiter = aiolimiter.AsyncLimiter(1, 1 / 64)  # A power of two, or it spins on float dust.

    async def with_aiolimiter():
        async with limiter:
            await request()

    async def call():
        async with asyncio.timeout(1):
            await {"anyretry": ours, "nopanic": theirs, "tenacity": with_aiolimiter}[library]()

    return f"{min(await steadily(call, 128, 60) / (64 * 60), 1):.0%} of the limit"


async def outage(library):
    start, seconds = now(), Counter()

    async def request():
        seconds[int(now() - start)] += 1
        if now() - start > 20:
            raise ConnectionError

    decorate = {
        "anyretry": lambda: anyretry.retrying(budget=anyretry.RetryBudget(), rng=random.random),
        "nopanic": lambda: nopanic.retry(budget=nopanic.RetryBudget(clock=now)),
        "tenacity": lambda: tenacity.retry(
            wait=tenacity.wait_random_exponential(0.2), **THREE_TRIES
        ),
    }[library]()
    await steadily(decorate(request), 200, 60)
    return f"{max(seconds[second] for second in range(21, 60)) / 200:.1f}x normal"


def lost_replies(library):
    applied = []

    class Forgetful(servers.Handler):
        def do_POST(self):
            applied.append(self.path)
            self.close_connection = True

    decorate = {
        "anyretry": anyretry.retrying(base_delay=0),
        "nopanic": nopanic.retry(backoff=0),
        "tenacity": tenacity.retry(**THREE_TRIES),
    }[library]
    logging.disable(logging.WARNING)
    with servers.http(Forgetful) as url, httpx.Client(trust_env=False) as client:
        for order in range(100):
            with suppress(httpx.TransportError):
                decorate(lambda path: client.post(url + path))(f"/orders/{order}")
    logging.disable(logging.NOTSET)
    return f"{len(applied) - len(set(applied))} repeated"


def table():
    yield row("", *LIBRARIES)
    yield "|---|" + "--:|" * len(LIBRARIES)
    for title, measure in {
        "2,000 calls against an unknown quota": lambda library: run(batch(library)),
        "Work done in time, at twice a rate limit": lambda library: run(overload(library)),
        "100 POSTs whose replies are lost": lost_replies,
        "The worst second of an outage": lambda library: run(outage(library)),
    }.items():
        yield row(title, *map(measure, LIBRARIES))
