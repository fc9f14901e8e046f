import asyncio

import aiolimiter

from anyretry import RateLimit
from tests.migrating.guide import Section
from tests.support.simulation import now, simulate

section = Section("From aiolimiter", aiolimiter)
ACQUIRE = "async def run(limiter, n): {}"


def starts(build, costs):
    """Give the whole second at which each of a batch of calls starts."""

    async def main():
        call, began = build(), now()

        async def timed(cost):
            try:
                await call(cost)
            except ValueError:
                return "refused"
            return round(now() - began)

        return await asyncio.gather(*map(timed, costs))

    return simulate(main())


async def nothing(n):
    pass


@section.check("AsyncLimiter(10, 60)")
def rate(row):
    old = starts(lambda: row.theirs.value().acquire, [1] * 15)
    row.compare(old, starts(lambda: row.ours.value()(nothing), [1] * 15))
    assert old == [0] * 10 + [6, 12, 18, 24, 30]


@section.check("await limiter.acquire(n)")
def cost(row):
    def theirs():
        limiter = aiolimiter.AsyncLimiter(10, 60)
        return lambda n: row.theirs.function(ACQUIRE)(limiter, n)

    def ours():
        return RateLimit(10, per=60, burst=10, **row.ours.settings())(nothing)

    old, new = starts(theirs, [10, 5, 5, 20]), starts(ours, [10, 5, 5, 20])
    row.compare(old, new)
    assert (old, new) == ([0, 30, 60, "refused"], [0, 6, 36, 66])
