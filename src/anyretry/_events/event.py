from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from anyretry._classify.http import status_of

EventKind: TypeAlias = Literal[
    "retry",
    "recovered",
    "gave_up",
    "waited",
    "rejected",
    "timeout",
    "hedge",
    "fallback",
    "state_change",
]


@dataclass(frozen=True, slots=True)
class Event:
    """Something that a policy or a guard did. A first-try success makes none, unless it waited."""

    kind: EventKind
    """What happened."""
    name: str
    """The guard's or policy's ``name``, or else the callable's qualified name."""
    attempt: int = 1
    """The attempt that it happened to, counting from 1."""
    delay: float | None = None
    """For ``"retry"``, the sleep that follows. For ``"waited"``, the time in the queue."""
    waited: float = 0.0
    """The seconds that this call has slept in backoff, before ``delay``."""
    # Whatever may hold a secret stays out of the repr.
    error: BaseException | None = field(default=None, repr=False)
    """The error, if there was one."""
    result: Any = field(default=None, repr=False)
    """What the attempt returned, if it did."""
    reason: str | None = None
    """Why a call gave up, or a breaker's new state."""
    instance: Any = field(default=None, repr=False)
    """A method's ``self``."""
    args: tuple[Any, ...] = field(default=(), repr=False, hash=False)
    """The call's positional arguments, with a decorated method's ``self`` first."""
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False, hash=False)
    """Its keyword arguments. In ``before_retry``, a change to them holds for later attempts."""
    elapsed: float = 0.0
    """The seconds since the call first failed, sleeps and attempts alike."""


def http_status(event: Event) -> int | None:
    if event.error is not None:
        return status_of(event.error)
    # A successful call's result is the user's data, which is not ours to look into.
    return None if event.kind == "recovered" else status_of(event.result)


def error_type(error: BaseException) -> str:
    cls = type(error)
    if cls.__module__ == "builtins":
        return cls.__qualname__
    return f"{cls.__module__}.{cls.__qualname__}"
