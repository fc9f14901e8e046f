"""Events as log records. They carry an error's type and status, never its text."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from anyretry._events.event import Event, error_type, http_status
from anyretry._events.repeats import REPEATS
from anyretry._values import checks
from anyretry._waiting.clock import Clock


class Logger(Protocol):
    def log(self, level: int, message: str, /, *, extra: Any) -> object: ...


logger = logging.getLogger("anyretry")

LONG_WAIT = 10.0  # A call that has slept for longer looks hung to whoever waits for it.
LEVELS = {  # By reason, or by kind for an event without one. The rest are INFO.
    "permanent": logging.DEBUG,
    "rejected": logging.DEBUG,
    "waited": logging.DEBUG,
    "hint_too_long": logging.WARNING,
    "may_have_applied": logging.WARNING,
    "open_transaction": logging.WARNING,
    "spent_argument": logging.WARNING,
    "open": logging.WARNING,
}
_MESSAGES = {
    "retry": "attempt {attempt} failed with {outcome}; retrying in {delay:.3g} s",
    "recovered": "attempt {attempt} succeeded",
    "gave_up": "gave up after attempt {attempt} ({reason}), on {outcome}",
    "waited": "attempt {attempt} queued for {delay:.3g} s",
    "rejected": "rejected with {outcome}",
    "timeout": "attempt {attempt} timed out",
    "hedge": "attempt {attempt} is slow; starting another copy",
    "fallback": "falling back after {outcome}",
    "state_change": "the circuit is now {reason}",
}
_ADVICE: dict[str | None, str] = {
    "hint_too_long": (
        ". The server asked for a longer wait than max_hint (or max_delay, if only that is given); "
        "raise max_hint to obey"
    ),
    "may_have_applied": (
        ". A write was sent and may have taken effect; send an Idempotency-Key header, "
        "or set idempotent=True if a repeat does no harm"
    ),
    "open_transaction": (
        ". A connection is still in the transaction that failed; retry the whole transaction and "
        "roll back inside the function, or roll back in before_retry"
    ),
    "spent_argument": (
        ". An iterator, stream or pipeline among the arguments may be partly used; pass a list or "
        "bytes, make it inside the function, or rewind it yourself and set "
        "allow_spent_arguments=True"
    ),
}


def write(event: Event, clock: Clock) -> None:
    level = LEVELS.get(event.reason or event.kind, logging.INFO)
    if event.waited > LONG_WAIT and event.kind != "recovered":
        level = logging.WARNING
    held_back: int | None = 0
    if level == logging.WARNING and logger.isEnabledFor(level):
        held_back = REPEATS.admit((event.name, event.reason), clock)
    _write(logger, logging.INFO if held_back is None else level, event, held_back or 0)


def log_to(logger: Logger, level: int | str = logging.WARNING) -> Callable[[Event], None]:
    """Make an ``on_event`` that writes every retry and every giving up to a logger of your own.

    :param logger: A ``logging.Logger``, or anything with the same ``log`` method.
    :param level: A number, or a name such as ``"info"``.
    """
    if not callable(getattr(logger, "log", None)):
        got = type(logger).__name__
        raise TypeError(f"log_to takes a logger, such as logging.getLogger(__name__), not {got}")
    if isinstance(level, str):
        levels = {name.lower(): number for name, number in logging.getLevelNamesMapping().items()}
        level = levels[checks.choice("level", level, levels)]
    return LogTo(logger, checks.count("level", level, least=0))


@dataclass(frozen=True)
class LogTo:
    logger: Logger
    level: int

    def __call__(self, event: Event) -> None:
        if event.kind in ("retry", "gave_up"):
            _write(self.logger, self.level, event)


def _write(logger: Logger, level: int, event: Event, held_back: int = 0) -> None:
    if isinstance(logger, logging.Logger) and not logger.isEnabledFor(level):
        return
    error = None if event.error is None else error_type(event.error)
    status = http_status(event)
    outcome = error or ("a cancel" if event.reason == "cancelled" else "an unwanted result")
    outcome += f" (HTTP {status})" if status else ""
    fields = {
        "kind": event.kind,
        "name": event.name,
        "attempt": event.attempt,
        "delay": event.delay,
        "waited": event.waited,
        "elapsed": event.elapsed,
        "reason": event.reason,
        "error_type": error,
        "status": status,
        "held_back": held_back,
    }
    text = _MESSAGES[event.kind].format(outcome=outcome, **fields)
    if event.waited > LONG_WAIT:
        text += f", having slept {event.waited:.0f} s"
    text += _ADVICE.get(event.reason, "")
    if held_back:
        text += f" ({held_back} more like this since the last warning)"
    extra = {f"retry_{key}": value for key, value in fields.items()}
    logger.log(level, f"{printable(event.name)}: {text}", extra=extra)


def printable(name: str) -> str:
    """Keep a name with a line break in it from forging a log line."""
    return name if name.isprintable() else repr(name)
