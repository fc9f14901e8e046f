"""Events as log records. They carry an error's type and status, never its text."""

import logging

from anyretry._events.event import Event, error_type, http_status

logger = logging.getLogger("anyretry")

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


def write(event: Event) -> None:
    level = LEVELS.get(event.reason or event.kind, logging.INFO)
    if not logger.isEnabledFor(level):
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
        "reason": event.reason,
        "error_type": error,
        "status": status,
    }
    logger.log(
        level,
        "%s: %s",
        printable(event.name),
        _MESSAGES[event.kind].format(outcome=outcome, **fields) + _ADVICE.get(event.reason, ""),
        extra={f"retry_{key}": value for key, value in fields.items()},
    )


def printable(name: str) -> str:
    """Keep a name with a line break in it from forging a log line."""
    return name if name.isprintable() else repr(name)
