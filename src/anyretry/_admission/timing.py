"""How long calls usually take."""

from types import FunctionType
from typing import Any

from anyretry._values.callables import name_of

_MEMORY = 16  # Calls.
_MOST_CALLABLES = 256


class Timing:
    """A running mean, the mean deviation from it, and a peak that fades."""

    __slots__ = ("deviation", "longest", "mean", "samples")

    def __init__(self) -> None:
        self.mean = self.deviation = self.longest = 0.0
        self.samples = 0

    def add(self, seconds: float) -> None:
        if self.samples < _MEMORY:
            self.samples += 1
            if self.samples == 1:
                self.mean = seconds
        below = self.longest - seconds
        self.longest = self.longest - below / _MEMORY if below > 0.0 else seconds
        miss = seconds - self.mean
        self.mean += miss / self.samples
        self.deviation += ((miss if miss > 0.0 else -miss) - self.deviation) / self.samples

    def margin(self, least: float) -> float:
        """Give the time beyond the mean that few calls need, and at least this share of it."""
        return max(4 * self.deviation, least * self.mean)


def timing_in(table: dict[object, Timing], fn: Any, create: bool) -> Timing | None:
    # Not the callable itself, since a lambda or a bound method is a new one at each call.
    key = name_of(fn), fn.__code__ if type(fn) is FunctionType else None
    if create and key not in table:
        if len(table) >= _MOST_CALLABLES:
            table.clear()
        table[key] = Timing()
    return table.get(key)
