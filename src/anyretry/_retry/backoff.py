"""How long to sleep."""

from datetime import timedelta
from typing import Any

from anyretry._errors import Rejected
from anyretry._retry.settings import Settings
from anyretry._values import checks
from anyretry._waiting.sleeping import FOREVER


def scheduled(policy: Settings, attempt: int) -> float:
    """Give the delay after a failed attempt, before jitter."""
    try:
        if policy.backoff is not None:
            delay = checks.seconds("backoff's result", policy.backoff(attempt), infinite=True)
        else:
            delay = policy.base_delay and policy.base_delay * policy.multiplier ** (attempt - 1)
    except OverflowError:
        delay = FOREVER
    return delay and min(delay, policy.max_delay, FOREVER)


def jittered(policy: Settings, attempt: int, previous: float) -> float:
    if policy.jitter == "decorrelated":
        base = policy.base_delay
        return min(base + _draw(policy) * (3 * previous - base), policy.max_delay, FOREVER)
    delay = scheduled(policy, attempt)
    if not delay or policy.jitter == "none":
        return delay
    return (
        delay * _draw(policy) if policy.jitter == "full" else delay / 2 + delay / 2 * _draw(policy)
    )


def hinted(policy: Settings, outcome: Any) -> float:
    """Give the seconds that a server or a guard asked us to wait."""
    if policy.delay_hint is None:
        return 0.0
    hint = (
        outcome.retry_after if issubclass(type(outcome), Rejected) else policy.delay_hint(outcome)
    )
    if hint is None:
        return 0.0
    if isinstance(hint, timedelta):
        hint = hint.total_seconds()
    if isinstance(hint, int | float) and not hint > 0:  # A time that has passed, or NaN.
        return 0.0
    return checks.seconds("delay_hint's result", hint, infinite=True)


def _draw(policy: Settings) -> float:
    if policy.rng is None:
        return policy._clock.draw()
    if not 0 <= (draw := policy.rng()) <= 1:
        raise ValueError(f"rng must return a number from 0 to 1, not {draw!r}")
    return draw
