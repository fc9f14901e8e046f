"""Errors that leave a thread running behind them, which is still using its gates' places."""

from collections.abc import Callable
from typing import Any

from anyretry._waiting.latch import Latch

_MARK = "_anyretry_running"


class _Mark:
    def __init__(self, done: Latch) -> None:
        self.done = done

    def __reduce__(self) -> tuple[Any, ...]:
        return bool, ()  # The thread means nothing to another process.


def mark_still_running(error: BaseException, done: Latch) -> None:
    """Tell every gate on this error's way out that the work goes on until `done` is set."""
    vars(error)[_MARK] = _Mark(done)


def still_running(error: BaseException) -> Latch | None:
    mark = error.__dict__.get(_MARK)
    return mark.done if mark and not mark.done.state else None


def when_set(latch: Latch, step: Callable[[], object]) -> None:
    """Run a step once, as soon as a latch is set, in whichever thread finds that it is."""
    once = [step]

    def run() -> None:
        try:
            pending = once.pop()
        except IndexError:
            return
        pending()

    latch.sleepers[run] = None
    if latch.state:
        run()
