"""Telling a backend that hangs from callers who are impatient, or were cancelled together."""

import math

from anyretry._admission.timing import Timing

_LEAST_MARGIN = 0.25  # Of the usual time.
_FIRST_PATIENCE = 5.0  # Until a call has succeeded, nothing says how long a healthy one takes.
_CALM = 1.0


class Hangs:
    """Judges calls whose callers stopped waiting.

    One that ran no longer than a healthy call says nothing. The first longer one only raises a
    doubt. Longer ones that began after that are failures, which no single cancellation can cause.
    """

    __slots__ = ("_doubted", "_last_cut", "last_success", "usual")

    def __init__(self) -> None:
        self.usual = Timing()
        self.last_success = self._last_cut = -math.inf
        self._doubted: float | None = None

    def is_failure(self, started: float, now: float, memory: float) -> bool:
        usual = self.usual
        healthy = usual.mean + usual.margin(_LEAST_MARGIN)
        if started > self.last_success + _CALM:
            # Only successes move that figure, so a slow spell before a hang could leave it beyond
            # every caller's patience for good.
            healthy = min(healthy, usual.longest)
        if now - started <= healthy:
            return False
        last_cut, self._last_cut = self._last_cut, now
        has_recovered = last_cut < self.last_success and now > last_cut + _CALM
        if self._doubted is None or has_recovered or started > last_cut + memory:
            self._doubted = now
            return False
        return started >= self._doubted + (0.0 if usual.samples else _FIRST_PATIENCE)

    def is_idle(self, now: float, memory: float) -> bool:
        return now > self._last_cut + memory
