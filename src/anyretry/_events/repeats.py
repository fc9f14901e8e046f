"""Holding back warnings that are like a recent one, so that an outage cannot flood the log."""

import threading
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from anyretry._waiting.clock import DEFAULT, Clock
from anyretry._waiting.forks import repair_after_fork

_QUIET_FOR = 60.0
_MOST_KINDS = 1024


class Repeats:
    def __init__(self) -> None:
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        # For each kind, when it was last logged and how many were held back since, oldest first.
        # Each clock has its own, so that a test's virtual time takes its memory with it.
        self._recent: WeakKeyDictionary[Clock, dict[Hashable, tuple[float, int]]]
        self._recent = WeakKeyDictionary()

    def admit(self, kind: Hashable, clock: Clock) -> int | None:
        """Give the number held back since the last of this kind, or None to hold this one too."""
        if clock is DEFAULT and (stand_ins := DEFAULT.stand_ins):
            clock = stand_ins[-1]
        now = clock.now()
        with self._lock:
            recent = self._recent.setdefault(clock, {})
            logged_at, held = recent.get(kind, (now - _QUIET_FOR - 1, 0))
            if abs(now - logged_at) < _QUIET_FOR:  # A frozen or patched clock may also jump back.
                recent[kind] = logged_at, held + 1
                return None
            recent.pop(kind, None)
            if len(recent) >= _MOST_KINDS:
                del recent[next(iter(recent))]
            recent[kind] = now, 0
            return held

    def forget(self) -> None:
        with self._lock:
            self._recent.clear()


REPEATS = Repeats()
