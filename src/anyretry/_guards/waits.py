"""Waits as values. A guard yields them and never waits itself; these two loops do."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple, TypeAlias, TypeVar

from anyretry._base.clock import REAL, Clock
from anyretry._base.flag import Flag
from anyretry._base.scope import cancel_flags, raise_if_cancelled, seconds_left

T = TypeVar("T")


class Wait(NamedTuple):
    seconds: float
    unless: tuple[Flag, ...] = ()
    clock: Clock = REAL


# A wait that is cancelled closes the generator, whose clean-up gives back what it had reserved.
Waits: TypeAlias = Generator[Wait, None, T]


def patience(max_wait: float | None) -> float:
    """Give the longest that a caller may wait here."""
    left = max(seconds_left(), 0.0)
    return left if max_wait is None else min(max_wait, left)


def wait_through(waits: Waits[T]) -> T:
    with closing(waits):
        while True:
            raise_if_cancelled()
            try:
                seconds, flags, clock = next(waits)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            clock.sleep(seconds, flags + cancel_flags())


async def await_through(waits: Waits[T]) -> T:
    with closing(waits):
        while True:
            raise_if_cancelled()
            try:
                seconds, flags, clock = next(waits)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            await clock.asleep(seconds, flags + cancel_flags())
