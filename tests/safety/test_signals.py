"""An error from a signal handler is never mistaken for one from the objects being looked at."""

import io
import itertools
import signal
import sqlite3
import sys
from contextlib import closing, suppress

import httpx
import pytest

from anyretry import Policy, is_safe_to_repeat, is_throttled, is_transient, retry_after

POLICY = Policy(attempts=2, base_delay=0)


class SoftTimeLimitExceeded(Exception):
    pass


def as_celery_does(signum, frame):
    raise SoftTimeLimitExceeded


def with_unnamed_arguments(*_):
    as_celery_does(None, None)


@pytest.fixture(params=[as_celery_does, with_unnamed_arguments], autouse=True)
def _handler(request):
    previous = signal.signal(signal.SIGUSR1, request.param)
    yield
    signal.signal(signal.SIGUSR1, previous)


def signal_at(step, work):
    """Send a signal at one step of judging. Tell whether it was sent, and whether it came out."""
    steps = itertools.count()

    def count(frame, event, _):
        is_judging = frame.f_globals["__name__"].startswith(("anyretry._cl", "anyretry._saf"))
        if event == "c_call" and is_judging and next(steps) == step:
            signal.raise_signal(signal.SIGUSR1)

    sys.setprofile(count)
    try:
        work()
    except SoftTimeLimitExceeded:
        return True, True
    finally:
        sys.setprofile(None)
    return next(steps) > step, False


def failed_request():
    request = httpx.Request("POST", "http://127.0.0.1/")
    response = httpx.Response(502, headers={"Retry-After": "0"}, request=request)
    with suppress(httpx.HTTPStatusError):
        POLICY.call(response.raise_for_status)
    try:
        response.raise_for_status()
    except httpx.HTTPStatusError as error:
        for ask in is_transient, is_throttled, is_safe_to_repeat, retry_after:
            ask(error)


def failed_transaction():
    def write(db, rows):
        raise sqlite3.OperationalError("database is locked")

    with closing(sqlite3.connect(":memory:")) as db, suppress(sqlite3.OperationalError):
        POLICY.call(write, db, io.BytesIO(b"rows"))


@pytest.mark.parametrize("work", [failed_request, failed_transaction])
def test_a_soft_time_limit_gets_through_at_any_step(work):
    work()
    for step in itertools.count():
        was_sent, came_out = signal_at(step, work)
        assert came_out == was_sent, step
        if not was_sent:
            break
    assert step > 20


def test_the_same_error_from_a_property_does_not():
    class Odd(ConnectionError):
        @property
        def response(self):
            raise SoftTimeLimitExceeded

    assert is_transient(Odd())
