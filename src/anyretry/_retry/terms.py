"""How often to retry one kind of failure, and how long to sleep."""

import math
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from anyretry._admission.outcome import LONGEST_PAUSE
from anyretry._classify.http import retry_after
from anyretry._classify.matcher import Matcher
from anyretry._errors import Rejected
from anyretry._events.listeners import Observer
from anyretry._retry.fields import DEFAULTS, Jitter
from anyretry._values import checks
from anyretry._waiting.clock import resolve
from anyretry._waiting.sleeping import FOREVER


class Terms:
    """What governs the errors that `on` matches: a rule's settings, or else the policy's own."""

    is_exclusion = False  # Of a rule that is there to keep its errors from being retried.

    def __init__(self, on: Matcher, own: Mapping[str, Any], inherited: Mapping[str, Any]) -> None:
        given = {**inherited, **own}
        values = DEFAULTS | given
        self.on = on
        self.attempts: int | None = values["attempts"]
        self.before_retry: Observer | None = values["before_retry"]
        self._multiplier: float = values["multiplier"]
        self._jitter: Jitter | float = values["jitter"]
        self._backoff: Callable[[int], object] | None = values["backoff"]
        self._delay_hint: Callable[[Any], object] | None = values["delay_hint"]
        self._rng: Callable[[], float] | None = values["rng"]
        self._clock = resolve(values["clock"])
        if self._backoff is not None and self._jitter == "decorrelated":
            raise ValueError("jitter='decorrelated' is a formula of its own; leave out backoff")

        cap = _limit(values["max_delay"])
        for name in "base_delay", "min_delay":
            if own.get(name, 0) > cap:
                raise ValueError(
                    f"{name} ({own[name]:g} s) is above max_delay ({cap:g} s); both are in "
                    "seconds, so lower one or raise the other (max_delay=None is no cap)"
                )
        self.base_delay: float = min(values["base_delay"], cap)  # If inherited, it gives way.
        self._floor: float = min(values["min_delay"], cap)
        self._cap = min(cap, FOREVER)

        caps_hints = "max_hint" not in given and given.get("max_delay") is not None
        self.max_hint: float | None = cap if caps_hints else values["max_hint"]
        self.longest_hint = _limit(self.max_hint)
        self.longest_sleep = cap if caps_hints else math.inf
        self._longest_pause = self.longest_hint if "max_hint" in given else LONGEST_PAUSE

    def scheduled(self, failures: int) -> float:
        """Give the delay after this many failures, before jitter."""
        try:
            if self._backoff is not None:
                delay = checks.seconds("backoff's result", self._backoff(failures), infinite=True)
            else:
                delay = self.base_delay and self.base_delay * self._multiplier ** (failures - 1)
        except OverflowError:
            return self._cap
        return self._floor if delay < self._floor else delay if delay < self._cap else self._cap

    def jittered(self, failures: int, previous: float) -> float:
        jitter = self._jitter
        if jitter == "decorrelated":
            low = max(self.base_delay, self._floor)
            high = 3 * max(previous, low)
        else:
            low = high = self.scheduled(failures)
            if jitter == "full":
                low = self._floor
            elif jitter == "equal":
                low = max(high / 2, self._floor)
            elif isinstance(jitter, float):
                high += jitter
            if low == high:
                return low
        return min(low + (high - low) * self._draw(), self._cap)

    def _draw(self) -> float:
        if self._rng is None:
            return self._clock.draw()
        if not 0 <= (draw := self._rng()) <= 1:
            raise ValueError(f"rng must return a number from 0 to 1, not {draw!r}")
        return draw

    def hint_in(self, outcome: Any) -> float:
        """Give the seconds that a server or a guard asked us to wait."""
        if (read := self._delay_hint) is None:
            return 0.0
        hint = outcome.retry_after if issubclass(type(outcome), Rejected) else read(outcome)
        if hint is None:
            return 0.0
        if isinstance(hint, timedelta):
            hint = hint.total_seconds()
        if isinstance(hint, int | float) and not hint > 0:  # A time that has passed, or NaN.
            return 0.0
        return checks.seconds("delay_hint's result", hint, infinite=True)

    def pause_for(self, outcome: object, is_retryable: bool) -> float:
        """Give the seconds for which a throttled call should pause its limits."""
        # A user's `delay_hint` expects only what the policy retries.
        is_ours = is_retryable or self._delay_hint is None
        hint = self.hint_in(outcome) if is_ours else retry_after(outcome) or 0.0
        return min(hint, self._longest_pause, FOREVER)


def _limit(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds
