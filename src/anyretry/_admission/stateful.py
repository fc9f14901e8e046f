import threading
from functools import partial
from typing import Any, Self

from anyretry._waiting.forks import repair_after_fork


class Stateful:
    """Settings, with state that all callers share, so that a copy would defeat it."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        # Re-entrant, because the garbage collector can run a generator's clean-up, which returns a
        # permit, in a thread that already holds the lock. Never held through a call, wait or hook.
        self._lock = threading.RLock()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        given = (f"{key}={value!r}" for key, value in self._settings.items() if value is not None)
        return f"{type(self).__name__}({', '.join(given)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self._settings), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self
