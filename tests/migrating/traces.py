"""Running any library on one virtual clock and one random number, and noting what it did."""

import logging
import random
import time
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

from anyretry.testing import VirtualClock, virtual_time
from tests.migrating.guide import A, B, logger
from tests.support.ways import Script

ATTEMPT_TAKES = 0.013  # Odd, so that no sleep ends exactly at a time limit.
MANY = 24  # Failures, after which a call that has no limit succeeds.
DRAWS = (0.0, 0.3, 1.0)


def failing(outcome):
    return [*[outcome] * MANY, "ok"]


def busy():
    raise A("too busy")


SCENARIOS = {
    "succeeds": ["ok"],
    "recovers": [A, A, "ok"],
    "keeps failing": failing(A),
    "stays busy": failing(busy),
    "fails in many ways": [A, B, busy, KeyError, "ok"],
    "has a bug": failing(KeyError),
    "has another error": failing(B),
    "loses its connection": failing(ConnectionError),
    "is not ready at first": [None, None, "ok"],
    "is never ready": failing(None),
}


class Trace(NamedTuple):
    attempts: int
    sleeps: list
    outcome: object  # What was returned, or the name of the class that was raised.


@contextmanager
def one_clock(draw=1.0):
    with (
        mock.patch.object(VirtualClock, "draw", lambda clock: draw),
        virtual_time() as clock,
        mock.patch.multiple(time, sleep=clock.sleep, monotonic=clock.now),
        mock.patch.multiple(random, random=clock.draw, uniform=lambda a, b: a + (b - a) * draw),
    ):
        yield clock


def outcome_of(call, *args, **kwargs):
    try:
        return call(*args, **kwargs)
    except BaseException as error:
        return type(error).__name__


def trace(decorate, outcomes, *args, draw=1.0, **kwargs):
    with one_clock(draw) as clock:
        return _trace(clock, decorate, outcomes, *args, **kwargs)


def _trace(clock, decorate, outcomes, *args, **kwargs):
    def work(*args, **kwargs):
        clock.advance(ATTEMPT_TAKES)
        return script(*args, **kwargs)

    script = Script(*outcomes)
    clock.sleeps.clear()
    outcome = outcome_of(decorate(work), *args, **kwargs)
    return Trace(script.calls, [round(seconds, 6) for seconds in clock.sleeps], outcome)


def traces(decorate, draws=DRAWS):
    """Put a decorator through every scenario."""
    found = {}
    for draw in draws:
        with one_clock(draw) as clock, mock.patch.object(logging.Logger, "_log", _drop):
            for name, outcomes in SCENARIOS.items():
                found[name, draw] = _trace(clock, decorate, outcomes)
    return found


def _drop(*args, **kwargs):
    """Thousands of log records would take most of the time."""


def heard(build, outcomes, note=lambda heard: "called"):
    """Trace the decorator that `build(f=hook)` gives, and list what its hook was told."""
    notes = []
    result = trace(build(f=lambda about: notes.append(note(about))), outcomes, 1, key=2)
    return result, notes


def logged(decorate, outcomes):
    """Trace a decorator, and list what it wrote to the user's logger."""
    handle = mock.Mock()
    with mock.patch.multiple(logger, handle=handle, isEnabledFor=lambda level: True):
        result = trace(decorate, outcomes)
    records = [call.args[0] for call in handle.call_args_list]
    return result, [(record.levelname, "secret" in record.getMessage()) for record in records]


LOOP = """
def run(work):
    {}:
        with attempt:
            return work()
"""


def as_decorator(loop):
    return lambda work: lambda: loop(work)
