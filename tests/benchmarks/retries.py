"""The decorator, on success and on failure."""

import asyncio
import itertools
import logging
from unittest import mock

import backoff
import httpx
import nopanic
import stamina
import tenacity

import anyretry
from examples import servers
from tests.benchmarks.peers import (
    TENACITY,
    adapter,
    async_adapter,
    async_work,
    retry_decorators,
    work,
)
from tests.benchmarks.timing import OURS, Result, awaiting, awaiting_get, calling, calling_get, race

MANY = {f"option{n}": n for n in range(6)}


def first_try():
    sync, async_ = retry_decorators(False), retry_decorators(True)

    def wide(*args, **kwargs):
        return args

    for case, decorators, loop in [
        ("function", sync, lambda d: calling(d(work))),
        ("method", sync, lambda d: calling_get(adapter(d))),
        ("coroutine", async_, lambda d: awaiting(d(async_work))),
        ("async method", async_, lambda d: awaiting_get(async_adapter(d))),
        ("12 arguments", sync, lambda d: calling(d(wide), *range(5), **MANY)),
    ]:
        loops = {name: loop(decorate) for name, decorate in decorators.items()}
        yield Result(f"First try: {case}", "ns", race(loops, loop(lambda fn: fn)))


def flaky(make_error, is_async):
    """Give a function that fails twice and then succeeds, over and over."""
    fails = itertools.cycle([True, True, False]).__next__

    def call(x):
        if fails():
            make_error()
        return x

    async def async_call(x):
        return call(x)

    return async_call if is_async else call


def race_failures(decorators, make_error, is_async=False):
    async def yield_to_the_loop(seconds, result=None, sleep=asyncio.sleep):
        await sleep(0)

    loop = awaiting if is_async else calling
    loops = {
        name: loop(decorate(flaky(make_error, is_async))) for name, decorate in decorators.items()
    }
    with (
        mock.patch("time.sleep", lambda seconds: None),
        mock.patch("asyncio.sleep", yield_to_the_loop),
    ):
        return race(loops, loop(async_work if is_async else work))


def two_failures():
    def fail():
        raise ConnectionError

    logging.getLogger("opnieuw").disabled = True
    yield Result("Two failures", "ns", race_failures(retry_decorators(False), fail))
    yield Result("Two failures, async", "ns", race_failures(retry_decorators(True), fail, True))


def obeying_a_hint():
    """Each is set up to retry a 503 but not a 404, and to wait for as long as the server says."""
    with servers.http(Unavailable) as url:
        response = httpx.get(url, trust_env=False)

    def is_unavailable(error):
        return isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (429, 503)

    def hint(error):
        return float(error.response.headers.get("retry-after", 0))

    def pass_on_the_hint(error):
        error.retry_after = hint(error)  # The only place where nopanic looks for one.
        return is_unavailable(error)

    decorators = {
        OURS: anyretry.retrying,
        "nopanic": nopanic.retry(3, pass_on_the_hint),
        "tenacity": tenacity.retry(
            **TENACITY | {"retry": tenacity.retry_if_exception(is_unavailable)},
            wait=lambda state: hint(state.outcome.exception()),
        ),
        "stamina": stamina.retry(
            on=lambda error: is_unavailable(error) and hint(error), attempts=3
        ),
        "python-backoff": backoff.on_exception(
            backoff.runtime,
            httpx.HTTPStatusError,
            giveup=lambda error: not is_unavailable(error),
            value=hint,
            max_tries=3,
            logger=None,
        ),
    }
    figures = race_failures(decorators, response.raise_for_status)
    yield Result("Two httpx 503s with Retry-After", "ns", figures)


class Unavailable(servers.Handler):
    def do_GET(self):
        self.reply(503, b"Try later", Retry_After=1, Content_Type="text/plain", Server="example")
