from collections import deque

_BUCKETS = 10


class Window:
    """Counts the calls of the last `span` seconds, and their failures, in ten buckets."""

    __slots__ = ("_edge", "_index", "_origin", "_past", "_step", "calls", "failures", "streak")

    def __init__(self, span: float, now: float) -> None:
        self.calls = self.failures = self._index = 0
        self.streak = 0  # Failures in a row, however old.
        self._origin, self._step = now, span / _BUCKETS
        self._past: deque[tuple[int, int, int]] = deque()
        self._edge = now + self._step

    def count(self, failed: bool, now: float) -> int:
        """Count a call, and give the number of failures in the window."""
        if now >= self._edge:
            self._roll(now)
        self.calls += 1
        if failed:
            self.failures += 1
            self.streak += 1
        else:
            self.streak = 0
        return self.failures

    def is_clear(self, now: float) -> bool:
        if now >= self._edge:
            self._roll(now)
        return not self.failures

    def resize(self, span: float, now: float) -> None:
        """Change the span. What has been counted keeps its bucket, and ages at the new pace."""
        if span / _BUCKETS != self._step:
            self.is_clear(now)
            self._step = span / _BUCKETS
            self._origin, self._edge = now - self._index * self._step, now + self._step

    def _roll(self, now: float) -> None:
        # The newest bucket has no counters of its own: it holds what the older ones do not.
        calls = self.calls - sum(bucket[1] for bucket in self._past)
        failures = self.failures - sum(bucket[2] for bucket in self._past)
        self._past.append((self._index, calls, failures))
        self._index = max(self._index + 1, int((now - self._origin) / self._step))
        self._edge = self._origin + (self._index + 1) * self._step
        while self._past and self._past[0][0] <= self._index - _BUCKETS:
            _, calls, failures = self._past.popleft()
            self.calls -= calls
            self.failures -= failures
