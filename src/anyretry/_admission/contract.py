"""What a gate promises to the code that admits calls."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

from anyretry._admission.call import Call, Target
from anyretry._admission.queues import Line
from anyretry._admission.stateful import Setting, Stateful
from anyretry._admission.waits import Waits
from anyretry._errors import Rejected
from anyretry._values import checks
from anyretry._waiting.clock import DEFAULT, Clock

NO_DELAY = 1e-8  # Anything less is float dust, and asyncio fires its timers that much early.
ASK_THE_STORE = sys.float_info.max  # A delay that only `_fetch` can turn into a real answer.


class Contract(Stateful):
    max_wait = Setting[float | None](checks.time_limit)

    holds_place: ClassVar[bool] = True
    """Whether :meth:`release` waits for the work's very end. If not, it comes at a generator's
    first item, or as soon as a thread is abandoned."""

    _line: Line | None

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls, *args, **kwargs)
        self._line = None
        return self

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        if self._clock is not DEFAULT:
            for name in "delay", "take", "release":
                setattr(self, name, partial(_by_own_clock, self._clock, getattr(self, name)))

    def prepare(self, call: Call) -> None:
        """Look at a call's arguments, before the lock is taken. An error here fails the call."""

    def delay(self, call: Call, now: float) -> float:
        """Give the seconds until the call may start, and change nothing.

        0 or less is now, and ``math.inf`` is "after a release". To refuse the call, raise a
        :class:`~anyretry.Rejected`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define delay(call, now)")

    def take(self, call: Call, now: float) -> None:
        """Count a call that every gate has just agreed to, and that now starts."""

    def judge(self, call: Call) -> None:
        """Look at a call's outcome, before the lock is taken."""

    def release(self, call: Call, now: float) -> None:
        """Hear that a call which was taken has ended."""

    def spacing(self, call: Call) -> float:
        """Give the seconds by which this call will put off the next, to foresee long waits."""
        return 0.0

    def refusal(self, call: Call, seconds: float | None) -> Rejected:
        """Make the error for a call that cannot wait, for ``seconds`` more if that is known."""
        return Rejected(f"{title(self, call.target)} did not admit the call in time", seconds)

    def changed(self, everyone: bool = False) -> None:
        """Have the first waiter, or else all of them, ask again. Safe from any thread."""

        def wake() -> None:
            if (line := self._line) is not None:
                (line.wake_everyone if everyone else line.wake_front)()

        self._joint.run(wake)

    @property
    def queued(self) -> int:
        """The number of waiting calls that need this gate."""
        line = self._line
        return 0 if line is None else sum(len(lane.waiters) for lane in list(line.lanes.values()))

    def is_idle(self, now: float) -> bool:
        """Tell whether :class:`~anyretry.PerKey` would lose nothing by building it anew."""
        return True

    def _fetch(self, call: Call) -> Waits[None]:
        """Get what `delay` lacked when it said `ASK_THE_STORE`. This runs outside the lock."""
        raise NotImplementedError

    def _stays_open_for(self) -> float:
        """Give the seconds for which every call is sure to be rejected."""
        return 0.0

    def _sees_every_call(self) -> bool:
        """Tell whether it needs `prepare`, or `judge` for a plain success. Most gates do not."""
        cls = type(self)
        return cls.prepare is not Contract.prepare or cls.judge is not Contract.judge

    def _estimates(self) -> bool:
        """Tell whether `spacing` may turn out far too long, so that no refusal can rest on it."""
        return False

    def _minds_success(self) -> bool:
        """Tell whether `release` has anything to do after a plain success."""
        return type(self).release is not Contract.release

    def _change(self, step: Callable[[], None]) -> None:
        super()._change(step)
        self.changed(everyone=True)

    def _after_fork(self) -> None:
        super()._after_fork()
        self._line = None


def is_timed(delay: float) -> bool:
    """Tell whether a delay is a real wait, of a known length."""
    return NO_DELAY < delay < ASK_THE_STORE


def title(guard: Stateful, target: Target) -> str:
    kind = type(guard).__name__
    return f"{kind} {guard.name!r}" if guard.name else f"{kind} on {target.name}"


def _by_own_clock(clock: Clock, step: Callable[[Call, float], Any], call: Call, now: float) -> Any:
    return step(call, clock.now())
