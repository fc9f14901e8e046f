"""A POST or PATCH whose fate is unknown is sent once. Everything else is still retried."""

import asyncio
import logging
from contextlib import closing, suppress
from functools import partial

import aiohttp
import anthropic
import anyio
import botocore.config
import botocore.session
import elasticsearch
import httpx
import openai
import pytest
import requests
import urllib3

from anyretry import (
    AttemptTimeout,
    Policy,
    Rule,
    Timeout,
    is_safe_to_repeat,
    is_transient,
    is_transient_response,
    retrying,
)
from anyretry._safety.writes import new_idempotency_key
from tests.safety.backend import BODY
from tests.safety.clients import CLIENTS, TLS, with_async_httpx, with_requests
from tests.safety.conftest import LEAKY
from tests.support.ways import Script, story

POLICY = Policy(attempts=2, base_delay=0)
STOPPED, RETRIED = "may_have_applied", "retry"
ASYNC_CLIENTS = [name for name, (runtime, _) in CLIENTS.items() if runtime.is_async]
BRIEF = 0.1

pytestmark = LEAKY  # httpcore, when it is cancelled during a handshake.


async def skipping_an_hour_once_sent(backend, work):
    """Await some work, and make its timers fire as soon as the server has its request."""

    async def skip():
        while not backend.requests:
            await asyncio.sleep(0.005)
        loop.time = lambda now=loop.time: now() + 3600

    loop = asyncio.get_running_loop()
    skipper = loop.create_task(skip())
    try:
        return await work
    finally:
        skipper.cancel()


@pytest.fixture
def decision(backend, events):
    """Make a request under a policy, and give what was decided after its first failure."""

    def decide(client, method, fault, policy=POLICY, headers=None, timeout=None):
        runtime, send = CLIENTS[client]
        waits = fault in ("stall", "trickle", "handshake")
        # On a busy machine, a brief timeout can fire before the request is out. Then allow more.
        for scale in 1, 5, 25:
            events.clear()
            backend.forget()
            guards = [Timeout(BRIEF * scale, sync="abandon")] if timeout == "guard" else []
            seconds = BRIEF * scale if waits and not guards else 20
            call = retrying(policy, guards=guards, on_event=note_arrivals)(send)
            arrived.clear()
            with suppress(Exception):
                runtime.run(call, method, backend.url(fault), headers, seconds)
            decided = next(step for step in story(events) if step != "timeout")
            if not waits or (decided == RETRIED if fault == "handshake" else arrived[0]):
                break
        return decided

    def note_arrivals(event):
        arrived.append(len(backend.requests))

    arrived = []
    return decide


@pytest.mark.parametrize("fault", ["stall", "reset", "hangup", "cut", "trickle", "502", "504"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_post_that_may_have_applied_is_sent_once(decision, backend, client, fault):
    assert decision(client, "POST", fault) == STOPPED
    assert backend.requests == [("POST", b"order")]


@pytest.mark.parametrize("fault", ["reset", "520", "524"])
@pytest.mark.parametrize("client", CLIENTS)
def test_so_is_a_patch(decision, backend, client, fault):
    assert decision(client, "PATCH", fault) == STOPPED
    assert backend.requests == [("PATCH", b"order")]


@pytest.mark.parametrize("fault", ["reset", "cut", "504"])
@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
@pytest.mark.parametrize("client", CLIENTS)
def test_other_methods_are_retried(decision, backend, client, method, fault):
    assert decision(client, method, fault) == RETRIED
    assert backend.requests == [(method, b"order")] * 2


@pytest.mark.parametrize("fault", ["refused", "handshake", "408", "429", "503"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_post_that_was_turned_away_is_retried(decision, client, fault):
    assert decision(client, "POST", fault) == RETRIED


@pytest.mark.parametrize("fault", ["reset", "cut", "504", "303-refused"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_key_exempts_a_post(decision, client, fault):
    unseen = (client, fault) in [("urllib", "cut"), ("urllib3", "504")]  # They keep no request.
    decided = decision(client, "POST", fault, headers={"X-IDEMPOTENCY-Key": "order-1"})
    assert decided == (STOPPED if unseen else RETRIED)


@pytest.mark.parametrize("key", ["", new_idempotency_key()], ids=["empty", "for one attempt"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_key_that_the_server_will_not_see_again_does_not(decision, client, key):
    assert decision(client, "POST", "reset", headers={"Idempotency-Key": key}) == STOPPED


@pytest.mark.parametrize("fault", ["303-refused", "302-refused", "303-reset", "302-503", "303-429"])
@pytest.mark.parametrize("client", CLIENTS)
def test_a_post_that_was_redirected_is_sent_once(decision, client, fault):
    unseen = (client, fault) == ("urllib3", "303-429")  # Its response remembers only a GET.
    assert decision(client, "POST", fault) == (RETRIED if unseen else STOPPED)
    assert decision(client, "GET", fault) == RETRIED


@pytest.mark.parametrize("client", ASYNC_CLIENTS)
@pytest.mark.parametrize(
    ("method", "fault", "expected"),
    [
        ("POST", "stall", STOPPED),
        ("POST", "trickle", STOPPED),
        ("POST", "handshake", RETRIED),
        ("GET", "stall", RETRIED),
    ],
)
def test_a_request_that_timeout_cancelled(decision, events, client, method, fault, expected):
    assert decision(client, method, fault, timeout="guard") == expected
    assert isinstance(events[0].error, AttemptTimeout)


@pytest.mark.parametrize("client", [name for name in CLIENTS if name not in ASYNC_CLIENTS])
@pytest.mark.parametrize(("method", "expected"), [("POST", STOPPED), ("GET", RETRIED)])
def test_a_request_in_a_thread_that_was_abandoned(
    decision, backend, events, client, method, expected
):
    assert decision(client, method, "stall", timeout="guard") == expected
    assert events[0].error.still_running
    backend.hang_up()


@pytest.mark.parametrize("limit", ["wait_for", "timeout", "fail_after"])
def test_a_post_that_the_users_own_timeout_cancelled(backend, events, limit):
    async def post():
        return await with_async_httpx(httpx, "POST", backend.url("stall"), timeout=None)

    @retrying(POLICY)
    async def order():
        if limit == "wait_for":
            return await asyncio.wait_for(post(), 60)
        if limit == "timeout":
            async with asyncio.timeout(60):
                return await post()
        with anyio.fail_after(60):
            return await post()

    with pytest.raises(TimeoutError):
        asyncio.run(skipping_an_hour_once_sent(backend, order()))
    assert (story(events), len(backend.requests)) == ([STOPPED], 1)


def test_waiting_for_the_pool_sends_nothing(backend, events, loop):
    async def main():
        limits = httpx.Limits(max_connections=1)
        async with (
            httpx.AsyncClient(limits=limits, verify=TLS) as client,
            client.stream("GET", backend.url("trickle")),
        ):
            with pytest.raises(httpx.PoolTimeout):
                await POLICY.acall(client.post, backend.url("200"), timeout=0.01)
            with pytest.raises(AttemptTimeout):
                await POLICY.replace(guards=[Timeout(0.3)]).acall(client.post, backend.url("200"))

    loop.run(main)
    assert [step for step in story(events) if step != "timeout"] == [RETRIED, "exhausted"] * 2


@pytest.mark.parametrize(("method", "sent"), [("POST", 1), ("GET", 2)])
def test_a_cut_in_a_streamed_reply(backend, method, sent):
    def by_requests(url):
        with requests.request(method, url, stream=True) as response:
            return b"".join(response.iter_content(10))

    def by_httpx(url):
        with httpx.stream(method, url, verify=TLS) as response:
            return b"".join(response.iter_bytes())

    async def by_aiohttp(url):
        async with aiohttp.request(method, url) as response:
            return b"".join([chunk async for chunk in response.content.iter_chunked(10)])

    for read in by_requests, by_httpx, by_aiohttp:
        backend.forget()
        with suppress(OSError, httpx.TransportError, aiohttp.ClientPayloadError):
            body = POLICY.call(read, backend.url("cut"))
            assert (asyncio.run(body) if read is by_aiohttp else body) == BODY
        assert len(backend.requests) == sent, read


async def aiohttp_response(method, url):
    async with aiohttp.ClientSession() as session:
        response = await session.request(method, url)
        await response.read()
        return response


@pytest.mark.parametrize("retry_on", [is_transient, is_safe_to_repeat])
@pytest.mark.parametrize(
    ("method", "fault", "sent"),
    [("POST", "504", 1), ("POST", "302-503", 2), ("POST", "503", 2), ("GET", "504", 2)],
)
@pytest.mark.parametrize(
    "send",
    [
        requests.request,
        partial(httpx.request, follow_redirects=True, verify=TLS),
        urllib3.request,
        aiohttp_response,
    ],
    ids=["requests", "httpx", "urllib3", "aiohttp"],
)
def test_a_returned_response(backend, events, send, method, fault, sent, retry_on):
    policy = POLICY.replace(retry_on=retry_on, retry_on_result=is_transient_response)
    response = policy.call(send, method, backend.url(fault))
    response = asyncio.run(response) if send is aiohttp_response else response
    stops = method == "POST" and fault != "503"
    assert is_transient_response(response) == stops
    assert story(events) == ([STOPPED] if stops else [RETRIED, "recovered"])
    assert len(backend.requests) == sent


def test_every_form_stops_with_the_real_error_and_names_the_way_out(way, backend, caplog):
    with pytest.raises(requests.ConnectionError) as caught:
        way.call(POLICY, lambda: with_requests("POST", backend.url("reset")))
    assert is_transient(caught.value)
    assert len(backend.requests) == 1
    [record] = caplog.records
    assert record.levelno == logging.WARNING
    assert "idempotent=True" in record.message


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"idempotent": True}, RETRIED),
        ({"retry_on": requests.HTTPError}, RETRIED),
        ({"retry_on": (is_transient, requests.HTTPError)}, RETRIED),
        ({"retry_on": (is_transient, 504)}, RETRIED),
        ({"retry_on": lambda error: is_transient(error)}, RETRIED),
        ({"rules": [Rule(504)]}, RETRIED),
        ({"rules": [Rule(429)]}, STOPPED),
        ({"retry_on": (is_transient, KeyError, 500)}, STOPPED),
        ({"allow_spent_arguments": True, "before_retry": id}, STOPPED),
    ],
)
def test_the_users_own_decision_stands(decision, settings, expected):
    assert decision("requests", "POST", "504", POLICY.replace(**settings)) == expected


def test_the_users_own_test_of_a_result_stands(backend):
    policy = POLICY.replace(retry_on_result=lambda response: not response.ok)
    assert policy.call(requests.post, backend.url("504")).ok


def test_resume_vouches_for_a_stream(backend):
    @retrying(POLICY, resume=lambda last: {})
    def rows():
        yield with_requests("POST", backend.url("reset"))

    assert list(rows()) == [BODY]


class ShopError(Exception):
    pass


@pytest.mark.parametrize("how", ["from", "from None", "while handling", "group"])
@pytest.mark.parametrize(("method", "expected"), [("POST", STOPPED), ("GET", RETRIED)])
def test_under_the_users_own_error(backend, events, how, method, expected):
    def order():
        try:
            return with_requests(method, backend.url("reset"))
        except OSError as error:
            if how == "from":
                raise ShopError from error
            if how == "from None":
                raise ConnectionError from None
            if how == "group":
                raise ExceptionGroup("", [ConnectionRefusedError(), error]) from None
            return with_requests("GET", backend.url("refused"))

    with suppress(Exception):
        POLICY.call(order)
    assert story(events)[0] == expected


def test_a_failure_to_connect_does_not_speak_for_the_next_request(backend, events):
    def order():
        try:
            return with_requests("POST", backend.url("refused"))
        except OSError:
            return with_requests("POST", backend.url("reset"))

    with pytest.raises(OSError):
        POLICY.call(order)
    assert story(events) == [STOPPED]


def test_finding_out_what_became_of_a_post_is_retried(way, backend):
    try:
        with_requests("POST", backend.url("reset"))
    except OSError:
        assert way.call(POLICY, Script(ConnectionError, "it applied")) == "it applied"
        for attempt in POLICY:
            with attempt:
                if attempt.number == 1:
                    raise ConnectionError from None
        assert attempt.number == 2


def test_an_outer_retry_stops_too(backend):
    with pytest.raises(OSError):
        POLICY.call(POLICY.call, with_requests, "POST", backend.url("reset"))
    assert len(backend.requests) == 1


def test_a_status_that_a_hook_raises_after_a_redirect(backend, events):
    def check(response):
        if not response.is_redirect:
            response.raise_for_status()  # It has no history yet.

    client = httpx.Client(event_hooks={"response": [check]}, follow_redirects=True, verify=TLS)
    with client, pytest.raises(httpx.HTTPStatusError):
        POLICY.call(client.post, backend.url("303-503"))
    assert story(events) == [STOPPED]


def test_a_refusal_does_not_speak_for_a_post_before_it(backend, events):
    def order():
        try:
            httpx.post(backend.url("reset"), verify=TLS)
        except httpx.TransportError:
            httpx.post(backend.url("503.2"), verify=TLS).raise_for_status()

    with pytest.raises(httpx.HTTPStatusError):
        POLICY.call(order)
    assert story(events) == [STOPPED]


def test_each_of_many_redirects_is_looked_at_once(events):
    """Each hop has all the earlier ones as its history, so there are 2**30 ways to the first."""

    def answer(request):
        hop = int(request.url.path[1:])
        return httpx.Response(307 if hop < 30 else 503, headers={"Location": f"/{hop + 1}"})

    transport = httpx.MockTransport(answer)
    client = httpx.Client(transport=transport, follow_redirects=True, max_redirects=30)
    with client, pytest.raises(httpx.HTTPStatusError):
        POLICY.call(lambda: client.post("http://127.0.0.1/0").raise_for_status())
    assert story(events) == [STOPPED]


def test_an_error_that_is_returned(backend, events):
    @retrying(POLICY, retry_on_result=is_transient_response)
    def post():
        try:
            return httpx.post(backend.url("502"), verify=TLS).raise_for_status()
        except httpx.HTTPStatusError as error:
            return error

    assert post().response.status_code == 502
    assert story(events) == [STOPPED]


def test_a_hand_made_error_is_retried():
    for error in (
        httpx.ReadTimeout("slow"),
        requests.ReadTimeout(request=requests.PreparedRequest()),
    ):
        assert POLICY.call(Script(error, "ok")) == "ok"


def by_openai(url):
    with openai.OpenAI(api_key="dummy", base_url=url, max_retries=0) as client:
        client.post("/", cast_to=object)


def by_anthropic(url):
    with anthropic.Anthropic(api_key="dummy", base_url=url, max_retries=0) as client:
        client.post("/", cast_to=object)


def by_botocore(url):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    make = botocore.session.Session().create_client
    with closing(make("dynamodb", "x", endpoint_url=url, config=config, **keys)) as client:
        client.list_tables()


def by_elasticsearch(url):
    with elasticsearch.Elasticsearch(url, max_retries=0) as client:
        client.index(index="orders", document={})


@pytest.mark.parametrize("fault", ["reset", "504"])
@pytest.mark.parametrize("sdk", [by_openai, by_anthropic, by_botocore, by_elasticsearch])
def test_an_sdk_that_resends_posts_itself_is_retried(backend, events, sdk, fault):
    with suppress(Exception):  # The second answer is none that it knows.
        POLICY.call(sdk, backend.url(fault))
    assert [method for method, _ in backend.requests] == ["POST"] * 2


def test_so_is_one_that_timeout_cancelled(backend, events):
    async def main():
        url = backend.url("stall")
        async with openai.AsyncOpenAI(api_key="dummy", base_url=url, max_retries=0) as client:
            post = partial(client.post, "/", cast_to=object, options={"timeout": None})
            await POLICY.replace(guards=[Timeout(60)]).acall(post)

    asyncio.run(skipping_an_hour_once_sent(backend, main()))
    assert story(events) == ["timeout", RETRIED, "recovered"]
