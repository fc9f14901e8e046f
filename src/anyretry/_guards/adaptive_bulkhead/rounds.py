"""Measuring latency at one limit, a round of calls at a time."""

import math

# A round does not wait for its slowest calls, which count at the age that they have reached.
STRAGGLERS = 0.1
# They count as at most this many times the others' latency, or one that hangs would decide it all.
OLDEST = 8
# A clock may not tick at all during a call, and a latency of 0 has no logarithm.
TICK = 1e-6


class Round:
    """The next ``size`` calls to start. Choosing by end would favour the quick ones."""

    def __init__(self, size: float) -> None:
        self._size = self._vacant = int(size)
        self._running = self._ended = 0
        self._starts = 0.0  # The start times of the running calls, summed.
        self._sum = self._squares = self._lifetimes = 0.0
        self.peak = 0
        """The most calls that were in flight."""

    def join(self, now: float, in_flight: int) -> bool:
        """Count a call that starts, and give whether the round had room for it."""
        self.peak = max(self.peak, in_flight)
        if not self._vacant:
            return False
        self._vacant -= 1
        self._running += 1
        self._starts += now
        return True

    def withdraw(self, started: float) -> None:
        """Replace a member that ended with no latency to tell."""
        self._running -= 1
        self._starts -= started
        self._vacant += 1

    def finish(self, started: float, now: float, latency: float) -> None:
        self._running -= 1
        self._starts -= started
        self._lifetimes += max(now - started, TICK)
        latency = max(latency, TICK)
        self._ended += 1
        self._sum += latency
        self._squares += latency * latency

    def is_over(self) -> bool:
        return self._ended >= (1 - STRAGGLERS) * self._size

    def level(self, now: float) -> float:
        """Give the logarithm of the mean latency, so that a difference of levels is a ratio."""
        # Only a part of a generator's life is latency.
        ages = max(self._running * now - self._starts, 0) * self._sum / self._lifetimes
        ages = min(ages, self._running * OLDEST * self._sum / self._ended)
        return math.log((self._sum + ages) / (self._ended + self._running))

    def spread(self) -> float:
        """Give the variance of the latencies, over the square of their mean."""
        return max(self._squares * self._ended / self._sum**2 - 1, 0)

    def error(self, spread: float) -> float:
        """Give the standard error of the level."""
        return math.sqrt(spread / self._ended)
