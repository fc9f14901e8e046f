"""Delivery of events, to a policy's `on_event`, the listeners and the log."""

from collections.abc import Callable
from logging import INFO
from traceback import format_tb
from typing import TypeAlias

from anyretry._events.event import Event, error_type
from anyretry._events.log import LEVELS, LONG_WAIT, logger, write
from anyretry._values.callables import name_of
from anyretry._values.hooks import hook
from anyretry._waiting.clock import DEFAULT, Clock

Observer: TypeAlias = Callable[[Event], object]

_listeners: dict[object, Observer] = {}
_is_enabled_for = logger.isEnabledFor


def add_listener(listener: Observer) -> Callable[[], None]:
    """Call ``listener(event)`` for every event in the process. Return a function that stops it."""
    key = object()
    _listeners[key] = hook("listener", listener, ["event"])

    def remove() -> None:
        _listeners.pop(key, None)

    return remove


def is_heard(kind: str, reason: str | None, waited: float = 0.0) -> bool:
    """Tell whether a listener or the log wants an event, which is costly to make for nobody."""
    if _listeners or waited > LONG_WAIT:
        return True
    return _is_enabled_for(LEVELS.get(reason or kind, INFO))


def publish(event: Event, on_event: Observer | None = None, clock: Clock = DEFAULT) -> None:
    for observer in (on_event, *_listeners.copy().values()):
        if observer is None:
            continue
        try:
            observer(event)
        except Exception as error:
            # No exc_info: its text and its chain may quote the call's own error.
            logger.error(
                "the observer %s raised %s on a %r event\n%s",
                name_of(observer),
                error_type(error),
                event.kind,
                "".join(format_tb(error.__traceback__)).rstrip(),
            )
    write(event, clock)
