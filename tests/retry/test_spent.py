import codecs
import csv
import io
import itertools
import sqlite3
import tempfile
import weakref
from contextlib import ExitStack, closing, suppress
from functools import partial
from unittest import mock

import pytest
import wrapt

from anyretry import Policy, retrying
from tests.support.ways import Script

POLICY = Policy(base_delay=0)
ROWS = None


def started(iterator):
    next(iterator)
    return iterator


async def numbers():
    yield 1
    yield 2


def started_async():
    with suppress(StopIteration):
        (generator := numbers()).asend(None).send(None)
    return generator


def temporary_file(stack, position):
    file = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
    file.write(b"abc")
    file.seek(position)
    return file


class Storage:
    def read(self, key): ...


class Rows:
    def __next__(self): ...


class AsyncRows:
    async def __anext__(self): ...


class Socket(AsyncRows):
    def send(self, message): ...


class Lazy:
    def __getattr__(self, name):
        pytest.fail(f"{name} was looked up")

    @property
    def read(self):
        pytest.fail("a property was run")


class LazyList(list):
    def __len__(self):
        pytest.fail("a lazy list was run")

    __iter__ = __len__


def output(stack, mode, data):
    file = stack.enter_context(tempfile.TemporaryFile(mode))  # noqa: SIM115
    file.write(data)
    return file


def holding_itself():
    (members := [1]).append(members)
    return members


SPENT = {
    "own iterator": lambda stack: Rows(),
    "own async iterator": lambda stack: AsyncRows(),
    "written binary file": lambda stack: output(stack, "wb", b"abc"),
    "started generator": lambda stack: started(n for n in range(3)),
    "started async generator": lambda stack: started_async(),
    "iter": lambda stack: iter([1]),
    "map": lambda stack: map(str, [1]),
    "itertools": lambda stack: itertools.chain([1]),
    "csv": lambda stack: csv.reader(["a"]),
    "stream": lambda stack: started(io.BytesIO(b"a\nb")),
    "temporary file": lambda stack: temporary_file(stack, 1),
    "in a dict": lambda stack: {"f": started(io.StringIO("a\nb"))},
    "in an upload": lambda stack: [("f", ("name", started(io.StringIO("a\nb"))))],
}
FRESH = {
    "empty binary file": lambda stack: output(stack, "wb", b""),
    "written text file": lambda stack: output(stack, "w", "abc"),
    "decoder": lambda stack: codecs.getreader("utf-8")(io.BytesIO(b"abc")),
    "socket that is iterated": lambda stack: Socket(),
    "weak proxy": lambda stack: weakref.proxy(POLICY),
    "lazy object": lambda stack: Lazy(),
    "lazy proxy": lambda stack: wrapt.LazyObjectProxy(lambda: pytest.fail("it was run")),
    "lazy list": lambda stack: LazyList(),
    "list that holds itself": lambda stack: holding_itself(),
    "class of iterators": lambda stack: Rows,
    "list": lambda stack: [1, 2],
    "new generator": lambda stack: (n for n in range(3)),
    "new async generator": lambda stack: numbers(),
    "stream": lambda stack: io.BytesIO(b"abc"),
    "temporary file": lambda stack: temporary_file(stack, 0),
    "output": lambda stack: stack.enter_context(open("/dev/null", "w")),  # noqa: SIM115
    "cursor": lambda stack: stack.enter_context(closing(sqlite3.connect(":memory:"))).cursor(),
    "mock": lambda stack: mock.MagicMock(),
    "mock of a stream": lambda stack: mock.MagicMock(spec=io.BytesIO),
    "client with a read method": lambda stack: Storage(),
}


def is_retried(call):
    work = Script(ConnectionError, "ok")
    with suppress(ConnectionError):
        call(work)
    return work.calls == 2


@pytest.mark.parametrize("kind", SPENT)
def test_spent(kind):
    with ExitStack() as stack:
        value = SPENT[kind](stack)
        assert not is_retried(lambda work: POLICY.call(work, value))
        assert not is_retried(lambda work: POLICY.call(work, rows=value))
        assert not is_retried(lambda work: POLICY.call(partial(work, value)))
        assert is_retried(lambda work: POLICY.replace(allow_spent_arguments=True).call(work, value))


@pytest.mark.parametrize("kind", FRESH)
def test_fresh(kind):
    with ExitStack() as stack:
        assert is_retried(lambda work: POLICY.call(work, FRESH[kind](stack)))


@pytest.mark.parametrize("kind", [*SPENT, *FRESH])
def test_what_a_lambda_closes_over(kind, monkeypatch):
    # An iterator there is as likely to be meant to give each attempt something new.
    iterators = ("own iterator", "own async iterator", "iter", "map", "itertools", "csv")
    retried = kind not in SPENT or kind in iterators
    with ExitStack() as stack:
        value = (FRESH | SPENT)[kind](stack)
        monkeypatch.setitem(globals(), "ROWS", value)
        assert is_retried(lambda work: POLICY.call(lambda: work(value))) == retried
        assert is_retried(lambda work: POLICY.call(lambda rows=value: work(rows))) == retried
        assert is_retried(lambda work: POLICY.call(lambda: work(ROWS))) == retried


def test_a_def_may_close_over_anything():
    file = started(io.BytesIO(b"a\nb"))

    def upload(work):
        file.seek(0)
        work(file.read())

    assert is_retried(lambda work: POLICY.call(upload, work))


def test_self_does_not_count():
    class Download(io.BytesIO):
        @retrying(POLICY)
        def fill(self, work):
            work()

        def refill(self, work):
            POLICY.call(lambda: work(self))

    assert is_retried(started(Download(b"a\nb")).fill)
    assert is_retried(started(Download(b"a\nb")).refill)
