"""One thread for every `cancel_after`. It runs only while some timer is pending."""

import _thread
import heapq
import itertools
import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeAlias
from weakref import WeakMethod

from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.latch import Latch
from anyretry._waiting.sleeping import sleep
from anyretry._waiting.system import SYSTEM

Timer: TypeAlias = tuple[float, int, WeakMethod[Callable[[object], None]], object]

_FEW = 64


class Timers:
    def __init__(self) -> None:
        self._order = itertools.count()
        self._schedule = _Schedule()
        repair_after_fork(self)

    def add(self, seconds: float, method: Callable[[object], None], argument: object) -> None:
        """Call `method(argument)` after `seconds`, if its object is still alive."""
        if seconds == math.inf:
            return
        if self._schedule.lock_type is not threading.Lock:
            # gevent or eventlet has patched since, and a greenlet is best woken by its own kind.
            self._schedule = _Schedule()
        self._schedule.add(
            (SYSTEM.now() + seconds, next(self._order), WeakMethod(method), argument)
        )

    def _after_fork(self) -> None:
        self._schedule = _Schedule([*self._schedule.arrivals, *self._schedule.heap])
        if self._schedule.arrivals:
            # A `Thread` made now would trip gevent, whose own fork hook or patch is still to come.
            _thread.start_new_thread(self._schedule.serve, ())


class _Schedule:
    """It takes no lock, so a signal handler may add a timer, or raise, at any moment.

    Only the thread changes the heap. It says when it will wake, or that it has left, before it
    looks for arrivals, and `add` goes in the opposite order, so that no timer is overlooked.
    """

    def __init__(self, timers: Iterable[Timer] = ()) -> None:
        self.lock_type = threading.Lock
        self.arrivals = deque(timers)
        self.heap: list[Timer] = []
        self._sweep_at = _FEW
        self._alarm = (-math.inf, Latch())
        self._post: dict[str, object] = {}  # Empty while no thread serves.

    def add(self, timer: Timer) -> None:
        self.arrivals.append(timer)
        wakes_at, wake = self._alarm
        if timer[0] < wakes_at or len(self.arrivals) > _FEW:
            wake.set()
        if not self._post:
            threading.Thread(target=self.serve, name="anyretry-timers", daemon=True).start()

    def serve(self) -> None:
        me = object()
        while self.arrivals and self._post.setdefault("holder", me) is me:
            try:
                while self.arrivals or self.heap:
                    self._step()
            finally:
                self._post.clear()

    def _step(self) -> None:
        while self.arrivals:
            heapq.heappush(self.heap, self.arrivals[0])  # Before it leaves, in case of a fork.
            self.arrivals.popleft()
        due = self.heap[0][0]
        if due <= SYSTEM.now():
            _fire(heapq.heappop(self.heap))
        elif len(self.heap) >= self._sweep_at:
            self.heap = sorted(timer for timer in self.heap if timer[2]())
            self._sweep_at = 2 * len(self.heap) + _FEW
        else:
            self._alarm = (due, wake := Latch())
            if not self.arrivals:
                sleep(max(due - SYSTEM.now(), 0), (wake,))


def _fire(timer: Timer) -> None:
    _, _, reference, argument = timer
    try:
        if method := reference():
            method(argument)
    except Exception:
        logging.getLogger("anyretry").exception("cancel_after could not cancel its token")


TIMERS = Timers()
