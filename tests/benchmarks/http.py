"""What `protect` adds to a request that succeeds.

A whole request takes hundreds of times as long as that, so each client is given a transport that
answers at once with a reply made beforehand, and sends a request that was built beforehand.
"""

import statistics
import time
from contextlib import suppress
from itertools import repeat

import httpx
import requests
import tenacity
from httpx_retries import RetryTransport

from anyretry import CircuitBreaker, PerKey, Policy
from anyretry.http import protect
from tests.benchmarks.peers import TENACITY
from tests.benchmarks.timing import OURS, Result, own_code

URL = "http://127.0.0.1/"
ROUNDS, PASSES = 300, 20


class NoCookies:
    """The standard library's jar would take most of the time, and drown the rest in its noise."""

    def extract_cookies(self, response):
        pass


class Transport(httpx.BaseTransport, httpx.AsyncBaseTransport):
    def __init__(self):
        self.response = httpx.Response(200, content=b"ok")
        self.stream = self.response.stream

    def handle_request(self, request):
        self.response.stream = self.stream
        return self.response

    async def handle_async_request(self, request):
        self.response.stream = self.stream
        return self.response


class Adapter(requests.adapters.BaseAdapter):
    def __init__(self):
        self.response = requests.Response()
        self.response.status_code = 200

    def send(self, request, **options):
        return self.response


def httpx_client(cls, wrap=lambda transport: transport):
    client = cls(transport=wrap(Transport()), trust_env=False)
    client._cookies = NoCookies()
    return client


def session():
    made = requests.Session()
    made.mount("http://", Adapter())
    return made


def sending(send, is_async=False):
    request = httpx.Request("GET", URL, extensions={"timeout": {}})

    def loop(n):
        for _ in repeat(None, n):
            send(request, auth=None, follow_redirects=False)

    async def async_loop(n):
        for _ in repeat(None, n):
            await send(request, auth=None, follow_redirects=False)

    def without_a_loop(n):  # Nothing here waits, and starting an event loop only adds noise.
        with suppress(StopIteration):
            async_loop(n).send(None)

    own_code(async_loop)
    return without_a_loop if is_async else own_code(loop)


def sending_prepared(send):
    request = requests.Request("GET", URL).prepare()

    def loop(n):
        for _ in repeat(None, n):
            send(request, timeout=5, allow_redirects=True, proxies={})

    return own_code(loop)


def per_host(host_of):
    return Policy(guards=[PerKey(host_of, lambda host: CircuitBreaker())])


def with_tenacity(send):
    return tenacity.retry(**TENACITY)(send)


def race(loops, bare):
    """Give the median of the nanoseconds by which each loop's pass is slower than `bare`'s.

    That is a thirtieth of `bare`, and less than the luck in anybody's best round. So each round is
    set against the rounds of `bare` just before and after it.
    """

    def clock(loop):
        start = time.perf_counter_ns()
        loop(PASSES)
        return (time.perf_counter_ns() - start) / PASSES

    added = {name: [] for name in loops}
    for _ in range(ROUNDS):
        for name, loop in loops.items():
            for warming in loop, bare:
                warming(5)
            before, own, after = clock(bare), clock(loop), clock(bare)
            added[name].append(own - (before + after) / 2)
    return {name: statistics.median(figures) for name, figures in added.items()}


def first_try():
    for cls in httpx.Client, httpx.AsyncClient:
        name, is_async = f"httpx.{cls.__name__}", cls is httpx.AsyncClient
        breakers = per_host(lambda request: request.url.host)
        sends = {
            OURS: protect(httpx_client(cls)).send,
            "httpx-retries": httpx_client(cls, RetryTransport).send,
            "breakers": protect(httpx_client(cls), breakers).send,
            "tenacity": with_tenacity(httpx_client(cls).send),
        }
        loops = {name: sending(send, is_async) for name, send in sends.items()}
        yield from rows(
            name, "httpx-retries", race(loops, sending(httpx_client(cls).send, is_async))
        )

    breakers = per_host(lambda request: request.url.split("/", 3)[2])
    sends = {
        OURS: protect(session()).send,
        "breakers": protect(session(), breakers).send,
        "tenacity": with_tenacity(session().send),
    }
    loops = {name: sending_prepared(send) for name, send in sends.items()}
    yield from rows("requests.Session", "tenacity", race(loops, sending_prepared(session().send)))


def rows(client, peer, figures):
    yield Result(client, "ns", {OURS: figures[OURS], peer: figures[peer]})
    guarded = {OURS: figures["breakers"], "tenacity": figures["tenacity"]}
    yield Result(f"{client}, with a breaker for each host", "ns", guarded)
