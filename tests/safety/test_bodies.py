"""Real uploads, downloads and pipelines, which a second attempt would find spent."""

import asyncio
import io
import logging
import urllib.request
from contextlib import suppress

import aiohttp
import anyio.streams.stapled
import httpx
import pytest
import redis.asyncio
import requests
import trio
from django.core.files.base import ContentFile
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject
from redis.backoff import NoBackoff
from redis.retry import Retry
from requests_toolbelt import MultipartEncoder, MultipartEncoderMonitor
from starlette.datastructures import UploadFile
from starlette.requests import Request
from tqdm import tqdm
from tqdm.asyncio import tqdm as async_tqdm

from anyretry import Policy, retrying
from tests.safety.backend import BODY
from tests.safety.clients import OPENER, TLS
from tests.safety.databases import losing_the_answer
from tests.support.ways import Script, story

POLICY = Policy(base_delay=0)
SPENT, RECOVERED = ["spent_argument"], ["retry", "recovered"]
tqdm.monitor_interval = 0  # No thread.


def chunks():
    yield b"order"


async def async_chunks():
    yield b"order"


def send_prepared(url, **body):
    def send(request):
        with requests.Session() as session:
            session.send(request).raise_for_status()

    POLICY.call(send, requests.Request("PUT", url, **body).prepare())


def send_httpx(url, **body):
    def send(request):
        with httpx.Client(verify=TLS) as client:
            client.send(request).raise_for_status()

    POLICY.call(send, httpx.Request("PUT", url, **body))


def send_async_httpx(url, **body):
    async def send(request):
        async with httpx.AsyncClient(verify=TLS) as client:
            (await client.send(request)).raise_for_status()

    asyncio.run(POLICY.acall(send, httpx.Request("PUT", url, **body)))


def send_urllib(url, data):
    try:
        POLICY.call(OPENER.open, urllib.request.Request(url, data, method="PUT")).close()
    except urllib.error.HTTPError as error:
        error.close()


def send_form(url, part):
    async def send(form):
        async with aiohttp.request("PUT", url, data=form, raise_for_status=True):
            pass

    (form := aiohttp.FormData()).add_field("file", part, filename="order")
    asyncio.run(POLICY.acall(send, form))


def send_data(url, data):
    POLICY.call(lambda data: requests.put(url, data).raise_for_status(), data)


ONE_SHOT = {
    "requests generator": lambda url: send_prepared(url, data=chunks()),
    "requests file": lambda url: send_prepared(url, data=io.BytesIO(b"order")),
    "httpx generator": lambda url: send_httpx(url, content=chunks()),
    "httpx file": lambda url: send_httpx(url, content=io.BytesIO(b"order")),
    "httpx async generator": lambda url: send_async_httpx(url, content=async_chunks()),
    "urllib generator": lambda url: send_urllib(url, chunks()),
    "form with an async generator": lambda url: send_form(url, async_chunks()),
    "form with a file": lambda url: send_form(url, io.BufferedReader(io.BytesIO(b"order"))),
    "encoder": lambda url: send_data(url, MultipartEncoder({"n": "order"})),
    "monitor": lambda url: send_data(url, MultipartEncoderMonitor.from_fields({"n": "order"})),
}
REPEATABLE = {
    "requests": lambda url: send_prepared(url, data=b"order"),
    "requests files": lambda url: send_prepared(url, files={"f": io.BytesIO(b"order")}),
    "httpx": lambda url: send_httpx(url, content=b"order"),
    "httpx list": lambda url: send_httpx(url, content=[b"order"]),
    "httpx files": lambda url: send_httpx(url, files={"f": b"order"}),
    "urllib": lambda url: send_urllib(url, b"order"),
    "form": lambda url: send_form(url, b"order"),
}


@pytest.mark.parametrize("upload", ONE_SHOT)
def test_a_body_that_was_read_is_not_sent_again(backend, events, upload):
    with suppress(OSError, httpx.HTTPError, aiohttp.ClientError):
        ONE_SHOT[upload](backend.url("503"))
    assert (story(events), len(backend.requests)) == (SPENT, 1)


@pytest.mark.parametrize("upload", [name for name in ONE_SHOT if name != "form with a file"])
def test_a_body_that_was_not_read_is(backend, events, upload):
    with suppress(OSError, httpx.HTTPError, aiohttp.ClientError):
        ONE_SHOT[upload](backend.url("refused"))
    assert story(events) == ["retry", "retry", "exhausted"]


@pytest.mark.parametrize("upload", REPEATABLE)
def test_a_body_in_memory_is_sent_whole_each_time(backend, events, upload):
    REPEATABLE[upload](backend.url("503"))
    assert story(events) == RECOVERED
    assert [b"order" in body for _, body in backend.requests] == [True, True]


@pytest.mark.parametrize(("fault", "told", "size"), [("cut", SPENT, 100), ("503", RECOVERED, 500)])
def test_a_download_is_not_written_twice(backend, events, tmp_path, fault, told, size):
    @retrying(POLICY)
    def download(url, file):
        with requests.get(url, stream=True) as response:
            response.raise_for_status()
            file.writelines(response.iter_content(10))

    with open(tmp_path / "download", "wb") as file, suppress(OSError):
        download(backend.url(fault), file)
    assert (story(events), (tmp_path / "download").read_bytes()) == (told, BODY[:size])


@pytest.mark.parametrize("bar", [tqdm, async_tqdm])
@pytest.mark.parametrize(("rows", "told"), [(chunks, SPENT), (lambda: [1], RECOVERED)])
def test_a_progress_bar_is_as_spent_as_its_rows(events, bar, rows, told):
    work = Script(ConnectionError, "ok")
    with suppress(ConnectionError):
        POLICY.call(lambda rows: (list(rows), work()), bar(rows(), file=io.StringIO()))
    assert story(events) == told


@pytest.mark.parametrize("wrap", [anyio.wrap_file, trio.wrap_file, UploadFile, ContentFile])
@pytest.mark.parametrize(("position", "told"), [(1, SPENT), (0, RECOVERED)])
def test_a_wrapped_file(events, wrap, position, told):
    file = io.BytesIO(b"order")
    wrapper = wrap(b"order") if wrap is ContentFile else wrap(file)
    (wrapper if wrap is ContentFile else file).seek(position)
    with suppress(ConnectionError):
        POLICY.call(Script(ConnectionError, "ok"), wrapper)
    assert story(events) == told


@pytest.mark.parametrize("how", ["owner", "argument", "lambda", "proxy", "async", "made inside"])
def test_a_pipeline_empties_itself(redis_server, events, how):
    async def in_a_task():
        async with redis.asyncio.Redis(**login, retry=None) as client:
            await POLICY.acall(client.pipeline().set("order", 1).execute)

    with (
        losing_the_answer({"host": "127.0.0.1", "port": redis_server.port}, b"order") as login,
        redis.Redis(**login, retry=Retry(NoBackoff(), 0)) as client,
        suppress(redis.ConnectionError),
    ):
        pipeline = client.pipeline().set("order", 1)
        {
            "owner": lambda: POLICY.call(pipeline.execute),
            "argument": lambda: POLICY.call(lambda queued: queued.execute(), pipeline),
            "lambda": lambda: POLICY.call(lambda: pipeline.execute()),
            "proxy": lambda: POLICY.proxy(pipeline, "execute").execute(),
            "async": lambda: asyncio.run(in_a_task()),
            "made inside": lambda: POLICY.call(lambda: client.pipeline().set("order", 1).execute()),
        }[how]()
    assert story(events) == (RECOVERED if how == "made inside" else SPENT)


def test_clients_and_incoming_requests_are_not_spent(backend, django_settings):
    send, receive = anyio.create_memory_object_stream()
    with requests.Session() as session, httpx.Client(verify=TLS) as client, send, receive:
        for value in (
            session,
            client,
            client.get(backend.url("200")),
            session.get(backend.url("200")),
            anyio.streams.stapled.StapledObjectStream(send, receive),
            logging.getLogger("shop"),
            HttpRequest(),
            Request({"type": "http"}),
            SimpleLazyObject(lambda: pytest.fail("a lazy object was run")),
        ):
            assert POLICY.call(Script(ConnectionError, "ok"), value) == "ok", value


def test_an_argument_whose_class_cannot_be_hashed():
    class Comparable(type):
        def __eq__(cls, other):
            return cls is other

    failures = [ConnectionError()]

    def send(body):
        if failures:
            raise failures.pop()
        return "sent"

    assert Policy(base_delay=0).call(send, Comparable("Body", (), {})()) == "sent"
