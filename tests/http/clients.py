"""One face for every client, so that a scenario is written once, as a coroutine.

Each client has a pool of one unless it is told otherwise, so any leak stops the next request.
"""

import importlib
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp
import requests

PATIENCE = 20


class Reply(NamedTuple):
    status: int
    body: bytes
    response: object


async def result(value):
    return await value if hasattr(value, "__await__") else value


class Face:
    async def request(self, method, url, **options):
        raise NotImplementedError

    def get(self, url, **options):
        return self.request("GET", url, **options)

    def post(self, url, **options):
        return self.request("POST", url, **options)

    def put(self, url, **options):
        return self.request("PUT", url, **options)

    async def close(self):
        await result((getattr(self.client, "aclose", None) or self.client.close)())

    def function(self, work):
        async def async_work(*args):
            return work(*args)

        return async_work if self.is_async else work


class Httpx(Face):
    def __init__(self, package, is_async, trust, pool=1, proxy=None, **settings):
        self.package, self.is_async = package, is_async
        self.httpx = httpx = importlib.import_module(package)
        self.status_error, self.failure = httpx.HTTPStatusError, httpx.TransportError
        self.timed_out, self.spent = (httpx.TimeoutException,), httpx.StreamConsumed
        self.client = (httpx.AsyncClient if is_async else httpx.Client)(
            verify=trust.context,
            proxy=proxy,
            limits=httpx.Limits(max_connections=pool),
            timeout=PATIENCE,
            follow_redirects=True,
            trust_env=False,
            **settings,
        )

    def _options(self, body=None, files=None, timeout=None, headers=None):
        options = {"content": body, "files": files, "headers": headers}
        if timeout:
            options["timeout"] = self.httpx.Timeout(PATIENCE, read=timeout)
        return options

    async def request(self, method, url, **options):
        response = await result(self.client.request(method, url, **self._options(**options)))
        return Reply(response.status_code, response.content, response)

    @asynccontextmanager
    async def stream(self, url, **options):
        opening = self.client.stream("GET", url, **self._options(**options))
        if self.is_async:
            async with opening as response:
                yield response.status_code, response.aiter_raw()
        else:
            with opening as response:
                yield response.status_code, _each(response.iter_raw())

    def open(self, url):
        return self.client.send(self.client.build_request("GET", url), stream=True)

    async def shut(self, response):
        await response.aclose()

    def hook(self, hear):
        self.client.event_hooks["response"].append(
            self.function(lambda response: hear(response.status_code))
        )


class Requests(Face):
    package, is_async = "requests", False
    status_error, spent = requests.HTTPError, requests.exceptions.UnrewindableBodyError
    failure = requests.ConnectionError, requests.exceptions.ChunkedEncodingError
    timed_out = requests.Timeout, requests.ConnectionError

    def __init__(self, trust, pool=1, proxy=None):
        self.client = session = requests.Session()
        session.trust_env, session.verify = False, trust.path
        for scheme in "http", "https":
            adapter = requests.adapters.HTTPAdapter(pool_maxsize=pool, pool_block=True)
            session.mount(f"{scheme}://", adapter)
            if proxy:
                session.proxies[scheme] = proxy

    def _send(self, method, url, body=None, timeout=PATIENCE, **options):
        return self.client.request(method, url, data=body, timeout=(PATIENCE, timeout), **options)

    async def request(self, method, url, **options):
        response = self._send(method, url, **options)
        return Reply(response.status_code, response.content, response)

    @asynccontextmanager
    async def stream(self, url, **options):
        with self._send("GET", url, stream=True, **options) as response:
            yield response.status_code, _each(response.iter_content(2**16))

    def hook(self, hear):
        self.client.hooks["response"].append(lambda response, **_: hear(response.status_code))


class Aiohttp(Face):
    package, is_async = "aiohttp", True
    status_error, failure = aiohttp.ClientResponseError, aiohttp.ClientError
    timed_out, spent = (TimeoutError,), aiohttp.ClientPayloadError

    def __init__(self, trust, pool=1, proxy=None, **settings):
        self._hooks = []
        self.client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=pool, ssl=trust.context),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            proxy=proxy,
            **{"middlewares": [self._tell_hooks]} | settings,
        )

    async def _tell_hooks(self, request, handler):
        response = await handler(request)
        for hear in self._hooks:
            hear(response.status)
        return response

    def _send(self, method, url, body=None, files=None, timeout=PATIENCE, **options):
        if files:
            body = aiohttp.FormData()
            for name, (filename, file) in files.items():
                body.add_field(name, file, filename=filename)
        timeout = aiohttp.ClientTimeout(connect=PATIENCE, sock_read=timeout)
        return self.client.request(method, url, data=body, timeout=timeout, **options)

    async def request(self, method, url, **options):
        async with self._send(method, url, **options) as response:
            return Reply(response.status, await response.read(), response)

    @asynccontextmanager
    async def stream(self, url, **options):
        async with self._send("GET", url, **options) as response:
            yield response.status, response.content.iter_any()

    def open(self, url):
        return self._send("GET", url)

    async def shut(self, response):
        response.close()

    def hook(self, hear):
        self._hooks.append(hear)


async def _each(chunks):
    for chunk in chunks:
        yield chunk


def face_for(kind, trust, **settings):
    package, runtime = kind.split("-")
    if package.startswith("httpx"):
        return Httpx(package, runtime != "sync", trust, **settings)
    return (Requests if package == "requests" else Aiohttp)(trust, **settings)


HTTPX = [f"{name}-{on}" for name in ("httpx", "httpx2") for on in ("sync", "asyncio", "trio")]
REQUESTS, AIOHTTP = ["requests-sync"], ["aiohttp-asyncio"]
ALL = HTTPX + REQUESTS + AIOHTTP
SYNC = [kind for kind in ALL if kind.endswith("-sync")]
ASYNC = [kind for kind in ALL if kind not in SYNC]
READERS = HTTPX + REQUESTS  # Those that read a reply before they return it.


def only(kinds):
    """Run a test on these clients alone."""

    def mark(test):
        test.kinds = kinds
        return test

    return mark
