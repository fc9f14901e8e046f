"""Real errors from real clients, against a server on loopback."""

import asyncio
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import aiohttp
import anthropic
import anyio
import botocore.config
import botocore.session
import elasticsearch
import google.api_core.exceptions
import grpc
import httplib2
import httpx
import httpx2
import openai
import pytest
import requests
import tornado.httpclient
import trio
import urllib3

from anyretry import is_transient_response, retry_after
from examples.servers import free_port
from tests.support.faults import error_from, verdict

AWS = botocore.session.Session()


def with_urllib(url, timeout):
    try:
        with urllib.request.urlopen(url, b"", timeout) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_requests(url, timeout):
    requests.post(url, timeout=timeout).raise_for_status()


def with_urllib3(url, timeout):
    with urllib3.PoolManager(retries=False) as pool:
        pool.request("POST", url, timeout=timeout)


def with_httpx(module, url, timeout):
    module.post(url, timeout=timeout, follow_redirects=True).raise_for_status()


def with_async_httpx(backend, url, timeout):
    async def post():
        async with httpx.AsyncClient(timeout=timeout, follow_redirects=True) as client:
            (await client.post(url)).raise_for_status()

    anyio.run(post, backend=backend)


def with_aiohttp(url, timeout):
    async def post():
        limits = aiohttp.ClientTimeout(sock_read=timeout)
        async with aiohttp.ClientSession(timeout=limits, raise_for_status=True) as session:
            await (await session.post(url)).read()

    asyncio.run(post())


def with_botocore(url, timeout, attempts=1):
    config = botocore.config.Config(read_timeout=timeout, retries={"total_max_attempts": attempts})
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    with closing(AWS.create_client("dynamodb", "x", endpoint_url=url, config=config, **keys)) as db:
        db.list_tables()


def with_llm(factory, url, timeout, retries=0):
    with factory(api_key="dummy", base_url=url, timeout=timeout, max_retries=retries) as client:
        client.models.list()


CLIENTS = {
    "urllib": with_urllib,
    "requests": with_requests,
    "httpx": partial(with_httpx, httpx),
    "httpx2": partial(with_httpx, httpx2),
    "httpx on asyncio": partial(with_async_httpx, "asyncio"),
    "httpx on trio": partial(with_async_httpx, "trio"),
    "aiohttp": with_aiohttp,
    "botocore": with_botocore,
    "openai": partial(with_llm, openai.OpenAI),
    "anthropic": partial(with_llm, anthropic.Anthropic),
}
WIRE = {
    "refused": "safe",
    "certificate": "permanent",
    "reset": "transient",
    "silence": "transient",
    "cut": "transient",
    "stall": "transient",
}
STATUSES = {"429": "safe", "503": "safe", "401": "permanent", "500": "permanent"}


def provoke(client, url, fault):
    return error_from(client, url(fault), 0.05 if fault == "stall" else 20)


@pytest.mark.parametrize("fault", WIRE)
@pytest.mark.parametrize("client", [*CLIENTS, "urllib3"])
def test_network_faults(url, client, fault):
    assert verdict(provoke(CLIENTS.get(client, with_urllib3), url, fault)) == WIRE[fault]


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize("client", CLIENTS)
def test_statuses_and_hints(url, client, status):
    error = provoke(CLIENTS[client], url, status)
    is_sdks_own = status == "500" and client in ("botocore", "openai", "anthropic")
    assert verdict(error) == ("transient" if is_sdks_own else STATUSES[status])
    assert retry_after(error) == 7


@pytest.mark.parametrize("client", sorted(CLIENTS.keys() - {"botocore"}))
def test_a_refusal_after_a_redirect_proves_nothing(url, client):
    assert verdict(provoke(CLIENTS[client], url, "redirect")) == "transient"


@pytest.mark.parametrize(
    "client",
    [
        partial(with_botocore, attempts=2),
        partial(with_llm, openai.OpenAI, retries=1),
        partial(with_llm, anthropic.Anthropic, retries=1),
        lambda url, timeout: urllib3.request("GET", url, retries=1),
    ],
)
def test_nor_does_one_after_the_clients_own_retry(url, client):
    assert verdict(provoke(client, url, "refused")) == "transient"


@pytest.mark.parametrize(
    ("client", "fault", "expected"),
    [
        ("botocore", "400.ThrottlingException", "safe"),
        ("botocore", "400.ValidationException", "permanent"),
        ("openai", "429.insufficient_quota", "permanent"),
        ("anthropic", "529.overloaded_error", "transient"),
    ],
)
def test_statuses_that_mislead(url, client, fault, expected):
    assert verdict(provoke(CLIENTS[client], url, fault)) == expected


@pytest.mark.parametrize(
    ("code", "expected"), [(socket.EAI_AGAIN, "safe"), (socket.EAI_NONAME, "permanent")]
)
@pytest.mark.parametrize("client", ["urllib", "requests", "httpx", "botocore", "openai"])
def test_name_look_ups(url, monkeypatch, client, code, expected):
    def fail(*args, **kwargs):
        raise socket.gaierror(code, "simulated")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    assert verdict(provoke(CLIENTS[client], url, "refused")) == expected


def test_returned_responses(url):
    for get in requests.get, httpx.get, partial(urllib3.request, "GET", retries=False):
        busy, missing = get(url("503")), get(url("404"))
        assert (is_transient_response(busy), is_transient_response(missing)) == (True, False)
        assert retry_after(busy) == 7


def test_only_the_error_itself_counts_not_one_being_handled(url):
    def handling(first, then):
        try:
            first()
        except Exception:
            then()

    refused, missing = partial(with_requests, url("refused"), 9), partial(open, "/no/such/file")
    assert verdict(error_from(handling, refused, lambda: {}["bug"])) == "permanent"
    assert verdict(error_from(handling, missing, refused)) == "safe"
    silence = partial(with_aiohttp, url("silence"), 9)
    assert verdict(error_from(handling, refused, silence)) == "transient"


def test_raw_sockets(monkeypatch):
    async def too_slow():
        with trio.fail_after(0):
            await trio.sleep(1)

    port = free_port()
    assert verdict(error_from(trio.run, too_slow)) == "transient"
    assert verdict(error_from(trio.run, trio.open_tcp_stream, "127.0.0.1", port)) == "safe"
    assert verdict(error_from(anyio.run, anyio.connect_tcp, "127.0.0.1", port)) == "safe"
    two = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (f"127.0.0.{n}", port)) for n in (1, 2)]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: two)
    assert verdict(error_from(asyncio.run, asyncio.open_connection("localhost", port))) == "safe"


def test_grpc():
    def abort(code, context):
        context.abort(grpc.StatusCode[code.decode()], "no")

    with ThreadPoolExecutor(1) as pool:
        methods = {"abort": grpc.unary_unary_rpc_method_handler(abort)}
        server = grpc.server(pool, [grpc.method_handlers_generic_handler("test", methods)])
        address = f"ipv4:127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        with grpc.insecure_channel(address) as channel:
            call = channel.unary_unary("/test/abort")
            errors = [error_from(call, code) for code in (b"UNAVAILABLE", b"UNAUTHENTICATED")]
        server.stop(0).wait()
    assert list(map(verdict, errors)) == ["transient", "permanent"]


def with_tornado(url, timeout):
    async def fetch():
        with closing(tornado.httpclient.AsyncHTTPClient(force_instance=True)) as client:
            await client.fetch(url)

    asyncio.run(fetch())


def with_elasticsearch(url, timeout):
    with elasticsearch.Elasticsearch(url, max_retries=0) as client:
        client.info()


def with_google(url, timeout):
    raise google.api_core.exceptions.from_http_response(requests.get(url))


def with_httplib2(url, timeout):
    with closing(httplib2.Http(proxy_info=None)) as client:
        client.request(url)


@pytest.mark.parametrize(
    ("client", "fault"),
    [
        *[(c, f) for c in (with_tornado, with_elasticsearch) for f in STATUSES],
        *[
            (c, f)
            for c in (with_tornado, with_elasticsearch, with_httplib2)
            for f in ("refused", "certificate")
        ],
    ],
)
def test_clients_that_have_no_rule(url, client, fault):
    expected = (WIRE | STATUSES)[fault]
    assert (verdict(provoke(client, url, fault)) == "permanent") == (expected == "permanent")
