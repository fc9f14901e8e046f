import asyncio
import contextlib

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anyretry import (
    Aborted,
    Bulkhead,
    CancelToken,
    CircuitBreaker,
    Policy,
    attempt_number,
    retrying,
    time_left,
)
from anyretry.testing import VirtualClock
from tests.support.ways import Runtime, Script

POLICY = Policy(base_delay=0)


def after_last(last):
    return {"after": last}


def cut_stream(lengths, total):
    """Give a stream that breaks after each of `lengths` rows, and then runs to its end."""
    lengths = iter(lengths)

    def rows(table, after=-1):
        length = next(lengths, None)
        yield from range(after + 1, total)[:length]
        if length is not None:
            raise ConnectionError

    return rows


def test_without_resume_no_item_is_repeated(runtime):
    got = []
    with pytest.raises(ConnectionError):
        runtime.drain(retrying(POLICY)(runtime.generator(cut_stream([0, 2], 5)))("t"), got)
    assert got == [0, 1]


@pytest.mark.parametrize("name", ["sync", "asyncio", "trio"])
@given(lengths=st.lists(st.integers(0, 6), max_size=12), by_name=st.booleans())
def test_resume_delivers_each_item_once(name, lengths, by_name):
    runtime = Runtime(name)
    decorate = retrying(POLICY, attempts=None, resume=after_last)
    rows = decorate(runtime.generator(cut_stream(lengths, 30)))
    assert runtime.drain(rows("t", after=2) if by_name else rows("t", 2)) == list(range(3, 30))


def test_progress_resets_the_attempts_backoff_and_max_time(runtime, retry_clock, events):
    decorate = retrying(base_delay=1, max_time=3.5, resume=after_last)
    rows = decorate(runtime.generator(cut_stream([0, 0, 1, 0, 1, 0, 0], 9)))

    async def slowly(reader):
        async for _ in reader:
            retry_clock.advance(100)

    with pytest.raises(ConnectionError):
        runtime.consume(slowly, rows("t"))
    assert retry_clock.sleeps == [1, 2] * 3
    assert (events[-1].reason, events[-1].attempt) == ("exhausted", 3)


@pytest.mark.parametrize("resume", [lambda last: {}, lambda last: {"after": 0}])
@pytest.mark.parametrize(
    ("settings", "connections", "reason"),
    [
        ({}, 3, "exhausted"),
        ({"attempts": None, "max_time": 3.5}, 3, "deadline"),
        ({"attempts": None, "retry_on": lambda error, attempt: attempt < 3}, 3, "permanent"),
    ],
)
def test_a_stuck_stream_ends(runtime, retry_clock, events, resume, settings, connections, reason):
    def rows(after=0):
        yield "same"
        raise ConnectionError

    got = []
    decorate = retrying(base_delay=1, resume=resume, **settings)
    with pytest.raises(ConnectionError):
        runtime.drain(decorate(runtime.generator(rows))(), got)
    assert (len(got), events[-1].reason) == (connections, reason)


def test_a_position_that_changes_in_place_is_progress(runtime):
    def rows(seen):
        seen.add(len(seen))
        yield len(seen)
        if len(seen) < 6:
            raise ConnectionError

    seen = set()
    decorate = retrying(POLICY, resume=lambda last: {"seen": seen})
    assert runtime.drain(decorate(runtime.generator(rows))(seen)) == [1, 2, 3, 4, 5, 6]


def test_resume_reaches_catch_all_keywords_and_positional_only_parameters(runtime):
    work = Script(ConnectionError, "ok")

    def rows(page=0, /, *rest, **options):
        yield page, options
        work()

    decorate = retrying(POLICY, resume=lambda last: {"page": 1, "cursor": "c"})
    assert runtime.drain(decorate(runtime.generator(rows))(size=5)) == [
        (0, {"size": 5}),
        (1, {"size": 5, "cursor": "c"}),
    ]


@pytest.mark.parametrize(("changes", "message"), [({"afer": 1}, "afer"), (7, "by name")])
def test_a_bad_resume_is_explained(runtime, changes, message):
    rows = retrying(POLICY, resume=lambda last: changes)(runtime.generator(cut_stream([1], 5)))
    with pytest.raises(TypeError, match=message):
        runtime.drain(rows("t"))


def test_send_throw_and_close_pass_through(runtime):
    log = []

    def echo():
        try:
            log.append((yield "first"))
            try:
                yield "second"
            except KeyError:
                yield "caught"
        finally:
            log.append("closed")

    async def talk(reader):
        heard = [await anext(reader), await reader.asend("sent"), await reader.athrow(KeyError())]
        await reader.aclose()
        return heard

    stream = retrying(POLICY)(runtime.generator(echo))()
    assert runtime.consume(talk, stream) == ["first", "second", "caught"]
    assert log == ["sent", "closed"]


def test_an_error_thrown_in_is_never_retried(runtime, events):
    rows = retrying(POLICY, resume=after_last)(runtime.generator(cut_stream([], 5)))

    async def throw(reader):
        await anext(reader)
        await reader.athrow(ConnectionError())

    with pytest.raises(ConnectionError):
        runtime.consume(throw, rows("t"))
    assert events == []


def test_a_return_value_and_a_context_manager():
    @retrying(POLICY)
    def connect(work):
        yield work()
        return "value"

    def delegate():
        yield (yield from connect(Script(ConnectionError, "item")))

    assert list(delegate()) == ["item", "value"]
    with contextlib.contextmanager(connect)(Script(ConnectionError, "connection")) as connection:
        assert connection == "connection"


@pytest.mark.parametrize("place", ["function", "method", "bound method", "proxy"])
def test_above_contextmanager_entering_is_retried_and_the_body_is_not(runtime, place):
    work, bulkhead, seen = Script(ConnectionError, "connection"), Bulkhead(1), []
    manager = contextlib.asynccontextmanager if runtime.is_async else contextlib.contextmanager

    def connect(self=None):
        """Connect."""
        try:
            yield work()
        finally:
            seen.append("closed")

    def decorate(fn):
        return retrying(POLICY)(bulkhead(fn))

    plain = manager(runtime.generator(connect))
    opener = {
        "function": lambda: decorate(plain),
        "method": lambda: type("Pool", (), {"open": decorate(plain)})().open,
        "bound method": lambda: decorate(type("Pool", (), {"open": plain})().open),
        "proxy": lambda: POLICY.proxy(type("Pool", (), {"open": bulkhead(plain)})(), "open").open,
    }[place]()

    def body(connection):
        seen.append((connection, bulkhead.in_flight))
        raise ConnectionResetError

    def use():
        with opener() as connection:
            body(connection)

    async def async_use():
        async with opener() as connection:
            body(connection)

    with pytest.raises(ConnectionResetError):
        runtime.run(async_use if runtime.is_async else use)
    assert seen == ["closed", ("connection", 1), "closed"]
    assert (bulkhead.in_flight, opener.__name__, opener.__doc__) == (0, "connect", "Connect.")


def test_no_limit_is_held_across_a_yield(runtime):
    work = Script(ConnectionError, lambda: (attempt_number(), time_left()))

    def rows():
        yield work()

    async def look(reader):
        return [(row, attempt_number(), time_left()) async for row in reader]

    stream = retrying(POLICY, max_time=9, clock=VirtualClock())(runtime.generator(rows))()
    assert runtime.consume(look, stream) == [((2, 9), 1, None)]


def test_a_cancel_stops_a_stream_from_resuming(runtime):
    token = CancelToken()
    rows = retrying(POLICY, cancel=token, resume=after_last)(runtime.generator(cut_stream([2], 5)))

    async def cancel(reader):
        async for _ in reader:
            token.cancel()

    with pytest.raises(Aborted):
        runtime.consume(cancel, rows("t"))


def test_resume_is_not_asked_about_a_permanent_error(runtime):
    def rows():
        yield 1
        raise PermissionError

    with pytest.raises(PermissionError):
        runtime.drain(retrying(resume=Script(KeyError))(runtime.generator(rows))())


def test_a_stream_left_unfinished_is_closed_once_when_its_loop_ends(caplog):
    closed, kept = [], []

    @retrying
    async def rows():
        try:
            yield 1
        finally:
            closed.append(await asyncio.sleep(0.001))

    async def main():
        kept.extend(rows() for _ in range(20))
        for stream in kept:
            await anext(stream)

    asyncio.run(main())
    assert (len(closed), caplog.records) == (20, [])


@pytest.mark.parametrize("error", [ConnectionError, KeyError, KeyboardInterrupt])
@pytest.mark.parametrize("stacked", [False, True])
def test_an_error_after_progress_has_nothing_attached(runtime, error, stacked):
    def rows():
        yield 1
        raise error

    breaker, source = CircuitBreaker(), runtime.generator(rows)
    stream = retrying(breaker(source)) if stacked else retrying(guards=[breaker])(source)
    with pytest.raises(error) as caught:
        runtime.drain(stream())
    assert vars(caught.value) == {}


def test_a_position_that_cannot_be_compared_is_progress(runtime):
    class Array(list):
        def __eq__(self, other):
            raise ValueError("the truth value of an array is ambiguous")

    def rows(seen):
        yield len(seen)
        if len(seen) < 5:
            raise ConnectionError

    decorate = retrying(POLICY, resume=lambda last: {"seen": Array(range(last + 1))})
    assert runtime.drain(decorate(runtime.generator(rows))([])) == [0, 1, 2, 3, 4, 5]


def test_resume_vouches_for_sending_a_post_again(runtime):
    response = httpx.Response(502, request=httpx.Request("POST", "http://127.0.0.1/search"))

    def rows(after=0):
        yield after + 1
        if not after:
            response.raise_for_status()

    assert runtime.drain(retrying(POLICY, resume=after_last)(runtime.generator(rows))()) == [1, 2]
