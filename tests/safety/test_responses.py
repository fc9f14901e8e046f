"""A response that is dropped is closed. With a pool of one, a leak would stop the next request."""

import asyncio
import urllib.error
from contextlib import suppress

import aiohttp
import anyio
import httpx
import httpx2
import pytest
import requests
import urllib3

from anyretry import Aborted, CancelToken, Policy, is_transient_response, retrying
from anyretry._safety.responses import aclose_response
from anyretry.testing import VirtualClock
from tests.safety.backend import BODY
from tests.safety.clients import OPENER, TLS

POLICY = Policy(base_delay=0, retry_on_result=is_transient_response)


def client_for(runtime, module=httpx):
    cls = module.AsyncClient if runtime.is_async else module.Client
    return cls(limits=module.Limits(max_connections=1), timeout=5, verify=TLS)


def exchange(runtime, policy, url, module=httpx, raises=False):
    """Stream a GET under a policy. Give each response, and whether it was closed by the end."""
    client, responses = client_for(runtime, module), []

    def note(response):
        responses.append(response)
        return response.raise_for_status() if raises else response

    def get():
        return note(client.send(client.build_request("GET", url), stream=True))

    async def async_get():
        return note(await client.send(client.build_request("GET", url), stream=True))

    def main():
        with client:
            with suppress(Aborted, module.HTTPStatusError):
                policy.call(get)
            return [(response.status_code, response.is_closed) for response in responses]

    async def async_main():
        async with client:
            with suppress(Aborted, module.HTTPStatusError):
                await policy.acall(async_get)
            return [(response.status_code, response.is_closed) for response in responses]

    return runtime.run(async_main if runtime.is_async else main)


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("module", [httpx, httpx2])
def test_a_retry_closes_it(runtime, backend, module, raises):
    closed = exchange(runtime, POLICY, backend.url("503"), module, raises)
    assert closed == [(503, True), (200, False)]


@pytest.mark.parametrize("raises", [False, True])
def test_the_one_that_the_caller_gets_stays_open(runtime, backend, raises):
    policy = POLICY.replace(attempts=1)
    assert exchange(runtime, policy, backend.url("503"), raises=raises) == [(503, False)]


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("when", ["during the attempt", "before the sleep"])
def test_a_token_closes_it(runtime, backend, events, raises, when):
    token = CancelToken()

    def cancel(outcome):
        token.cancel()
        return True

    hooks = {"retry_on": cancel, "retry_on_result": cancel}
    policy = POLICY.replace(cancel=token, **(hooks if "attempt" in when else {"on_event": cancel}))
    assert exchange(runtime, policy, backend.url("503"), raises=raises) == [(503, True)]
    assert [event.reason for event in events if event.reason] == ["cancelled"]


@pytest.mark.parametrize("how", ["scope on asyncio", "scope on trio", "Task.cancel"])
def test_a_cancelled_task_still_frees_the_connection(backend, how):
    async def main():
        limits = httpx.Limits(max_connections=1)
        async with httpx.AsyncClient(limits=limits, timeout=5, verify=TLS) as client:
            request = client.build_request("GET", backend.url("503"))
            with anyio.CancelScope() as scope, suppress(asyncio.CancelledError):
                cancel = asyncio.current_task().cancel if how == "Task.cancel" else scope.cancel
                policy = POLICY.replace(on_event=lambda event: cancel())
                await policy.acall(client.send, request, stream=True)
            assert len(backend.requests) == 1
            return (await client.send(request)).content

    assert anyio.run(main, backend="trio" if "trio" in how else "asyncio") == BODY


def test_it_is_closed_before_the_sleep_and_after_the_event(backend):
    class Spy(VirtualClock):
        def sleep(self, seconds, latches):
            seen.append(seen[0].raw.closed)

    seen = []
    policy = POLICY.replace(
        clock=Spy(), on_event=lambda event: seen.extend([event.result, event.result.raw.closed])
    )
    with policy.call(requests.get, backend.url("503"), stream=True) as response:
        assert response.content == BODY
    assert seen[1:3] == [False, True]


def test_urllib3(backend):
    with urllib3.PoolManager(maxsize=1, block=True) as pool:
        options = {"preload_content": False, "pool_timeout": 5}
        assert POLICY.call(pool.request, "GET", backend.url("503"), **options).read() == BODY


def test_aiohttp(backend):
    async def main():
        connector = aiohttp.TCPConnector(limit=1)
        async with aiohttp.ClientSession(connector=connector) as session:
            # The first reply never ends, so nothing but a close frees its connection.
            policy = POLICY.replace(retry_on_result=lambda response: len(backend.requests) == 1)
            limit = aiohttp.ClientTimeout(connect=5)
            response = await policy.acall(session.get, backend.url("trickle"), timeout=limit)
            return await response.read()

    assert asyncio.run(main()) == BODY


def test_every_form_closes_the_response_beneath_an_error(way, backend):
    errors = []

    def get():
        try:
            OPENER.open(backend.url("503")).close()
        except urllib.error.HTTPError as error:
            errors.append(error)
            raise LookupError from error

    way.call(Policy(base_delay=0, retry_on=LookupError), get)
    assert [error.closed for error in errors] == [True]


def test_nothing_else_is_closed(loop, tmp_path):
    with open(tmp_path / "file", "w") as file:
        retrying(POLICY, retry_on_result=bool)(lambda: file)()
        loop.run(aclose_response, file)
        assert not file.closed
