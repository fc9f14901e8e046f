"""An attempt that follows a failure, as the guards inside it see it."""

from anyretry._scopes.scope import Level, binding_levels
from anyretry._waiting.clock import Clock


class Retry(Level):
    __slots__ = ("clock", "failed_at")

    clock: Clock
    failed_at: float  # When its call first failed.


def since_first_failure() -> float:
    """Give the seconds since the innermost running call first failed, or 0 if it has not."""
    for node in binding_levels():
        if node.attempt is not None:
            level = node()
            return max(level.clock.now() - level.failed_at, 0.0) if type(level) is Retry else 0.0
    return 0.0
