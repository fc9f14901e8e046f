"""Each plain HTTP client, as a function that sends a request, checks it and reads the reply."""

import ssl
import urllib.error
import urllib.request
from functools import partial

import aiohttp
import httpx
import httpx2
import requests
import urllib3

from tests.support.ways import Runtime

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the usual certificates takes a while.
OPENER = urllib.request.build_opener(urllib.request.HTTPSHandler(context=TLS))


def with_urllib(method, url, headers=None, timeout=20):
    request = urllib.request.Request(url, b"order", headers or {}, method=method)
    try:
        with OPENER.open(request, timeout=timeout) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_requests(method, url, headers=None, timeout=20):
    with requests.request(method, url, headers=headers, data=b"order", timeout=timeout) as response:
        response.raise_for_status()
        return response.content


class StatusError(Exception):
    def __init__(self, response):
        self.response = response


def with_urllib3(method, url, headers=None, timeout=20):
    retries = urllib3.Retry(None, connect=0, read=0, redirect=2, other=0)
    with urllib3.PoolManager(retries=retries, ssl_context=TLS) as pool:
        response = pool.request(method, url, b"order", headers=headers, timeout=timeout)
    if response.status >= 400:
        raise StatusError(response)
    return response.data


def with_httpx(module, method, url, headers=None, timeout=20):
    with module.Client(timeout=timeout, follow_redirects=True, verify=TLS) as client:
        response = client.request(method, url, headers=headers, content=b"order")
    return response.raise_for_status().content


async def with_async_httpx(module, method, url, headers=None, timeout=20):
    async with module.AsyncClient(timeout=timeout, follow_redirects=True, verify=TLS) as client:
        response = await client.request(method, url, headers=headers, content=b"order")
    return response.raise_for_status().content


async def with_aiohttp(method, url, headers=None, timeout=20):
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=timeout)) as session:
        session._retry_connection = False  # Its own resend of a GET would hide ours.
        async with session.request(method, url, headers=headers, data=b"order", ssl=TLS) as reply:
            reply.raise_for_status()
            return await reply.read()


SYNC, ASYNCIO, TRIO = map(Runtime, ("sync", "asyncio", "trio"))
CLIENTS = {
    "urllib": (SYNC, with_urllib),
    "requests": (SYNC, with_requests),
    "urllib3": (SYNC, with_urllib3),
    "httpx": (SYNC, partial(with_httpx, httpx)),
    "httpx2": (SYNC, partial(with_httpx, httpx2)),
    "httpx on asyncio": (ASYNCIO, partial(with_async_httpx, httpx)),
    "httpx on trio": (TRIO, partial(with_async_httpx, httpx)),
    "httpx2 on asyncio": (ASYNCIO, partial(with_async_httpx, httpx2)),
    "httpx2 on trio": (TRIO, partial(with_async_httpx, httpx2)),
    "aiohttp": (ASYNCIO, with_aiohttp),
}
