"""Guards, timeouts and deadlines around each attempt."""

import threading

import aiohttp
import anyio
import pytest
import urllib3

from anyretry import (
    AttemptTimeout,
    Bulkhead,
    CircuitBreaker,
    CircuitOpen,
    Hedge,
    PerKey,
    Policy,
    RateLimit,
    RateLimited,
    Timeout,
    scope,
    time_left,
)
from anyretry.http import protect
from anyretry.testing import VirtualClock, virtual_time
from examples.servers import wait_until
from tests.http.clients import AIOHTTP, ASYNC, HTTPX, REQUESTS, SYNC, only, result
from tests.http.server import redirect, reply, slow_body, stall, unfinished, very_late
from tests.http.test_bodies import upload_for
from tests.support.ways import story


async def test_each_origin_has_its_own_breaker(protected, server, tls_server):
    by_scheme = PerKey(lambda request: str(request.url)[:5], lambda _: CircuitBreaker(min_calls=3))
    http, dead = protected(guards=[by_scheme]), server.route(503)
    assert (await http.get(dead.url)).status == 503
    with pytest.raises(CircuitOpen):
        await http.get(dead.url)
    assert dead.calls == 3
    assert (await http.get(tls_server.route(200).url)).status == 200


async def test_a_plain_no_does_not_open_a_breaker(protected, server):
    http = protected(guards=[breaker := CircuitBreaker(min_calls=2)])
    for status in 404, 429, 404:
        await http.get(server.route(status).url)
    assert breaker.state == "closed"


async def test_cost_gets_the_request_of_each_attempt_and_hop(protected, server):
    asked, first = [], server.route(429, redirect(303, server.route(503, 200)))
    limit = RateLimit(10_000, cost=lambda request: asked.append(request.method) or 1)
    await protected(guards=[limit]).post(first.url)
    assert asked == ["POST", "POST", "GET", "GET"]


async def test_a_hint_pauses_a_limit(protected, server):
    http = protected(guards=[RateLimit(10_000, max_wait=1)], attempts=1)
    route = server.route(reply(429, Retry_After=50))
    assert (await http.get(route.url)).status == 429
    with pytest.raises(RateLimited):
        await http.get(route.url)


async def test_a_place_is_held_only_during_an_attempt(protected, server):
    bulkhead, held = Bulkhead(1), []

    def noting(step):
        return lambda handler: held.append(bulkhead.in_flight) or step(handler)

    http = protected(guards=[bulkhead], before_retry=lambda event: held.append(bulkhead.in_flight))
    async with http.stream(server.route(noting(reply(503)), noting(unfinished(200))).url):
        assert [*held, bulkhead.in_flight] == [1, 0, 1, 0]


async def test_each_hop_has_its_own_attempts(protected, server):
    last = server.route(502, 502, 200)
    first = server.route(429, 429, redirect(303, last))
    sent = await protected().post(first.url, body=b"order")
    assert (sent.status, len(sent.response.history)) == (200, 1)
    assert [seen.method for seen in first.seen + last.seen] == ["POST"] * 3 + ["GET"] * 3


async def test_a_response_that_ends_the_retrying_keeps_its_history(protected, server):
    sent = await protected().post(server.route(redirect(307, server.route(429))).url)
    assert (sent.status, len(sent.response.history)) == (429, 1)


async def test_max_time_spans_the_hops(protected, server, events):
    last = server.route(503)
    first = server.route(503, 503, redirect(302, last))
    waits = {"base_delay": 30, "max_delay": 30, "jitter": "none", "attempts": 9}
    http = protected(max_time=100, clock=(clock := VirtualClock()), **waits)
    assert (await http.get(first.url)).status == 503
    assert (clock.sleeps, story(events)[-1], time_left()) == ([30] * 3, "deadline", None)


@pytest.mark.parametrize("where", ["scope", "policy"])
async def test_a_deadline_cuts_the_first_attempts_timeout(protected, server, where):
    http = protected(max_time=0.05 if where == "policy" else None)
    with pytest.raises(http.timed_out), scope(max_time=0.05 if where == "scope" else None):
        await http.get(server.route(very_late).url, timeout=60)


async def test_a_deadline_that_has_passed_is_a_timeout(protected, server):
    http = protected()
    with pytest.raises(http.timed_out), scope(max_time=0):
        await http.get(server.route(stall).url)


async def test_impatient_callers_do_not_open_a_breaker(protected, server):
    http = protected(guards=[breaker := CircuitBreaker(min_calls=2)])
    for _ in range(3):
        with pytest.raises(http.timed_out), scope(max_time=0.01):
            await http.get(server.route(stall).url)
    assert breaker.state == "closed"


async def test_the_clients_own_timeouts_open_a_breaker(protected, server):
    http = protected(guards=[breaker := CircuitBreaker(min_calls=2)], attempts=2)
    with pytest.raises(http.timed_out), scope(max_time=60):
        await http.get(server.route(stall).url, timeout=0.02)
    assert breaker.state == "open"


async def test_a_deadline_covers_a_stream_only_until_its_headers(protected, server):
    http = protected(guards=[Timeout(0.15, sync="cooperative")], attempts=50)
    async with http.stream(server.route(slow_body(0.25)).url) as (_, chunks):
        assert [chunk async for chunk in chunks] == [b"late"]


@only(HTTPX)
async def test_all_four_timeouts_are_cut_and_put_back(unprotected):
    httpx, seen = unprotected().httpx, []
    transport = httpx.MockTransport(
        lambda request: seen.append(dict(request.extensions["timeout"])) or httpx.Response(200)
    )
    client = protect(unprotected(transport=transport).client)
    timeout = httpx.Timeout(connect=1, read=None, write=500, pool=500)
    with scope(max_time=100):
        response = await result(client.get("http://127.0.0.1/", timeout=timeout))
    assert seen[0].pop("connect") == 1
    assert [50 < seconds <= 100 for seconds in seen[0].values()] == [True] * 3
    assert response.request.extensions["timeout"] == timeout.as_dict()


@only(REQUESTS)
@pytest.mark.parametrize("timeout", [None, 60, (60, None), urllib3.Timeout(read=60)])
async def test_every_form_of_timeout_is_cut(protected, server, timeout):
    http = protected()
    with pytest.raises(http.timed_out), scope(max_time=0.05):
        http.client.get(server.route(very_late).url, timeout=timeout)
    with scope(max_time=60):
        assert http.client.get(server.route(slow_body(0)).url, timeout=timeout, stream=True).content


@only(AIOHTTP)
async def test_aiohttps_total_covers_all_attempts(protected, server, events):
    http = protected(client={"timeout": aiohttp.ClientTimeout(total=50)}, attempts=None)
    for options, calls in ({}, 2), ({"timeout": aiohttp.ClientTimeout(total=100)}, 4):
        route = server.route(reply(503, Retry_After=30))
        with virtual_time():
            async with http.client.get(route.url, **options) as response:
                assert (response.status, route.calls, story(events)[-1]) == (503, calls, "deadline")
    with pytest.raises(TimeoutError):
        await http.client.get(server.route(503, stall).url, timeout=aiohttp.ClientTimeout(0.1))


async def test_a_hung_attempt_is_retried_under_timeout(protected, server, events):
    http = protected(guards=[Timeout(0.1, sync="cooperative")], attempts=50)
    assert (await http.get(server.route(stall, 200).url)).status == 200
    assert isinstance(events[0].error, (AttemptTimeout, *http.timed_out))


@only(SYNC)
async def test_a_reply_to_an_abandoned_attempt_is_closed(protected, server):
    """Its headers drip, so no timeout of the client ends it."""
    answer, timeout = threading.Event(), Timeout(0.2, sync="abandon")

    def drip(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nX-Drip: ")
        while not answer.wait(0.005):
            handler.wfile.write(b".")
        handler.wfile.write(b"\r\n\r\n")
        handler.rfile.read(1)

    http = protected(guards=[timeout], attempts=1)
    with pytest.raises((AttemptTimeout, *http.timed_out)):
        async with http.stream(server.route(drip).url):
            pass
    answer.set()
    wait_until(lambda: not timeout.snapshot()["abandoned"])
    assert (await result(protect(http.client).get(server.route(200).url))).status_code == 200


@only(ASYNC)
async def test_a_hedge_copies_what_may_be_repeated(protected, server):
    http = protected(client={"pool": 20}, guards=[Hedge(0.05)], attempts=1)
    for method, headers in [("GET", {}), ("PUT", {}), ("POST", {"Idempotency-Key": "mine"})] * 2:
        route = server.route(stall, 200)
        assert (await http.request(method, route.url, body=b"a", headers=headers)).status == 200
        assert route.seen[1].body == b"a"


@only(ASYNC)
async def test_a_hedge_copies_no_unvouched_write_and_no_file(protected, server, tmp_path, events):
    def slow(handler):
        threading.Event().wait(0.05)
        reply(200)(handler)

    http, route = protected(client={"pool": 20}, guards=[Hedge(0.001)]), server.route(slow)
    await http.post(route.url, body=b"order")
    (tmp_path / "upload").write_bytes(b"data")
    with (tmp_path / "upload").open("rb") as file:
        await http.put(route.url, body=upload_for(http, file))
    assert (route.calls, events) == (2, [])


@only(ASYNC)
async def test_a_hedges_bad_status_loses_and_is_closed(protected, server):
    http = protected(client={"pool": 20}, guards=[Hedge(0.02)], attempts=1)
    has_failed, is_closed = threading.Event(), threading.Event()

    def fail(handler):
        handler.send_head(503, Content_Length=9)
        has_failed.set()
        stall(handler)
        is_closed.set()

    def succeed(handler):
        has_failed.wait(30)
        threading.Event().wait(0.05)
        reply(200)(handler)

    async with http.stream(server.route(succeed, fail).url) as (status, _):
        assert status == 200
        assert await anyio.to_thread.run_sync(is_closed.wait, 30)


@only(SYNC)
async def test_what_a_sync_client_cannot_honour_is_refused_at_once(unprotected, server):
    async def repair(event): ...

    http = unprotected()
    for words, settings in {
        "Hedge": {"guards": [Hedge(1)]},
        "sync='cooperative'": {"guards": [Timeout(1)]},
        "before_retry": {"before_retry": repair},
    }.items():
        with pytest.raises(TypeError, match=f"protect an async client.*{words}"):
            protect(http.client, Policy(**settings))
    assert (await http.get(server.route(503, 200).url)).status == 503
