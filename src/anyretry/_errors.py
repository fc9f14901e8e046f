"""The errors that anyretry raises, and the test for those that nothing may handle."""

from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

E = TypeVar("E", bound=BaseException)

_FINAL = "_anyretry_final"
_MOST_UNDERLYING = 64


class Aborted(Exception):
    """A :class:`CancelToken` stopped the call. ``reason`` is what was given to ``cancel()``."""

    __module__ = "anyretry"

    def __init__(self, reason: object = None) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return "cancelled" if self.reason is None else f"cancelled: {self.reason}"


class Rejected(Exception):
    """A guard refused the call, which never started.

    ``retry_after`` is the seconds until it might be admitted, or ``None`` if nobody knows.
    """

    __module__ = "anyretry"

    def __init__(self, message: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CircuitOpen(Rejected):
    """A :class:`CircuitBreaker` is open, or has all the probes that it needs."""

    __module__ = "anyretry"


class RateLimited(Rejected):
    """The wait for a rate limit, fixed or adaptive, would pass ``max_wait`` or the deadline."""

    __module__ = "anyretry"


class BulkheadFull(Rejected):
    """A bulkhead had no free place in time, or a :class:`Timeout` has too many threads left."""

    __module__ = "anyretry"


class AttemptTimeout(TimeoutError):
    """A :class:`Timeout` stopped an attempt, which may still have taken effect."""

    __module__ = "anyretry"

    by_deadline = False
    """Whether the caller's deadline ran out, before the guard's own ``seconds``."""

    still_running = False
    """Whether the attempt was abandoned in a thread, not cancelled."""


def mark_final(error: E) -> E:
    """Mark an error of any type as one that no policy, breaker or fallback may act on."""
    vars(error)[_FINAL] = True
    return error


def blame(error: BaseException, culprit: str) -> None:
    """Say which of the user's functions an error came from. No retry would mend it."""
    if _FINAL not in error.__dict__:
        mark_final(error).add_note(f"This came from {culprit}, so the call was not made.")


def is_final(error: BaseException) -> bool:
    """Tell a cancellation, or a misuse of anyretry, from a failure."""
    if not isinstance(error, Exception) or _FINAL in error.__dict__:
        return True
    cls = type(error)  # isinstance is slow to say no.
    if issubclass(cls, ExceptionGroup):
        return any(map(is_final, leaves(error)))  # type: ignore[arg-type]
    return issubclass(cls, Aborted)


def leaves(group: BaseExceptionGroup[Any]) -> Iterator[BaseException]:
    pending, seen = [group], set()
    while pending:
        for member in pending.pop().exceptions:
            if not isinstance(member, BaseExceptionGroup):
                yield member
            elif id(member) not in seen:
                seen.add(id(member))
                pending.append(member)


def underlying(error: object) -> list[object]:
    """List an error, the errors that it was raised `from`, and the leaves of any group."""
    found = [error]
    for link in found:
        if len(found) > _MOST_UNDERLYING:
            break
        if isinstance(link, BaseExceptionGroup):
            found += leaves(link)
        elif isinstance(link, BaseException) and link.__cause__ is not None:
            found.append(link.__cause__)
    return found


def shows_timeout(error: object) -> bool:
    """Go by name, since each client has a class of its own, and few derive from TimeoutError."""
    return any("Timeout" in cls.__name__ for it in underlying(error) for cls in type(it).__mro__)


def unawaited(coroutine: Coroutine[Any, Any, Any], message: str) -> TypeError:
    """Dispose of a coroutine that turned up where nothing can await it."""
    coroutine.close()
    return mark_final(TypeError(message))
