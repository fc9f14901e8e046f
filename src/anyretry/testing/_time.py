"""Virtual time, so that tests of retries neither sleep nor vary."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from heapq import heappop, heappush
from typing import Any, Self

from anyretry._scopes.scope import charge_deadlines
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import DEFAULT, Clock
from anyretry._waiting.latch import Latch, any_set
from anyretry._waiting.sleeping import FOREVER, asleep

_TURNS_TO_SETTLE = 10  # Turns of the event loop in which other tasks may start an earlier sleep.
_switching = threading.RLock()


class VirtualClock(Clock):
    """A clock that starts at 0, and on which sleeping takes no real time.

    Give it to a policy or a guard as ``clock=``. Jitter then draws 1.0, unless there is an ``rng``,
    so that the sleeps are the schedule. Time that passes on it counts against enclosing deadlines.
    """

    def __init__(self) -> None:
        self.sleeps: list[float] = []
        """Every backoff, rate-limit wait and injected latency so far, in seconds."""
        self._now = 0.0
        self._lock = threading.RLock()
        self._queues: dict[int, list[_Sleeper]] = {}  # One for each thread's event loop.
        self._order = itertools.count()

    def now(self) -> float:
        """Give the virtual time."""
        return self._now

    def advance(self, seconds: Duration) -> None:
        """Move time on, as a slow call would."""
        seconds = checks.seconds("seconds", seconds)
        charge_deadlines(self)
        self._move(seconds)

    def _move(self, seconds: float) -> None:
        with self._lock:
            self._now += seconds

    def draw(self) -> float:
        return 1.0

    def sleep(self, seconds: float, latches: Sequence[Latch] = ()) -> None:
        self.sleeps.append(seconds)
        if not any_set(latches):
            self.advance(seconds)

    async def asleep(self, seconds: float, latches: Sequence[Latch] = ()) -> None:
        """Sleep in virtual time, overlapping with other tasks. For simulations."""
        self.sleeps.append(seconds)
        charge_deadlines(self)
        queue = self._queues.setdefault(threading.get_ident(), [])
        sleeper = _Sleeper(self._now + seconds, next(self._order))
        heappush(queue, sleeper)
        try:
            # Sleeps overlap because they end in order, each once the other tasks have settled.
            while not any_set(latches):
                if queue[0] is not sleeper:
                    sleeper.turn = Latch()
                    await asleep(FOREVER, (sleeper.turn, *latches))
                    continue
                for _ in range(_TURNS_TO_SETTLE):
                    await asleep(0)
                if queue[0] is sleeper and not any_set(latches):
                    with self._lock:
                        self._now = max(self._now, sleeper.until)
                    return
        finally:
            sleeper.gone = True
            while queue and queue[0].gone:
                heappop(queue)
            if queue:
                queue[0].turn.set()

    def __repr__(self) -> str:
        return f"<VirtualClock at {self._now:g} s>"

    def __reduce__(self) -> tuple[Any, ...]:
        return VirtualClock, ()

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Sleeper:
    def __init__(self, until: float, order: int) -> None:
        self.until, self.order = until, order
        self.turn = Latch()
        self.gone = False

    def __lt__(self, other: Self) -> bool:
        return (self.until, self.order) < (other.until, other.order)


@contextmanager
def virtual_time() -> Iterator[VirtualClock]:
    """Put every policy and guard, in every thread and event loop, on one :class:`VirtualClock`.

    :class:`~anyretry.Timeout`, :class:`~anyretry.Hedge`, bulkhead waits and ``cancel_after`` stay
    on real time. Leaving the block restores real time. The pytest fixture ``retry_clock`` does the
    same.
    """
    clock = VirtualClock()
    with _switching:
        DEFAULT.go_by((*DEFAULT.stand_ins, clock))
    try:
        yield clock
    finally:
        with _switching:
            # Threads may leave in any order, so this need not be the last clock.
            place = DEFAULT.stand_ins.index(clock)
            outer, inner = DEFAULT.stand_ins[:place], DEFAULT.stand_ins[place + 1 :]
            if outer and isinstance(enclosing := outer[-1], VirtualClock):
                enclosing._move(clock.now())
            DEFAULT.go_by(outer + inner)
