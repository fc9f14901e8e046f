"""How long to sleep."""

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


def _draw(policy: Settings) -> float:
    if policy.rng is None:
        return policy._clock.draw()
    if not 0 <= (draw := policy.rng()) <= 1:
        raise ValueError(f"rng must return a number from 0 to 1, not {draw!r}")
    return draw
