"""Real errors from real clients, against a server on loopback."""

import asyncio
import socket
import urllib.error
import urllib.request
from contextlib import closing
from functools import partial

import aiohttp
import anyio
import curl_cffi
import httpx
import pycurl
import pytest
import requests
import trio
import urllib3

from anyretry import is_transient_response, retry_after
from examples.servers import free_port
from tests.classify.clients import (
    CLIENTS,
    NO_TRUST,
    with_aiohttp,
    with_elasticsearch,
    with_httplib2,
    with_requests,
    with_tornado,
    with_urllib3,
)
from tests.support.faults import Scripted, error_from, verdict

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
    for get in (
        requests.get,
        partial(httpx.get, verify=NO_TRUST),
        partial(urllib3.request, "GET", retries=False),
    ):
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


def by_curl_cffi(url, timeout):
    curl_cffi.post(url, timeout=timeout).raise_for_status()


def by_pycurl(url, timeout):
    with closing(pycurl.Curl()) as curl:
        curl.setopt(pycurl.URL, url)
        curl.setopt(pycurl.TIMEOUT_MS, int(timeout * 1000))
        curl.setopt(pycurl.FAILONERROR, True)
        curl.perform_rb()


@pytest.mark.parametrize("fault", WIRE | STATUSES)
@pytest.mark.parametrize("client", [by_curl_cffi, by_pycurl])
def test_curl_which_may_resend_unseen(url, client, fault):
    expected = (WIRE | STATUSES)[fault].replace("safe", "transient")
    assert verdict(provoke(client, url, fault)) == expected


@pytest.mark.parametrize(("status", "expected"), [(502, "safe"), (407, "permanent")])
@pytest.mark.parametrize("client", ["httpx", "requests", "urllib", "aiohttp"])
def test_a_proxy_that_will_not_open_a_tunnel(monkeypatch, client, status, expected):
    def refuse(connection, address, server):
        connection.recv(65536)
        connection.sendall(f"HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n".encode())

    async def by_aiohttp():
        async with aiohttp.ClientSession() as session:
            await session.post(target, proxy=proxy.url)

    def by_urllib():
        monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: False)
        through = urllib.request.ProxyHandler({"https": proxy.url})
        tls = urllib.request.HTTPSHandler(context=NO_TRUST)
        urllib.request.build_opener(through, tls).open(target)

    def by_requests():
        with requests.Session() as session:
            session.trust_env = False
            session.post(target, proxies={"https": proxy.url})

    target = f"https://127.0.0.1:{free_port()}"
    with Scripted(handler=refuse) as proxy:
        send = {
            "httpx": lambda: httpx.post(target, proxy=proxy.url, verify=NO_TRUST, trust_env=False),
            "requests": by_requests,
            "urllib": by_urllib,
            "aiohttp": lambda: asyncio.run(by_aiohttp()),
        }[client]
        # aiohttp reports the proxy's status as if it were the server's.
        is_unclear = (client, status) == ("aiohttp", 502)
        assert verdict(error_from(send)) == ("transient" if is_unclear else expected)
