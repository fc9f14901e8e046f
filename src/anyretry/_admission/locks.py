"""One lock for all the guards that are used together, and none between those that are not."""

import itertools
import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_numbers = itertools.count()


class JointLock:
    """Each guard starts with its own. When two are listed together, one hands over to the other.

    `lock` counts only while there is no `successor`, so whoever takes it must then check that.
    `edition` changes with that, and with any guard's settings: it tells a cache that it is stale.
    """

    __slots__ = ("_birth", "edition", "lock", "successor")

    def __init__(self) -> None:
        # Re-entrant, because the garbage collector can run a generator's clean-up, which frees a
        # place, in a thread that already holds the lock. Never held through a call, wait or hook.
        self.lock = threading.RLock()
        self.successor: JointLock | None = None
        self.edition = self._birth = next(_numbers)

    def current(self) -> "JointLock":
        while self.successor is not None:
            self = self.successor
        return self

    def run(self, step: Callable[[*Ts], T], *args: *Ts) -> T:
        """Take a step under the lock.

        This is no context manager, since a signal could interrupt one that is written in Python
        between taking the lock and entering the block, and leave it held for good.
        """
        while True:
            with self.lock:
                if self.successor is None:
                    return step(*args)
            self = self.successor

    def join(self, other: "JointLock") -> None:
        while (mine := self.current()) is not (theirs := other.current()):
            # Always from the younger to the older, so that two threads cannot make a circle.
            older, younger = (mine, theirs) if mine._birth < theirs._birth else (theirs, mine)
            with younger.lock:
                if younger.successor is None:
                    younger.successor, younger.edition = older, next(_numbers)

    def revise(self) -> None:
        self.current().edition = next(_numbers)

    def renew(self) -> None:
        """Replace the locks after a fork, since the threads that held them are gone."""
        self.lock = threading.RLock()
        if self.successor is not None:
            self.successor.renew()
