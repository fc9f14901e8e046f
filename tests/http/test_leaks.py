"""However a call ends, a pool of one serves the next."""

import asyncio
import itertools
import random
import threading
from contextlib import suppress

import anyio
import pytest

from anyretry import Aborted, Bulkhead, CancelToken, Timeout, scope
from anyretry.testing import VirtualClock
from tests.http.clients import ASYNC, READERS, only
from tests.http.server import hang_up, redirect, reply, unfinished


async def serves_the_next(http, server):
    return (await http.get(server.route(200).url)).status == 200


async def test_a_dropped_response_is_closed_before_the_sleep(protected, server):
    is_closed, at_sleep = threading.Event(), []

    class Clock(VirtualClock):
        def sleep(self, *args):
            at_sleep.append(is_closed.wait(20))

        async def asleep(self, *args):
            at_sleep.append(await anyio.to_thread.run_sync(is_closed.wait, 20))

    route = server.route(lambda handler: unfinished(503)(handler) or is_closed.set(), 200)
    async with protected(clock=Clock(), base_delay=1).stream(route.url) as (status, _):
        assert (status, at_sleep) == (200, [True])


@pytest.mark.parametrize("setting", ["retry_on", "retry_on_result", "delay_hint", "backoff"])
async def test_a_users_function_that_raises_leaks_nothing(protected, server, setting):
    bugs = [ZeroDivisionError]

    def broken(argument):
        if bugs:
            raise bugs.pop()

    http = protected(**{setting: broken})
    with pytest.raises(ZeroDivisionError):
        async with http.stream(server.route(unfinished(503)).url):
            pass
    assert await serves_the_next(http, server)


async def test_a_token_that_ends_the_retrying_leaks_nothing(protected, server):
    http, token = protected(), CancelToken()
    route = server.route(lambda handler: token.cancel() or unfinished(503)(handler))
    with pytest.raises(Aborted), scope(cancel=token):
        async with http.stream(route.url):
            pass
    assert await serves_the_next(http, server)


@only(READERS)
async def test_a_body_that_cannot_be_decoded_leaks_nothing(protected, server):
    http, route = protected(), server.route(reply(200, b"?" * 300_000, Content_Encoding="gzip"))
    with pytest.raises(Exception, match="decompress") as raised:
        await http.get(route.url)
    assert await serves_the_next(http, server)
    del raised  # Until now it kept the response alive, so no finalizer has closed it.


class Stepping:
    """Runs a coroutine, and calls `cancel` when it has waited a given number of times."""

    def __init__(self, coroutine, steps, cancel):
        self._coroutine, self._steps, self._cancel = coroutine, steps, cancel
        self.has_cancelled = False

    def __await__(self):
        resume, value = self._coroutine.send, None
        while True:
            try:
                waiting_for = resume(value)
            except StopIteration as done:
                return done.value
            self._steps -= 1
            if self._steps < 0 and not self.has_cancelled:
                self.has_cancelled = self._cancel(self._coroutine)
            try:
                resume, value = self._coroutine.send, (yield waiting_for)
            except BaseException as error:
                resume, value = self._coroutine.throw, error


def packages_awaited(coroutine):
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame.f_globals["__name__"].partition(".")[0]
        coroutine = coroutine.cr_await


async def cancelled_at(steps, coroutine, natively):
    """Tell whether a cancel came before the coroutine ended."""
    with anyio.CancelScope() as cancel_scope:

        def cancel(coroutine):
            if not natively:
                cancel_scope.cancel()
            elif "httpcore" in packages_awaited(coroutine):
                return False  # httpx can lose a connection to `Task.cancel` by itself.
            else:
                asyncio.current_task().cancel()
            return True

        stepping = Stepping(coroutine, steps, cancel)

        async def run():
            await stepping

        if natively:
            await asyncio.wait([task := asyncio.create_task(run())])
            assert task.cancelled() == stepping.has_cancelled or task.result()
        else:
            await run()
    return stepping.has_cancelled


async def cancel_at_each_step(http, server, call, natively):
    for steps in itertools.count():
        opened = []
        was_cancelled = await cancelled_at(steps, call(opened), natively)
        for response in opened:
            await http.shut(response)
        assert await serves_the_next(http, server)
        if not was_cancelled:
            return steps


@only(ASYNC)
@pytest.mark.parametrize("guard", [None, Timeout(60)], ids=repr)
async def test_a_cancel_at_any_step_of_a_stream_leaks_nothing(protected, server, kind, guard):
    http = protected(base_delay=0.001, guards=[Bulkhead(1, max_wait=0), guard] if guard else [])

    async def call(opened):
        opened.append(await http.open(server.route(unfinished(503), unfinished(200)).url))

    assert await cancel_at_each_step(http, server, call, natively=False) > 2
    if kind.endswith("asyncio"):
        assert await cancel_at_each_step(http, server, call, natively=True) > 2


@only(ASYNC)
async def test_a_cancel_at_any_step_of_a_redirected_upload_leaks_nothing(protected, server):
    http = protected(base_delay=0.001)

    def call(opened):
        return http.put(server.route(503, redirect(307, server.route(502, 200))).url, body=b"a")

    assert await cancel_at_each_step(http, server, call, natively=http.package == "aiohttp") > 2


async def test_any_run_of_faults_ends_as_the_contract_says(protected, server):
    """A seeded walk, against a model of the rules."""
    rng, http = random.Random(0), protected(attempts=4)
    faults = {429: reply(429), 502: reply(502), 404: reply(404), 200: reply(200), None: hang_up}
    for _ in range(25):
        method, script = (
            rng.choice(["PUT", "POST"]),
            rng.choices(list(faults), [4, 2, 1, 1, 2], k=4),
        )
        goes_on = {429} if method == "POST" else {429, 502, None}
        calls = min(len(list(itertools.takewhile(goes_on.__contains__, script))) + 1, 4)
        route, status = server.route(*map(faults.get, script)), None
        with suppress(http.failure):
            url = rng.choice([route, server.route(429, redirect(307, route))]).url
            status = (await http.request(method, url, body=b"a")).status
        assert (status, [seen.body for seen in route.seen]) == (script[calls - 1], [b"a"] * calls)
