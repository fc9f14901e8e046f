"""Threads to run calls that may never return.

ThreadPoolExecutor will not do: hung calls would fill it, and it joins its threads at exit.
"""

import threading
from collections.abc import Callable

from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch

_IDLE_SECONDS = 5


class SpareThreads:
    def __init__(self) -> None:
        self._after_fork()
        repair_after_fork(self)

    def _after_fork(self) -> None:
        self._idle: dict[_Spare, bool] = {}
        self._lock_type = threading.Lock

    def start(self, job: Callable[[], None]) -> Latch:
        """Run a job that does not raise, at once. Give a latch that is set when it ends."""
        if self._lock_type is not threading.Lock:
            self._after_fork()  # gevent or eventlet has patched since: these are the wrong kind.
        done = Latch()
        try:
            spare, _ = self._idle.popitem()
        except KeyError:
            spare = _Spare(self._idle, (job, done))
            threading.Thread(target=spare.work, name="anyretry-spare", daemon=True).start()
        else:
            spare.jobs.append((job, done))
            spare.bell.release()
        return done


class _Spare:
    def __init__(self, idle: dict["_Spare", bool], first: tuple[Callable[[], None], Latch]) -> None:
        self.jobs = [first]
        self.bell = threading.Lock()  # Released once for each job.
        self._idle = idle

    def work(self) -> None:
        while True:
            if self.bell.acquire(True, min(_IDLE_SECONDS, threading.TIMEOUT_MAX)):
                job, done = self.jobs.pop()
                job()
                del job
                self._idle[self] = True
                done.set()
            elif self._idle.pop(self, False):  # Or else somebody has just picked this thread.
                return


SPARE_THREADS = SpareThreads()
