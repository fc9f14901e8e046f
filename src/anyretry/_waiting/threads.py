"""Threads to run calls that may never return.

ThreadPoolExecutor will not do: hung calls would fill it, and it joins its threads at exit.
"""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import TypeAlias

from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch

Inbox: TypeAlias = SimpleQueue[tuple[Callable[[], None], Latch]]

_IDLE_SECONDS = 5


class SpareThreads:
    def __init__(self) -> None:
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._idle: dict[Inbox, bool] = {}

    def start(self, job: Callable[[], None]) -> Latch:
        """Run a job that does not raise, at once. Give a latch that is set when it ends."""
        try:
            inbox, _ = self._idle.popitem()
        except KeyError:
            inbox = SimpleQueue()
            name = "anyretry-spare"
            threading.Thread(target=self._work, args=(inbox,), name=name, daemon=True).start()
        done = Latch()
        inbox.put((job, done))
        return done

    def _work(self, inbox: Inbox) -> None:
        while True:
            try:
                job, done = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                if self._idle.pop(inbox, False):
                    return
                continue  # Somebody has just picked this thread.
            job()
            del job
            self._idle[inbox] = True
            done.set()


SPARE_THREADS = SpareThreads()
