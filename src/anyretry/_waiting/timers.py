"""One thread for every `cancel_after`. It runs only while some timer is pending."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable
from weakref import WeakMethod

from anyretry._waiting.forks import repair_after_fork
from anyretry._waiting.sleeping import FOREVER

_SMALL_HEAP = 64


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, WeakMethod[Callable[[object], None]], object]] = []
        self._order = itertools.count()
        self._sweep_at = _SMALL_HEAP
        self._after_fork()
        repair_after_fork(self)

    def add(self, seconds: float, method: Callable[[object], None], argument: object) -> None:
        """Call `method(argument)` after `seconds`, if its object is still alive."""
        with self._changed:
            if len(self._heap) >= self._sweep_at:
                self._heap = sorted(timer for timer in self._heap if timer[2]())
                self._sweep_at = 2 * len(self._heap) + _SMALL_HEAP
            timer = (time.monotonic() + seconds, next(self._order), WeakMethod(method), argument)
            heapq.heappush(self._heap, timer)
            self._start()
            if self._heap[0] is timer:
                self._changed.notify()

    def _after_fork(self) -> None:
        self._changed = threading.Condition()
        self._running = False
        self._start()

    def _start(self) -> None:
        if self._heap and not self._running:
            self._running = True
            threading.Thread(target=self._run, name="anyretry-timers", daemon=True).start()

    def _run(self) -> None:
        with self._changed:
            while self._heap:
                if (left := self._heap[0][0] - time.monotonic()) > 0:
                    self._changed.wait(min(left, FOREVER))
                else:
                    self._fire()
            self._running = False

    def _fire(self) -> None:
        _, _, reference, argument = heapq.heappop(self._heap)
        if method := reference():
            method(argument)


TIMERS = Timers()
