"""The other ways to apply a policy, each beside the nearest form in its peers."""

import collections
import threading
from itertools import repeat

import nopanic
import pyresilience
import stamina
import tenacity

from anyretry import CancelToken, RetryBudget, retrying, scope
from tests.benchmarks.peers import (
    POLICY,
    STAMINA,
    TENACITY,
    adapter,
    async_adapter,
    async_work,
    nopanic_retry,
    work,
)
from tests.benchmarks.timing import OURS, Result, awaiting, awaiting_get, calling, calling_get, race

with_stamina = stamina.retry(on=ConnectionError, **STAMINA)


def one_call():
    caller = stamina.RetryingCaller(**STAMINA).on(ConnectionError)
    peers = {
        "tenacity": calling(tenacity.Retrying(**TENACITY), work),
        "stamina": calling(caller, work),
        "nopanic": calling(nopanic_retry().call, work),
    }
    caller = stamina.AsyncRetryingCaller(**STAMINA).on(ConnectionError)
    async_peers = {
        "tenacity": awaiting(tenacity.AsyncRetrying(**TENACITY), async_work),
        "stamina": awaiting(caller, async_work),
        "nopanic": awaiting(nopanic_retry().acall, async_work),
    }
    own = retrying(policy_from=lambda self: POLICY)
    for case, ours in {
        "call": calling(POLICY.call, work),
        "policy_from": calling_get(adapter(own)),
        "proxy": calling_get(POLICY.proxy(adapter(), "get")),
    }.items():
        yield Result(case, "ns", race({OURS: ours} | peers, calling(work)))
    for case, ours in {
        "acall": awaiting(POLICY.acall, async_work),
        "policy_from, async": awaiting_get(async_adapter(own)),
        "proxy, async": awaiting_get(POLICY.proxy(async_adapter(), "get")),
    }.items():
        yield Result(case, "ns", race({OURS: ours} | async_peers, awaiting(async_work)))


def blocks():
    def block(attempts):
        def loop(n):
            for _ in repeat(None, n):
                for attempt in attempts():
                    with attempt:
                        work(1)

        return loop

    def async_block(attempts):
        async def loop(n):
            for _ in repeat(None, n):
                async for attempt in attempts():
                    with attempt:
                        work(1)

        return loop

    for case, form, theirs in [
        ("block", block, tenacity.Retrying(**TENACITY)),
        ("block, async", async_block, tenacity.AsyncRetrying(**TENACITY)),
    ]:
        loops = {
            OURS: form(lambda: POLICY),
            "tenacity": form(lambda theirs=theirs: theirs),
            "stamina": form(lambda: stamina.retry_context(ConnectionError, **STAMINA)),
        }
        yield Result(case, "ns", race(loops, calling(work)))


def generators():
    def rows(n):
        yield from repeat(1, n)

    async def async_rows(n):
        for row in repeat(1, n):
            yield row

    def through(n):
        for row in rows(n):  # noqa: UP028
            yield row

    async def async_through(n):
        async for row in async_rows(n):
            yield row

    def drain(stream):
        return lambda n: collections.deque(stream(n), 0)

    def async_drain(stream):
        async def loop(n):
            async for _ in stream(n):
                pass

        return loop

    # tenacity does not retry generators.
    for suffix, source, by_hand, consume, repeatedly in [
        ("", rows, through, drain, calling),
        (", async", async_rows, async_through, async_drain, awaiting),
    ]:
        ours = retrying(POLICY, resume=lambda last: {})(source)
        loops = {OURS: ours, "stamina": with_stamina(source), "nopanic": nopanic_retry()(source)}
        loops = {name: repeatedly(consume(stream)) for name, stream in loops.items()}
        yield Result(
            f"generator of one item{suffix}", "ns", race(loops, repeatedly(consume(source)))
        )
        loops = {OURS: consume(ours), "pass-through": consume(by_hand)}
        yield Result(f"each item of a generator{suffix}", "ns", race(loops))


def settings():
    attempts, event = TENACITY["stop"], threading.Event()

    def with_tenacity(**changes):
        return tenacity.retry(**TENACITY | changes)

    def resilient(retry=None, **more):
        return pyresilience.resilient(retry=pyresilience.RetryConfig(**retry or {}), **more)

    cases = {
        "a token": {
            OURS: retrying(POLICY, cancel=CancelToken()),
            "tenacity": with_tenacity(stop=attempts | tenacity.stop_when_event_set(event)),
        },
        "max_time": {
            OURS: retrying(POLICY, max_time=30),
            "nopanic": nopanic_retry(max_time=30),
            "tenacity": with_tenacity(stop=attempts | tenacity.stop_after_delay(30)),
            "stamina": stamina.retry(on=ConnectionError, **STAMINA | {"timeout": 30}),
        },
        "a budget": {
            OURS: retrying(POLICY, budget=RetryBudget()),
            "nopanic": nopanic_retry(budget=nopanic.RetryBudget()),
            "pyresilience": resilient(retry_budget=pyresilience.RetryBudgetConfig()),
        },
        "retry_on_result": {
            OURS: retrying(POLICY, retry_on_result=is_none),
            "nopanic": nopanic_retry(on_result=is_none),
            "pyresilience": resilient({"retry_on_result": is_none}),
            "tenacity": with_tenacity(retry=tenacity.retry_if_result(is_none)),
        },
    }
    for case, decorators in cases.items():
        for suffix, loop, fn in [("", calling, work), (", async", awaiting, async_work)]:
            loops = {name: loop(decorate(fn)) for name, decorate in decorators.items()}
            yield Result(f"with {case}{suffix}", "ns", race(loops, loop(fn)))


def is_none(result):
    return result is None


def scopes():
    outside = calling(retrying(POLICY)(work))

    def inside(n):
        with scope(cancel=CancelToken(), max_time=30, total_retries=2):
            outside(n)

    yield Result("a call inside a scope", "ns", race({OURS: inside, "outside": outside}))
