"""Time, sleep and chance: all that a test must replace to make a policy repeatable.

Whoever takes `clock=` passes it through `resolve`, and asks that clock for everything. `REAL` is
for what must not follow a test's time, such as the limit on a call that really runs.
"""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

from anyretry._values import checks
from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch
from anyretry._waiting.runtimes import loop_time
from anyretry._waiting.sleeping import asleep, sleep
from anyretry._waiting.system import SYSTEM, Now


class Sleeper:
    sleep: Callable[[float, Sequence[Latch]], None]
    asleep: Callable[[float, Sequence[Latch]], Awaitable[None]]


class Clock(Sleeper):
    now: Now
    draw: Callable[[], float]

    def _timeline(self, in_loop: bool) -> Now:
        """Give the time that a deadline set here and now should go by."""
        return self.now

    def _accounts_for(self, other: "Clock") -> bool:
        """Tell whether this clock's deadlines need not be charged for time on the other."""
        return other is self


class RealClock(Clock):
    def __init__(self) -> None:
        self.now = SYSTEM.now
        self.sleep = sleep
        self.asleep = asleep
        self._random = random.Random()  # Our own, so that `random.seed` cannot line workers up.
        self.draw = self._draw
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._random.seed()

    def _draw(self) -> float:
        # uWSGI forks without running Python's hooks. The clock's last digits set its workers apart,
        # and a shift that wraps around leaves the draw uniform.
        return (self._random.random() + SYSTEM.now() * 1e5 % 1) % 1

    def _timeline(self, in_loop: bool) -> Now:
        return (in_loop and loop_time()) or self.now

    def _accounts_for(self, other: Clock) -> bool:
        return True


class TimeKeeper(Protocol):
    def _time_changed(self, virtual: bool) -> None: ...


class DefaultClock(RealClock):
    """Real, until `virtual_time` puts a stand-in behind it."""

    def __init__(self) -> None:
        super().__init__()
        self.stand_ins: tuple[Clock, ...] = ()  # The last one does the sleeping.
        self.keepers: WeakValueDictionary[int, TimeKeeper] = WeakValueDictionary()
        self._spell: _VirtualSpell | None = None

    def go_by(self, stand_ins: tuple[Clock, ...]) -> None:
        """Switch to these stand-ins, or with none, back to real time. One caller at a time."""
        was_virtual, self.stand_ins = bool(self.stand_ins), stand_ins
        if stand_ins:
            clock = stand_ins[-1]
            spell = self._spell or _VirtualSpell(self.now)
            spell.go_by(clock.now)
            self._spell, self.now = spell, spell.now
            self.sleep, self.asleep, self.draw = clock.sleep, clock.asleep, clock.draw
        elif ending := self._spell:
            ending.go_by(ending.real_now)  # For deadlines that were set in it, and outlive it.
            self._spell, self.now = None, ending.real_now
            self.sleep, self.asleep, self.draw = sleep, asleep, self._draw
        if was_virtual != bool(stand_ins):
            for reference in self.keepers.valuerefs():  # A copy, as other threads may add to it.
                if (keeper := reference()) is not None:
                    keeper._time_changed(bool(stand_ins))

    def _timeline(self, in_loop: bool) -> Now:
        if spell := self._spell:
            return spell.elapsed
        # Virtual time may yet begin, so these two look for it at each reading.
        if in_loop and (now := loop_time()):
            return lambda: now() + (later.elapsed() if (later := self._spell) else 0.0)
        return _default_now

    def _accounts_for(self, other: Clock) -> bool:
        return other in self.stand_ins


class _VirtualSpell:
    """From the first `virtual_time` entered to the last one left, as one unbroken time."""

    def __init__(self, real_now: Now) -> None:
        self.real_now = real_now
        self._start = real_now()
        self._leg: tuple[float, Now, float] = (0.0, lambda: 0.0, 0.0)

    def go_by(self, now: Now) -> None:
        self._leg = (self.elapsed(), now, now())

    def elapsed(self) -> float:
        earlier, now, since = self._leg
        return earlier + (now() - since)

    def now(self) -> float:
        return self._start + self.elapsed()


REAL = RealClock()
DEFAULT = DefaultClock()


def _default_now() -> float:
    return DEFAULT.now()


def resolve(clock: Any) -> Clock:
    return checks.instance("clock", clock, Clock, "anyretry.testing.VirtualClock()") or DEFAULT


def on_time_change(owner: TimeKeeper) -> None:
    """Call `owner._time_changed(virtual)` just after `DEFAULT` turns virtual, or real again.

    `DEFAULT.now` carries on from the real time, and at the end jumps back to it, which voids every
    timestamp taken meanwhile. The owner is held weakly. One that is made in virtual time hears only
    of the end.
    """
    DEFAULT.keepers[id(owner)] = owner


class Deadline:
    """A moment on one clock, brought nearer by the time that passes on any others it follows."""

    __slots__ = ("_at", "_clock", "_followed", "_now")

    _at: float
    _clock: Clock
    _followed: tuple[tuple[Clock, float], ...]
    _now: Now

    def follow(self, clock: Clock) -> None:
        if not self._clock._accounts_for(clock) and clock not in dict(self._followed):
            self._followed += ((clock, clock.now()),)

    def left(self) -> float:
        now = self._now()
        for clock, since in self._followed:
            now += clock.now() - since
        return between(now, self._at)


def deadline_in(seconds: float, clock: Clock = DEFAULT, *, in_loop: bool = True) -> Deadline:
    """Set a deadline by the clock that will do the sleeping."""
    deadline = Deadline()  # An `__init__` would cost each call with a time limit one more frame.
    deadline._clock, deadline._followed = clock, ()
    deadline._now = now = clock._timeline(in_loop)
    deadline._at = now() + seconds
    return deadline


def between(start: float, end: float) -> float:
    """Subtract times to the nanosecond, so that float dust never decides a close call."""
    return round(end - start, 9)
