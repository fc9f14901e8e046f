import math
from functools import partial
from typing import Any

from anyretry._admission.stateful import Setting, Stateful, clock_setting
from anyretry._scopes.scope import current_level, is_retrying
from anyretry._values import checks
from anyretry._values.checks import Duration
from anyretry._waiting.clock import Clock

# The share of a window's retries that can be saved up. It covers a blip of a quarter of a second.
# More would be spent as a burst, just when the backend has begun to struggle.
_SAVINGS = 0.15
_TALLIES = 10  # In each window.


class RetryBudget(Stateful):
    """Caps retries and hedges at a share of the traffic, so that an outage cannot multiply it.

    Give it to one or more policies as ``budget=``.

    :param ratio: Retries earned by each first attempt.
    :param min_per_second: Retries earned on top of that, so that a quiet service can retry too.
    :param window: It saves up at most 15% of what this many seconds earn.
    :param name: Its label in snapshots.
    :param clock: A :class:`~anyretry.testing.VirtualClock`, for tests.
    """

    kind = "budget"
    ratio = Setting[float](checks.number)
    min_per_second = Setting[float](checks.number)
    window = Setting[float](partial(checks.seconds, zero=False))
    clock = clock_setting()

    def __init__(
        self,
        ratio: float = 0.2,
        min_per_second: float = 10,
        window: Duration = 10,
        *,
        name: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        super().__init__(
            ratio=ratio, min_per_second=min_per_second, window=window, name=name, clock=clock
        )

    def forget(self) -> None:
        self._new_calls = 0  # Since the last tally.
        self._recent_calls = 0.0  # Fading, so as to count about one window's.
        self._tallied = self._tally_at = self._clock.now()
        self._balance = self._most() if self.min_per_second else 0.0

    def snapshot(self) -> dict[str, Any]:
        self._joint.run(self._tally)
        return super().snapshot() | {"available": math.floor(self._balance + 1e-9)}

    def _deposit(self) -> None:
        """Count a first attempt. Losing a count to another thread is cheaper than a lock."""
        if current_level().alarms and is_retrying():
            return  # To the backend this is a retry, whatever it is to its own policy.
        if self._clock.now() >= self._tally_at:
            self._joint.run(self._tally)
        self._new_calls += 1

    def _withdraw(self) -> bool:
        return self._joint.run(self._add, -1)

    def _refund(self) -> None:
        self._joint.run(self._add, 1)

    def _add(self, retries: int) -> bool:
        self._tally()
        if round(self._balance + retries, 9) < 0:
            return False
        self._balance += retries
        return True

    def _tally(self) -> None:
        now, window = self._clock.now(), self.window
        calls, self._new_calls = self._new_calls, 0
        seconds = max(now - self._tallied, 0.0)
        self._recent_calls = (self._recent_calls + calls) * math.exp(-seconds / window)
        earned = self.ratio * calls + self.min_per_second * seconds
        self._balance = min(self._balance + earned, self._most())
        self._tallied, self._tally_at = now, now + window / _TALLIES

    def _most(self) -> float:
        income = self.ratio * self._recent_calls + self.min_per_second * self.window
        return max(_SAVINGS * income, 1.0)
