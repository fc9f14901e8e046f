"""Waits as values. A guard's rules yield them, and only the two loops here really wait."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple, TypeAlias, TypeVar

from anyretry._scopes.scope import cancel_latches, seconds_left
from anyretry._scopes.token import raise_if_set
from anyretry._waiting.clock import REAL, Sleeper
from anyretry._waiting.latch import Latch

T = TypeVar("T")


class Wait(NamedTuple):
    seconds: float
    unless: tuple[Latch, ...] = ()
    sleeper: Sleeper = REAL


# A wait that is cancelled closes the generator, whose clean-up gives back what it had reserved.
Waits: TypeAlias = Generator[Wait, None, T]


def time_allowed(max_wait: float | None) -> float:
    """Give the longest that a caller may wait here."""
    left = seconds_left()
    return max_wait if max_wait is not None and max_wait < left else max(left, 0.0)


def wait_through(waits: Waits[T]) -> T:
    cancels = cancel_latches()
    with closing(waits):
        while True:
            raise_if_set(cancels)
            try:
                seconds, latches, sleeper = next(waits)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            sleeper.sleep(seconds, latches + cancels)


async def await_through(waits: Waits[T]) -> T:
    cancels = cancel_latches()
    with closing(waits):
        while True:
            raise_if_set(cancels)
            try:
                seconds, latches, sleeper = next(waits)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            await sleeper.asleep(seconds, latches + cancels)
