"""A body is resent byte for byte, or not at all."""

import hashlib
import io
import random
import tempfile
import threading
import tracemalloc
from contextlib import ExitStack, asynccontextmanager

import anyio
import pytest
import trio

from anyretry import Timeout
from examples.servers import wait_until
from tests.http.clients import AIOHTTP, HTTPX, REQUESTS, SYNC, only
from tests.http.server import BLOCK, download, early, redirect, reset
from tests.support.ways import story

# Several chunks, for every client. An async file's chunks are its lines.
DATA = b"\n".join(random.Random(line).randbytes(50_000).hex().encode() for line in range(6))


@pytest.fixture
def closing():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "upload").write_bytes(DATA)
    return path


def chunks_for(http, chunks):
    async def async_chunks():
        for chunk in chunks:
            yield chunk

    return async_chunks() if http.is_async else (chunk for chunk in chunks)


def upload_for(http, file):
    """httpx's async clients take only async files."""
    return anyio.wrap_file(file) if http.is_async and http.package != "aiohttp" else file


class Unseekable(io.RawIOBase):
    def __init__(self):
        self.readinto = io.BytesIO(DATA).readinto

    def readable(self):
        return True


async def test_bytes_and_text_are_resent(protected, server):
    for body, expected in (DATA, DATA), ("žluťoučký", "žluťoučký".encode()):
        route = server.route(503, reset, 200)
        assert (await protected().put(route.url, body=body)).status == 200
        assert [seen.body for seen in route.seen] == [expected] * 3


@only([kind for kind in SYNC if kind in HTTPX])
async def test_a_list_of_chunks_is_resent(protected, server):
    await protected().put((route := server.route(503, 200)).url, body=[b"a", b"b"])
    assert [seen.body for seen in route.seen] == [b"ab"] * 2


async def test_a_file_is_rewound_for_each_attempt_and_hop(protected, server, path, closing):
    http = protected()
    for file in closing(path.open("rb")), io.BytesIO(DATA):
        last = server.route(reset, 200)
        first = server.route(503, redirect(307, last))
        assert (await http.put(first.url, body=upload_for(http, file))).status == 200
        assert [seen.body == DATA for seen in first.seen + last.seen] == [True] * 4


async def test_a_file_is_rewound_to_where_it_stood(protected, server, path, closing):
    http, route, file = protected(), server.route(503, 200), closing(path.open("rb"))
    file.seek(1000)
    size = (
        {} if http.is_async else {"Content-Length": str(len(DATA) - 1000)}
    )  # httpx guesses wrong.
    await http.put(route.url, body=upload_for(http, file), headers=size)
    assert [seen.body == DATA[1000:] for seen in route.seen] == [True] * 2


@only(["httpx-trio", "httpx2-trio"])
async def test_trios_own_file_is_rewound(protected, server, path):
    async with await trio.open_file(path, "rb") as file:
        await protected().put((route := server.route(503, 200)).url, body=file)
    assert [seen.body == DATA for seen in route.seen] == [True] * 2


@only(SYNC)
async def test_a_temporary_file_is_rewound(protected, server, closing):
    for make in tempfile.NamedTemporaryFile, tempfile.SpooledTemporaryFile:
        route, file = server.route(503, 200), closing(make())
        file.write(DATA)
        file.seek(0)
        await protected().put(route.url, body=file)
        assert [seen.body == DATA for seen in route.seen] == [True] * 2


async def test_a_form_with_files_is_resent(protected, server, path, closing):
    route = server.route(429, 429, 200)
    files = {"a": ("a.bin", closing(path.open("rb"))), "b": ("b.bin", io.BytesIO(b"second"))}
    assert (await protected().post(route.url, files=files | {"c": ("c", b"third")})).status == 200
    [body] = {seen.body for seen in route.seen}
    assert all(part in body for part in (DATA, b"second", b"third"))


async def test_a_reply_before_the_body_was_read_costs_no_chunk(protected, server, path, closing):
    http = protected(attempts=9)
    for _ in range(3):
        route = server.route(early(503), early(503), 200)
        file = upload_for(http, closing(path.open("rb")))
        assert (await http.put(route.url, body=file)).status == 200
        assert route.seen[-1].body == DATA


@only(AIOHTTP)
@pytest.mark.parametrize("in_form", [False, True])
async def test_a_read_that_outlives_its_attempt_costs_no_chunk(protected, server, in_form):
    is_stuck, has_moved_on = threading.Event(), threading.Event()

    class Slow(io.BufferedReader):
        reads = 0

        def read(self, size):
            self.reads += 1
            if self.reads == 2:  # It sticks until the next attempt has read, if that is allowed to.
                is_stuck.set()
                has_moved_on.wait(0.2)
            data = super().read(size)
            if self.reads > 2 and not has_moved_on.is_set():
                has_moved_on.set()
                threading.Event().wait(0.05)
            return data

    route = server.route(lambda handler: is_stuck.wait(30) and early(503)(handler), 200)
    file = Slow(io.BytesIO(DATA))
    options = {"files": {"a": ("a.bin", file)}} if in_form else {"body": file}
    assert (await protected().put(route.url, **options)).status == 200
    assert DATA in route.seen[-1].body


@only(AIOHTTP)
async def test_each_attempt_waits_for_its_own_go_ahead(protected, server):
    route = server.route(early(503), 200)
    assert (await protected().put(route.url, body=DATA, expect100=True)).status == 200
    assert [seen.size for seen in route.seen] == [0, len(DATA)]


async def test_a_generator_is_not_resent(protected, server, events):
    http, route = protected(), server.route(503, 200)
    assert (await http.put(route.url, body=chunks_for(http, [b"a", b"b"]))).status == 503
    assert ([seen.body for seen in route.seen], story(events)) == ([b"ab"], ["spent_argument"])


@only(AIOHTTP)
async def test_a_generator_that_a_middleware_has_read_is_resent(protected, server):
    async def sign(request, handler):
        await request.body.as_bytes()
        return await handler(request)

    http, route = protected(), server.route(503, 200)
    await http.put(route.url, body=chunks_for(http, [b"a", b"b"]), middlewares=[sign])
    assert [seen.body for seen in route.seen] == [b"ab"] * 2


async def test_a_generator_that_was_never_started_is_retried(protected, dead_url, events):
    http = protected()
    with pytest.raises(http.failure):
        await http.put(dead_url, body=chunks_for(http, [b"a"]))
    assert story(events) == ["retry", "retry", "exhausted"]


async def test_an_iterable_of_any_other_class_is_not_resent(protected, server, events):
    http, route = protected(), server.route(503, 200)
    source, name = chunks_for(http, [b"a"]), "__aiter__" if http.is_async else "__iter__"
    body = type("Body", (), {name: lambda self: source})()
    assert (await http.put(route.url, body=body)).status == 503
    assert story(events) == ["spent_argument"]


async def test_a_file_that_cannot_seek_is_not_resent(protected, server, events):
    http, route = protected(), server.route(503, 200)
    assert (await http.put(route.url, body=upload_for(http, Unseekable()))).status == 503
    assert story(events) == ["spent_argument"]


@only(HTTPX + AIOHTTP)  # requests reads a form into memory.
async def test_a_form_with_a_file_that_cannot_seek_is_not_resent(protected, server, events):
    files = {"a": ("a.bin", io.BytesIO(b"a")), "b": ("b.bin", Unseekable())}
    assert (await protected().put(server.route(503, 200).url, files=files)).status == 503
    assert story(events) == ["spent_argument"]


@only(SYNC)
async def test_a_file_that_was_closed_is_not_resent(protected, server, events):
    class Closing(io.BytesIO):
        def read(self, size=-1):
            return super().read(size) or self.close() or b""

    assert (await protected().put(server.route(503, 200).url, body=Closing(b"a"))).status == 503
    assert story(events) == ["spent_argument"]


async def test_a_redirect_never_gets_an_empty_body(protected, server):
    http, last = protected(), server.route(200)
    with pytest.raises(http.spent):
        await http.put(server.route(redirect(307, last)).url, body=chunks_for(http, [b"a"]))
    assert last.calls == 0


@only(REQUESTS)
async def test_the_user_may_renew_a_spent_body(protected, server):
    def renew(event):
        event.args[0].body = iter([b"new"])

    http, route = protected(before_retry=renew, allow_spent_arguments=True), server.route(503, 200)
    await http.put(route.url, body=iter([b"old"]))
    assert [seen.body for seen in route.seen] == [b"old", b"new"]


@only(SYNC)
async def test_a_file_that_an_abandoned_thread_may_read_is_not_resent(protected, server, events):
    http = protected(guards=[timeout := Timeout(0.05, sync="abandon")])
    release = threading.Event()

    class Stuck(io.BytesIO):
        def read(self, size=-1):
            release.wait(30)
            return super().read(size)

    with pytest.raises(TimeoutError):
        await http.put(server.route(200).url, body=Stuck(b"a"))
    release.set()
    wait_until(lambda: not timeout.snapshot()["abandoned"])
    assert story(events)[-1] == "spent_argument"


@pytest.fixture
def blocks(request):
    return request.config.getoption("--megabytes", 32) * 2**20 // len(BLOCK)


@asynccontextmanager
async def in_constant_memory(http, server):
    """Check the most memory that is in use at once, the server's included."""
    await http.get(server.route(503, 200).url)  # A first request imports much.
    tracemalloc.start()
    try:
        yield
        megabytes = tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()
    print(f"peak: {megabytes:.1f} MB")
    assert megabytes < 12


async def test_an_upload_takes_constant_memory(protected, server, blocks, path, closing):
    http, route = protected(), server.route(503, 200)
    with path.open("wb") as file:
        for block in range(4, blocks + 1, 4):
            file.seek(block * len(BLOCK) - 1)
            file.write(b"\n")
    file = closing(path.open("rb"))
    digest = hashlib.file_digest(file, "sha1").digest()
    file.seek(0)
    async with in_constant_memory(http, server):
        assert (await http.put(route.url, body=upload_for(http, file))).status == 200
    assert [seen.digest.digest() for seen in route.seen] == [digest] * 2


async def test_a_download_takes_constant_memory(protected, server, blocks):
    http, route, size = protected(), server.route(503, download(blocks)), 0
    async with in_constant_memory(http, server), http.stream(route.url) as (_, chunks):
        async for chunk in chunks:
            size += len(chunk)
    assert size == blocks * len(BLOCK)
