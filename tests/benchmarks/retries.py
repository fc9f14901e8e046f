"""The decorator, on success and on failure."""

import itertools
import logging
from unittest import mock

import httpx
import requests

import anyretry
from examples.servers import free_port
from tests.benchmarks.peers import (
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

    for case, target, decorators, loop in [
        ("function", 5, sync, lambda d: calling(d(work))),
        ("method", 3, sync, lambda d: calling_get(adapter(d))),
        ("coroutine", 3, async_, lambda d: awaiting(d(async_work))),
        ("async method", 2.5, async_, lambda d: awaiting_get(async_adapter(d))),
        ("12 arguments", None, sync, lambda d: calling(d(wide), *range(5), **MANY)),
    ]:
        loops = {name: loop(decorate) for name, decorate in decorators.items()}
        yield Result(f"First try: {case}", "ns", race(loops, loop(lambda fn: fn)), target)


def two_failures():
    def flaky():
        fails = itertools.cycle([True, True, False]).__next__

        def call(x):
            if fails():
                raise ConnectionError
            return x

        return call

    logging.getLogger("opnieuw").disabled = True
    loops = {name: calling(d(flaky())) for name, d in retry_decorators(False).items()}
    with mock.patch("time.sleep", lambda seconds: None):
        figures = race(loops, calling(work))
    for peers, target in [(("pyresilience", "google-api-core"), 1), (("tenacity", "stamina"), 5)]:
        aside = tuple(figures.keys() - peers)
        yield Result(f"Two failures, against {' and '.join(peers)}", "ns", figures, target, aside)


def classifying():
    url = f"http://127.0.0.1:{free_port()}"
    response = httpx.Response(503, headers={"Retry-After": "1"}, request=httpx.Request("GET", url))
    for case, provoke in {
        "httpx 503": response.raise_for_status,
        "httpx refused": lambda: httpx.get(url, trust_env=False),
        "requests refused": lambda: requests.get(url, proxies={"http": ""}),
    }.items():
        try:
            provoke()
        except Exception as error:
            judge = calling(lambda x, error=error: anyretry.is_transient(error))
        loops = {OURS: judge, "tenacity": calling(retry_decorators(False)["tenacity"](work))}
        yield Result(
            f"is_transient({case}), against a success", "ns", race(loops, calling(work)), 1
        )
