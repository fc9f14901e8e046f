"""`is_safe_to_repeat` says yes only with proof that the server had no earlier request."""

import asyncio
import runpy
import traceback
import xmlrpc.client
from contextlib import suppress
from functools import partial

import aiohttp
import anthropic
import botocore.endpoint
import httpx
import httpx_aiohttp
import openai
import pytest
import redis
import requests
import urllib3
from redis.backoff import NoBackoff
from redis.retry import Retry

from anyretry import Policy, is_safe_to_repeat
from tests.classify import clients
from tests.classify.clients import CLIENTS, NO_TRUST
from tests.support.faults import DOWN, DROP, Reply, Scripted, error_from, verdict

pytestmark = pytest.mark.usefixtures("no_sleep")
BUSY = Reply(429)
ELSEWHERE = Reply(303, headers={"Location": "/elsewhere"})


def outcome(client, *steps):
    """Give the verdict on a client's failure, and how many requests the server had."""
    with Scripted(*steps) as server:
        return verdict(error_from(client, server.url, 20)), server.requests


def with_retrying_requests(url, timeout):
    retries = urllib3.Retry(1, allowed_methods=None, status_forcelist=[504], raise_on_status=False)
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=retries))
        session.post(url).raise_for_status()


def with_resending_auth(url, timeout):
    class Twice(httpx.Auth):
        def auth_flow(self, request):
            yield request
            yield request

    httpx.post(url, auth=Twice(), verify=NO_TRUST).raise_for_status()


def with_late_aiohttp_error(url, timeout):
    async def put():
        async with aiohttp.ClientSession() as session, session.put(url) as response:
            response.raise_for_status()

    asyncio.run(put())


def with_httpx_over_aiohttp(url, timeout):
    async def post():
        async with httpx_aiohttp.HttpxAiohttpClient(verify=NO_TRUST) as client:
            await client.post(url, json={})

    asyncio.run(post())


def with_openai_over_aiohttp(url, timeout):
    async def ask():
        options = {"http_client": openai.DefaultAioHttpClient(verify=NO_TRUST), "max_retries": 0}
        async with openai.AsyncOpenAI(api_key="dummy", base_url=url, **options) as client:
            await client.embeddings.create(model="model", input="text")

    asyncio.run(ask())


def with_redis(url, timeout):
    port = int(url.rpartition(":")[2])
    with redis.Redis("127.0.0.1", port, retry=Retry(NoBackoff(), 2)) as client:
        client.incr("n")


@pytest.mark.parametrize("then", [DOWN, BUSY], ids=["refused", "429"])
@pytest.mark.parametrize("client", sorted(CLIENTS.keys() - {"botocore"}))
def test_a_refusal_after_a_redirect_proves_nothing(client, then):
    assert outcome(CLIENTS[client], ELSEWHERE, then) == ("transient", 1 if then is DOWN else 2)


RESENDING = {
    "aiohttp": partial(clients.with_aiohttp, method="DELETE"),
    "anthropic": partial(clients.with_llm, anthropic.Anthropic, retries=1),
    "botocore": partial(clients.with_botocore, attempts=2),
    "elasticsearch": partial(clients.with_elasticsearch, retries=1),
    "openai": partial(clients.with_llm, openai.OpenAI, retries=1),
    "requests": with_retrying_requests,
}


@pytest.mark.parametrize("client", RESENDING)
def test_nor_does_a_429_after_the_clients_own_retry(client):
    assert outcome(RESENDING[client], DROP, BUSY) == ("transient", 2)


@pytest.mark.parametrize(
    ("client", "steps"),
    [
        *[pytest.param(client, (DROP, DOWN), id=name) for name, client in RESENDING.items()],
        (lambda url, timeout: urllib3.request("PUT", url, retries=1), (DROP, DOWN)),
        (lambda url, timeout: xmlrpc.client.ServerProxy(url).pay(), (DROP, DOWN)),
        (clients.with_httplib2, (DROP, DOWN)),
        (clients.with_tornado, (ELSEWHERE, DOWN)),
        (with_retrying_requests, (Reply(504), BUSY)),
        (with_resending_auth, (Reply(200), DOWN)),
        (with_resending_auth, (Reply(200), BUSY)),
        (with_late_aiohttp_error, (DROP, BUSY)),
        (with_httpx_over_aiohttp, (DROP,)),
        (with_openai_over_aiohttp, (DROP,)),
    ],
)
def test_a_request_that_arrived_is_never_called_safe(client, steps):
    assert outcome(client, *steps) == ("transient", len(steps) - steps.count(DOWN))


@pytest.mark.parametrize(
    ("client", "step"),
    [
        (with_retrying_requests, BUSY),
        *[(partial(clients.with_aiohttp, method="PUT"), step) for step in (DOWN, BUSY)],
        (with_openai_over_aiohttp, DOWN),
        (with_redis, DOWN),
    ],
)
def test_a_client_that_could_have_resent_but_did_not(client, step):
    assert outcome(client, step) == ("safe", 0 if step is DOWN else 1)


def test_a_bad_certificate_that_a_transport_calls_a_timeout(url):
    assert verdict(error_from(with_openai_over_aiohttp, url("certificate"), 20)) == "permanent"


@pytest.mark.parametrize(
    ("function", "client", "first"),
    [
        (httpx.Client._send_handling_redirects, CLIENTS["httpx"], ELSEWHERE),
        (requests.Session.resolve_redirects, CLIENTS["requests"], ELSEWHERE),
        (urllib3.HTTPConnectionPool.urlopen, with_retrying_requests, DROP),
        (aiohttp.ClientSession._request, CLIENTS["aiohttp"], ELSEWHERE),
        (aiohttp.ClientSession._request, RESENDING["aiohttp"], DROP),
        (botocore.endpoint.Endpoint._send_request, RESENDING["botocore"], DROP),
    ],
)
def test_a_rename_inside_a_client_makes_nothing_safe(monkeypatch, function, client, first):
    code = function.__code__
    kept = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], *code.co_cellvars}
    names = tuple(name if name in kept else f"new_{name}" for name in code.co_varnames)
    monkeypatch.setattr(function, "__code__", code.replace(co_name="new", co_varnames=names))
    assert outcome(client, first, DOWN) == ("transient", 1)


def test_nor_do_frames_that_were_cleared(url):
    error = error_from(CLIENTS["httpx"], url("refused"), 20)
    assert verdict(error) == "safe"
    traceback.clear_frames(error.__traceback__)
    assert verdict(error) == "transient"


@pytest.mark.parametrize(("folder", "expected"), [("site-packages", "transient"), ("app", "safe")])
def test_an_unknown_library_is_doubted_and_the_users_code_is_not(tmp_path, url, folder, expected):
    path = tmp_path / folder / "acme.py"
    path.parent.mkdir()
    path.write_text("import requests\ndef pay(url): requests.post(url)")
    pay = runpy.run_path(str(path), run_name="acme")["pay"]
    assert verdict(error_from(pay, url("refused"))) == expected

    # Wherever it is installed, the function that is retried is the user's own.
    heard = []
    with suppress(requests.ConnectionError):
        Policy(retry_on=is_safe_to_repeat, on_event=heard.append).call(pay, url("refused"))
    assert heard[-1].reason == "exhausted"


def test_each_member_of_a_group_needs_its_own_proof(url):
    refused, again, redirected = (
        error_from(CLIENTS["httpx"], url(fault), 20) for fault in ("refused", "refused", "redirect")
    )
    assert verdict(ExceptionGroup("", [refused, again])) == "safe"
    assert verdict(ExceptionGroup("", [refused, redirected])) == "transient"


def test_our_own_retries_are_resends_too():
    def send(url, timeout, policy):
        policy.call(CLIENTS["httpx"], url, timeout)

    careless, careful = Policy(idempotent=True), Policy(retry_on=is_safe_to_repeat)
    assert outcome(partial(send, policy=careless), DROP, DOWN) == ("transient", 1)
    assert outcome(partial(send, policy=careful), BUSY) == ("safe", 3)
    mixed = Policy(retry_on=(is_safe_to_repeat, KeyError))
    assert outcome(partial(send, policy=mixed), BUSY)[1] == 3
