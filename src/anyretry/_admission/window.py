from collections import deque

_BUCKETS = 10


class Window:
    """Counts the calls of the last `span` seconds, and how many were marked, in ten buckets.

    Its owner holds a lock, calls `roll` once `edge` has come, and then adds to the counts.
    """

    __slots__ = ("_index", "_origin", "_past", "_step", "calls", "edge", "marked")

    def __init__(self, span: float, now: float) -> None:
        self.calls = self.marked = self._index = 0
        self._origin, self._step = now, span / _BUCKETS
        self._past: deque[tuple[int, int, int]] = deque()
        self.edge = now + self._step

    def roll(self, now: float) -> None:
        # The newest bucket has no counters of its own: it holds what the older ones do not.
        calls = self.calls - sum(bucket[1] for bucket in self._past)
        marked = self.marked - sum(bucket[2] for bucket in self._past)
        self._past.append((self._index, calls, marked))
        self._index = max(self._index + 1, int((now - self._origin) / self._step))
        self.edge = self._origin + (self._index + 1) * self._step
        while self._past and self._past[0][0] <= self._index - _BUCKETS:
            _, calls, marked = self._past.popleft()
            self.calls -= calls
            self.marked -= marked
