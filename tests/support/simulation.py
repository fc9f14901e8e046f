"""Simulated time: the real guards on an asyncio loop whose clock jumps whenever it would sleep."""

import asyncio
import selectors
import time
from unittest import mock

from anyretry._waiting import clock

_START = 1000.0
_time = [_START]


def now():
    return _time[0]


def stall(seconds):
    """Let time pass while the loop is blocked."""
    _time[0] += seconds


class _Impatient(selectors.DefaultSelector):
    def select(self, timeout=None):
        if timeout is None:
            raise AssertionError("the simulation hangs: every task waits, and no timer is set")
        stall(timeout)
        return []


def simulate(coroutine):
    """Run a coroutine to its end. Build its guards inside it, where the time is simulated."""
    _time[0] = _START
    with (
        mock.patch.object(time, "monotonic", now),
        mock.patch.object(clock.DEFAULT, "now", now),
        mock.patch.object(clock.REAL, "now", now),
        asyncio.Runner(loop_factory=lambda: _Loop(_Impatient())) as runner,
    ):
        return runner.run(coroutine)


class _Loop(asyncio.SelectorEventLoop):
    def _write_to_self(self):
        """There are no other threads to hear from, and nobody reads this pipe."""
