import functools
import math
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import anyio
import httpx
import pytest

from anyretry import (
    Aborted,
    AttemptTimeout,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    CircuitOpen,
    Hedge,
    Policy,
    RateLimit,
    Timeout,
    attempt_number,
    fallback,
    retrying,
    scope,
    time_left,
)
from anyretry.http import protect
from anyretry.testing import VirtualClock, inject
from examples.servers import Handler, http, wait_until
from tests.support.processes import in_thread
from tests.support.ways import HTTPError, Script, story

pytestmark = pytest.mark.usefixtures("retry_clock")


@pytest.fixture(params=["bare", "guarded"])
def policy(request):
    return Policy(name="db", guards=[Bulkhead(1)] if request.param == "guarded" else [])


def test_faults_are_retried_and_the_callable_runs_only_after_them(way, policy, events):
    work = Script(attempt_number)
    with inject("db", error=ConnectionError, times=2) as faults:
        assert way.call(policy, work) == 3
    assert (faults.count, work.calls) == (2, 1)
    assert story(events) == ["retry", "retry", "recovered"]


def test_an_outage_ends_with_the_block(way, policy):
    work = Script("ok")
    with inject(error=ConnectionError) as faults, pytest.raises(ConnectionError):
        way.call(policy, work)
    assert (faults.count, work.calls) == (3, 0)
    assert way.call(policy, work) == "ok"


def test_a_permanent_fault_is_not_retried(way, policy):
    with inject(error=KeyError) as faults, pytest.raises(KeyError):
        way.call(policy, Script("ok"))
    assert faults.count == 1


def test_latency_alone_delays_each_attempt_once(way, policy, retry_clock):
    with inject("db", latency="3s") as faults:
        assert way.call(policy, Script(ConnectionError, "ok")) == "ok"
    assert (faults.count, retry_clock.sleeps) == (2, [3, 0.2, 3])


def test_latency_counts_against_the_deadline_on_the_policys_own_clock(way):
    policy = Policy(max_time=10, attempts=None, clock=(clock := VirtualClock()))
    with inject(error=ConnectionError, latency=6), pytest.raises(ConnectionError):
        way.call(policy, Script("ok"))
    assert clock.sleeps == [6, 0.2, 6]


def test_another_name_is_left_alone(way, policy):
    with inject("d", error=KeyError), inject("cache", error=KeyError) as faults:
        assert way.call(policy, Script("ok")) == "ok"
    assert faults.count == 0


def test_a_breaker_counts_faults_and_a_rejected_call_is_not_hit(way):
    policy = Policy(attempts=1, guards=[CircuitBreaker(min_calls=2)])
    with inject(error=ConnectionError) as faults:
        for expected in ConnectionError, ConnectionError, CircuitOpen:
            with pytest.raises(expected):
                way.call(policy, Script("ok"))
    assert faults.count == 2


def test_a_breaker_sees_latency(way):
    breaker = CircuitBreaker(min_calls=1, slow_after=2)
    with inject(latency=3):
        assert way.call(Policy(guards=[breaker]), Script("ok")) == "ok"
    assert breaker.state == "open"


def test_a_throttle_pauses_the_limit(way):
    limit = RateLimit(1000)
    with inject(error=lambda: HTTPError(429, retry_after="7")), pytest.raises(HTTPError):
        way.call(Policy(attempts=1, guards=[limit]), Script("ok"))
    assert limit.snapshot()["paused_for"] == pytest.approx(7)


def test_a_timeout_cuts_latency_short(call_way):
    policy = Policy(attempts=2, guards=[Timeout(0.01, sync="abandon")])
    with inject(latency=3600, error=KeyError) as faults:
        with pytest.raises(AttemptTimeout):
            call_way.call(policy, Script("ok"))
        wait_until(lambda: faults.count == 2)  # An abandoned thread may be slow to start.


def test_latency_within_a_timeout_takes_no_real_time(call_way, retry_clock):
    with inject(latency=600):
        call_way.call(Policy(guards=[Timeout(3600, sync="abandon")]), Script("ok"))
    assert retry_clock.sleeps == [600]


def test_a_cooperative_timeout_leaves_the_callable_no_time():
    with inject(latency=0.02):
        assert Timeout(0.01, sync="cooperative")(time_left)() == 0


def test_a_timeout_cuts_a_streams_latency_short(loop):
    @Timeout(0.01)
    async def rows():
        yield 1

    with inject(latency=3600), pytest.raises(AttemptTimeout):
        loop.drain(rows())


def test_each_connection_of_a_stream_is_hit_and_not_each_item(runtime):
    def rows(start=0):
        yield from range(start, start + 2)
        if not start:
            raise ConnectionError

    resumed = retrying(resume=lambda last: {"start": last + 1})(runtime.generator(rows))
    with inject("rows", latency=1) as faults:
        assert runtime.drain(resumed()) == [0, 1, 2, 3]
    assert faults.count == 2


def test_guards_alone_are_reached(runtime):
    def rows():
        yield 1

    breaker = CircuitBreaker(min_calls=2)
    call, stream = breaker(runtime.function(Script("ok"))), breaker(runtime.generator(rows))
    with inject(error=ConnectionError):
        with pytest.raises(ConnectionError):
            runtime.run(call)
        with pytest.raises(ConnectionError):
            runtime.drain(stream())
    assert breaker.state == "open"


def test_a_fallback_alone_is_reached(runtime):
    with inject(error=ConnectionError):
        assert runtime.call(fallback(lambda error: "stale"), Script("fresh")) == "stale"


def test_of_stacked_decorators_the_innermost_is_hit(runtime, events):
    def decorate(fn):
        return fallback(lambda error: "stale")(CircuitBreaker(min_calls=1)(retrying(fn)))

    with inject(error=ConnectionError) as faults:
        assert runtime.call(decorate, Script("fresh")) == "stale"
    assert faults.count == 3
    assert story(events) == ["retry", "retry", "exhausted", "open", "fallback"]


def test_a_hedge_gets_past_a_copy_that_hangs(loop, events):
    work = Script("ok")
    with inject(latency=3600, times=1):
        assert loop.call(Hedge(0.001), work) == "ok"
    assert (work.calls, story(events)) == (1, ["hedge"])


def test_each_hedged_copy_is_hit(loop):
    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(Hedge(0.001, extra=2)(loop.function(Script("ok"))))
            while faults.count < 3:
                await anyio.sleep(0.001)
            group.cancel_scope.cancel()

    with inject(latency=math.inf) as faults:
        loop.run(main)
    assert faults.count == 3


def _hiding(fn):
    return functools.wraps(fn)(lambda: fn())


def test_an_async_function_behind_a_sync_decorator_fails_when_awaited(loop):
    call = retrying(_hiding(loop.function(Script("ok"))))

    async def main():
        pending = call()
        assert faults.count == 0
        return await pending

    with inject(error=ConnectionError, times=2) as faults:
        assert loop.run(main) == "ok"
    assert faults.count == 2


@pytest.mark.parametrize("decorate", [retrying, fallback(print)], ids=["retrying", "fallback"])
def test_a_lambda_that_returns_a_coroutine_is_hit_once(loop, decorate):
    work = loop.function(Script("ok"))
    with inject(latency=1) as faults:
        assert loop.run(decorate(lambda: work())) == "ok"
    assert faults.count == 1


def test_a_plain_with_in_an_async_loop(loop):
    async def main():
        async for attempt in Policy():
            with attempt:
                return attempt.number

    with inject(error=ConnectionError, latency=1, times=1):
        assert loop.run(main) == 2


def test_a_block_outlasts_more_faults_than_the_stack_has_frames():
    with inject(error=ConnectionError, times=sys.getrecursionlimit()) as faults:
        for attempt in Policy(attempts=None):
            with attempt:
                pass
    assert attempt.number == faults.count + 1 == sys.getrecursionlimit() + 1


@pytest.fixture
def post(runtime, policy):
    """Send a POST from a protected client, and give the number that the server has had."""
    received = []

    class Counting(Handler):
        def do_POST(self):
            received.append(self.path)
            self.reply(200, b"%d" % len(received))

    def send():
        with protect(httpx.Client(verify=False), policy) as client:
            return client.post(url).json()

    async def asend():
        async with protect(httpx.AsyncClient(verify=False), policy) as client:
            return (await client.post(url)).json()

    with http(Counting) as url:
        yield lambda: runtime.run(asend if runtime.is_async else send)


@pytest.mark.parametrize("name", ["db", "127.0.0.1", "POST 127.0.0.1"])
def test_a_protected_client_resends_a_post_that_could_not_connect(post, name):
    with inject(name, error=httpx.ConnectError, times=2) as faults:
        assert post() == 1
    assert faults.count == 2


def test_a_protected_client_does_not_resend_a_post_that_timed_out(post, events):
    with inject(error=httpx.ReadTimeout), pytest.raises(httpx.ReadTimeout):
        post()
    assert story(events) == ["may_have_applied"]


class Users:
    @retrying(name="db")
    def get(self):
        return "ok"


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("db", 1),
        ("get", 1),
        ("Users.get", 1),
        (f"{__name__}.Users.get", 1),
        ("et", 0),
        ("Users", 0),
    ],
)
def test_names(name, count):
    with inject(name) as faults:
        Users().get()
    assert faults.count == count


@pytest.mark.parametrize("limits", [None, {"max_time": 99}, {"cancel": CancelToken()}], ids=str)
def test_a_thread_that_was_already_in_a_scope_is_reached(limits):
    inside, go = threading.Event(), threading.Event()

    def worker():
        with nullcontext() if limits is None else scope(**limits):
            inside.set()
            go.wait()
            return Users().get()

    future = in_thread(worker)
    inside.wait()
    with inject(error=KeyError):
        go.set()
        assert type(future.exception()) is KeyError


def test_times_is_exact_across_threads():
    with inject(error=KeyError, times=50) as faults, ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(Users().get) for _ in range(400)]
    assert faults.count == sum(future.exception() is not None for future in futures) == 50


def test_a_seed_repeats_the_choice():
    def hit(seed):
        counts = []
        with inject(rate=0.3, seed=seed) as faults:
            for _ in range(1000):
                Users().get()
                counts.append(faults.count)
        return counts

    assert hit(1) == hit(1) != hit(2)
    assert 250 < hit(1)[-1] < 350


@pytest.mark.parametrize("never", [{"rate": 0}, {"times": 0}], ids=str)
def test_no_share_and_no_times_hit_nothing(never):
    with inject(error=KeyError, **never):
        assert Users().get() == "ok"


def test_injections_add_up(retry_clock):
    with inject(latency=2) as slow, inject(error=ConnectionError, times=1) as broken:
        Users().get()
    assert (slow.count, broken.count, retry_clock.sleeps) == (2, 1, [2, 0.2, 2])


def test_a_hang_ends_with_the_block_or_a_cancel():
    token = CancelToken()
    with inject(latency=math.inf) as faults:
        with scope(cancel=token):
            cancelled = in_thread(Users().get)
            hung = ThreadPoolExecutor(1).submit(Users().get)
            wait_until(lambda: faults.count == 2)
            token.cancel()
            assert type(cancelled.exception()) is Aborted
        assert not hung.done()
    assert hung.result() == "ok"


@pytest.mark.parametrize(
    "error", [httpx.ConnectError, httpx.ConnectError("down"), lambda: httpx.ConnectError("down")]
)
def test_an_error_is_a_class_an_instance_or_a_factory(error):
    with inject(error=error) as faults, pytest.raises(httpx.ConnectError):
        Users().get()
    assert faults.count == 3


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"name": Users.get}, "name must be a string"),
        ({"error": "boom"}, "error must be an exception"),
        ({"error": dict}, "which dict is not"),
        ({"error": HTTPError}, r"lambda: HTTPError\("),
        ({"latency": -1}, "latency"),
        ({"latency": "soon"}, "latency"),
        ({"rate": 50}, "0.5 is 50%"),
        ({"times": 1.5}, "times"),
    ],
)
def test_bad_input_is_refused_at_once(settings, words):
    with pytest.raises((TypeError, ValueError), match=words):
        inject(**settings)


def test_a_factory_that_makes_no_error_is_not_retried():
    with inject(error=lambda: 503) as faults, pytest.raises(TypeError, match="not int"):
        Policy(retry_on=Exception).call(Script("ok"))
    assert faults.count == 1


def test_faults_serve_one_block():
    with inject() as faults:
        pass
    with pytest.raises(RuntimeError, match="each `with`"), faults:
        pass


def test_afterwards_a_first_try_runs_one_frame_of_ours_again():
    with suppress(KeyError), inject(error=KeyError):
        Users().get()
    get, entered = Users().get, []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    try:
        get()
    finally:
        sys.setprofile(None)
    assert entered == ["call", "get"]
