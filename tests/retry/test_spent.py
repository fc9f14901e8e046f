import csv
import io
import itertools
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from functools import partial
from unittest import mock

import pytest

from anyretry import Policy, retrying
from tests.support.ways import Script

POLICY = Policy(base_delay=0)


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


SPENT = {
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


def test_self_does_not_count():
    class Download(io.BytesIO):
        @retrying(POLICY)
        def fill(self, work):
            work()

    assert is_retried(started(Download(b"a\nb")).fill)
