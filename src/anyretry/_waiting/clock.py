"""Time, sleep and chance: all that a test must replace to make a policy repeatable."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from anyretry._values import checks
from anyretry._waiting.latch import Latch
from anyretry._waiting.runtimes import loop_time
from anyretry._waiting.sleeping import asleep, sleep

Now: TypeAlias = Callable[[], float]
# Clocks have different origins, so a deadline keeps the one that it was set by.
Deadline: TypeAlias = tuple[Now, float]


class Sleeper:
    sleep: Callable[[float, Sequence[Latch]], None]
    asleep: Callable[[float, Sequence[Latch]], Awaitable[None]]


class Clock(Sleeper):
    now: Now
    draw: Callable[[], float]


class RealClock(Clock):
    def __init__(self) -> None:
        self.now = time.monotonic
        self.sleep = sleep
        self.asleep = asleep
        # A seeded generator would give every forked worker the same jitter.
        self.draw = random.SystemRandom().random
        self.stand_in: Clock | None = None


REAL = RealClock()  # Always real.
DEFAULT = RealClock()  # `virtual_time` rewires this one.


def resolve(clock: Any) -> Clock:
    return checks.instance("clock", clock, Clock, "anyretry.testing.VirtualClock()") or DEFAULT


def deadline_in(seconds: float, clock: Clock = DEFAULT, *, in_loop: bool = True) -> Deadline:
    """Set a deadline by the clock that will do the sleeping."""
    if isinstance(clock, RealClock):
        now = clock.stand_in.now if clock.stand_in else loop_time() if in_loop else time.monotonic
    else:
        now = clock.now
    return now, now() + seconds


def between(start: float, end: float) -> float:
    """Subtract times to the nanosecond, so that float dust never decides a close call."""
    return round(end - start, 9)
